"""Samples the memory of a command and all of its children."""

import contextlib
import subprocess
import time
from typing import Iterator, Sequence

import launch
import psutil


def megabytes(flags: Sequence[str], period: float = 0.02) -> Iterator[float]:
    """Runs naive-student, and yields the summed resident memory until it ends."""
    parent = psutil.Popen([*launch.COMMAND, *flags], stdout=subprocess.DEVNULL)
    while parent.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            # Between fork and exec, a child has its parent's command line and shares its pages.
            children = [
                child
                for child in parent.children(recursive=True)
                if child.cmdline() != parent.cmdline()
            ]
            yield sum(process.memory_info().rss for process in [parent, *children]) / 1e6
        time.sleep(period)
    assert parent.returncode == 0, "the command failed"
