"""Lets threads work on many small images at once, but on a very large one only alone."""

import contextlib
import os
import threading
from typing import Iterator, Sequence

_BUDGET = 50_000_000  # Pixels. Work on an image takes from 7 to about 20 bytes for each.
_CONDITION = threading.Condition()
_reserved_pixels = 0


def thread_count() -> int:
    """Returns the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def reserved(size: Sequence[int]) -> Iterator[None]:
    """Waits until an image of this height and width fits beside the others. Never nest it."""
    global _reserved_pixels
    pixels = min(size[0] * size[1], _BUDGET)
    with _CONDITION:
        _CONDITION.wait_for(lambda: _reserved_pixels + pixels <= _BUDGET)
        _reserved_pixels += pixels
    try:
        yield
    finally:
        with _CONDITION:
            _reserved_pixels -= pixels
            _CONDITION.notify_all()
