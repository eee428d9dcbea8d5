"""Moves the cache to where every machine of a cluster sees it."""

import contextlib
import os
from typing import Iterator

from naive_student.experiments.store.run_dir import RunDir

_VARIABLE = "NAIVE_STUDENT_CACHE"


@contextlib.contextmanager
def in_run_dir(run: RunDir) -> Iterator[None]:
    """Keeps the cache in the run directory during the block, unless the user has placed it."""
    run.cluster.mkdir(parents=True, exist_ok=True)
    if os.environ.get(_VARIABLE):
        yield
        return
    os.environ[_VARIABLE] = str(run.cache.absolute())
    try:
        yield
    finally:
        del os.environ[_VARIABLE]
