"""Divides this machine's cores and GPUs among processes that run side by side."""

import contextlib
import os
from typing import Dict, List, NamedTuple, Sequence

from naive_student import compat, errors
from naive_student.experiments.planning import runtime


class Share(NamedTuple):
    """Empty for the whole machine."""

    cores: Sequence[int] = ()
    environment: Dict[str, str] = {}

    def confine(self, pid: int) -> None:
        if self.cores:
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(pid, self.cores)


WITHOUT_GPU = Share(environment={"CUDA_VISIBLE_DEVICES": ""})


def gpu(number: int) -> Dict[str, str]:
    """Returns the environment in which only that one of the visible GPUs is, if there are any."""
    if not compat.has_gpu():
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": visible.split(",")[number] if visible else str(number)}


def divide(count: int, flag: str, may_share_cores: bool = False) -> List[Share]:
    if count == 1:
        return [Share()]
    gpus, total = compat.gpu_count(), runtime.available_cores()
    if count > (gpus or total) and (gpus or not may_share_cores):
        raise errors.InputError(
            f"{flag} is {count}, and there are {gpus or total} {'GPUs' if gpus else 'cores'} "
            "to share out. Lower it."
        )
    cores = sorted(os.sched_getaffinity(0))[:total] if hasattr(os, "sched_getaffinity") else []
    each = max(1, total // count)
    return [Share(cores[n * each % total :][:each], gpu(n)) for n in range(count)]
