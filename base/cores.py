"""Counts the cores that this process may use. Every pool of threads or processes is sized by it."""

import contextlib
import math
import os
import sys
from pathlib import Path

SHARE = "NAIVE_STUDENT_CORES"  # Tells a worker how many it may use, where it cannot be pinned.


def available() -> int:
    """Counts the cores that affinity and a container's quota leave, or this process's share.

    TensorFlow and `os.cpu_count` ignore the quota.
    """
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = min(count or 1, int(os.environ.get(SHARE) or sys.maxsize))
    cgroup = Path("/sys/fs/cgroup")
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = (
                int(word) for name in names for word in (cgroup / name).read_text().split()
            )
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count
