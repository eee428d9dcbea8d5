"""Divides this machine's cores and GPUs among processes that run side by side."""

import os
from typing import Dict, List, NamedTuple, Sequence

from naive_student.base import compat, cores, errors


class Allocation(NamedTuple):
    """The cores and the GPU of one process. By default it has the whole machine."""

    cores: Sequence[int] = ()
    environment: Dict[str, str] = {}


WITHOUT_GPU = Allocation(environment={"CUDA_VISIBLE_DEVICES": ""})


def with_gpu(index: int, cores: Sequence[int] = ()) -> Allocation:
    """Returns an allocation that sees only one of the visible GPUs, if there are any."""
    if not compat.has_gpu():
        return Allocation(cores)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    device = visible.split(",")[index] if visible else str(index)
    return Allocation(cores, {"CUDA_VISIBLE_DEVICES": device})


def divide(count: int, flag: str, may_share_cores: bool = False) -> List[Allocation]:
    """Gives each of `count` processes a GPU, if there are any, and equally many cores.

    Args:
      count: The number of processes.
      flag: What asked for them, for the message.
      may_share_cores: Whether there may be more processes than cores.
    """
    if count == 1:
        return [Allocation()]
    gpu_count, core_count = compat.gpu_count(), cores.available()
    if count > (gpu_count or core_count) and (gpu_count or not may_share_cores):
        available = f"{gpu_count} GPUs" if gpu_count else f"{core_count} cores"
        raise errors.InputError(
            f"{flag} is {count}, and there are {available} to share out. Lower it."
        )
    cores_each = max(1, core_count // count)
    if not hasattr(os, "sched_getaffinity"):  # As on macOS.
        share = {cores.SHARE: str(cores_each)}
        return [Allocation((), {**with_gpu(n).environment, **share}) for n in range(count)]
    own = sorted(os.sched_getaffinity(0))[:core_count]
    return [with_gpu(n, own[n * cores_each % core_count :][:cores_each]) for n in range(count)]
