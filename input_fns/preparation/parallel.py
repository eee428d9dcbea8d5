"""Works through many images on all cores, and through very large ones within a memory budget."""

import concurrent.futures
import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any, Callable, Iterator, List, Optional, Sequence, TypeVar, Union

from naive_student.base import cores, errors
from naive_student.input_fns.findings import Progress

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_ITEMS_PER_REPORT = 64
_MIN_ITEMS_PER_PROCESS = 32
_MAX_PROCESSES = 16
_BUDGET = 50_000_000  # Pixels. Work on an image takes from 7 to about 20 bytes for each.
_CONDITION = threading.Condition()
_reserved_pixels = 0
_process_share: Optional[int] = None  # Of the budget. It is set only in a worker process.


class _TooLargeForWorker(Exception):
    pass


@contextlib.contextmanager
def reserved(size: Sequence[int]) -> Iterator[None]:
    """Waits until an image of this height and width fits beside the others. Never nest it."""
    global _reserved_pixels
    pixels = min(size[0] * size[1], _BUDGET)
    if _process_share is not None and pixels > _process_share:
        raise _TooLargeForWorker
    with _CONDITION:
        _CONDITION.wait_for(lambda: _reserved_pixels + pixels <= _BUDGET)
        _reserved_pixels += pixels
    try:
        yield
    finally:
        with _CONDITION:
            _reserved_pixels -= pixels
            _CONDITION.notify_all()


def apply(
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    description: str,
    progress: Progress,
    may_fork: bool = False,
) -> Iterator[Union[_Result, errors.InputError]]:
    """Applies a function to each item on all cores, going on after bad input.

    Args:
      function: May raise an InputError.
      items: Its arguments.
      description: For `progress`.
      progress: Called after every few items.
      may_fork: Whether forked processes may do the work, which unlike threads do not wait for one
        another in Python code. `function` must then use no TensorFlow and change nothing in memory.

    Yields:
      Each item's result or InputError, in order.
    """

    def attempt(item: _Item) -> Union[_Result, errors.InputError]:
        try:
            return function(item)
        except errors.InputError as error:
            # A fresh one, as a traceback would keep the decoded pixels alive.
            return errors.InputError(error.text)

    process_count = min(cores.available(), len(items) // _MIN_ITEMS_PER_PROCESS, _MAX_PROCESSES)
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    with contextlib.ExitStack() as stack:
        pipes = []
        if may_fork and can_fork and process_count > 1:
            pipes = stack.enter_context(_workers(attempt, items, process_count))
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor(cores.available()))
        for start in range(0, len(items), _ITEMS_PER_REPORT):
            indices = range(start, min(start + _ITEMS_PER_REPORT, len(items)))
            results = [_receive(pipes[index % len(pipes)]) if pipes else None for index in indices]
            left_over = [items[index] for index, result in zip(indices, results) if result is None]
            from_threads = pool.map(attempt, left_over)
            yield from (next(from_threads) if result is None else result for result in results)
            progress(description, indices.stop, len(items))


@contextlib.contextmanager
def _workers(function: Callable, items: Sequence, count: int) -> Iterator[List[Connection]]:
    """Forks processes that take the items in turn, and yields the pipes of their results.

    A worker sends None for an item that it leaves to the parent. It ends when its pipe breaks, so
    unlike those of `ProcessPoolExecutor`, it does not outlive a parent that is killed.
    """
    context = multiprocessing.get_context("fork")
    receivers: List[Connection] = []

    def work(sender: Connection, share: Sequence) -> None:
        global _process_share
        _process_share = _BUDGET // count
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for receiver in receivers:
            receiver.close()
        with contextlib.suppress(BrokenPipeError):
            for item in share:
                try:
                    result = function(item)
                except Exception:  # The parent tries again, and then raises it if it recurs.
                    result = None
                sender.send(result)
        os._exit(0)  # Without flushing buffers that were the parent's.

    with contextlib.ExitStack() as stack:
        for number in range(count):
            receiver, sender = context.Pipe(duplex=False)
            receivers.append(stack.enter_context(receiver))
            process = context.Process(target=work, args=(sender, items[number::count]))
            with sender:
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        yield receivers


def _receive(pipe: Connection) -> Any:
    try:
        return pipe.recv()
    except EOFError:  # The worker has died.
        return None
