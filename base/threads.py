"""Runs the stages of a stream side by side, with a bounded queue between each two."""

import collections
import concurrent.futures
import contextlib
from typing import Callable, Deque, Generator, Iterator, TypeVar

_Item = TypeVar("_Item")
_DEPTH = 3


def ahead(items: Generator[_Item, None, None]) -> Generator[_Item, None, None]:
    """Yields the items, of which another thread prepares the next few. None must be among them."""
    with contextlib.closing(items), concurrent.futures.ThreadPoolExecutor(1) as thread:
        pending = collections.deque(thread.submit(lambda: next(items, None)) for _ in range(_DEPTH))
        try:
            for item in iter(lambda: pending.popleft().result(), None):
                pending.append(thread.submit(lambda: next(items, None)))
                yield item
        finally:
            for future in pending:
                future.cancel()


@contextlib.contextmanager
def behind() -> Iterator[Callable[[Callable[[], object]], None]]:
    """Yields a function that has another thread do some work, in order, and raises its errors."""
    pending: Deque[concurrent.futures.Future] = collections.deque()

    def submit(work: Callable[[], object]) -> None:
        pending.append(thread.submit(work))
        if len(pending) > _DEPTH:
            pending.popleft().result()

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        yield submit
        for future in pending:
            future.result()
