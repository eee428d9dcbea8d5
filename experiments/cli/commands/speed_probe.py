"""Has a process of its own measure the machine's speed, as the parent opens no session."""

import subprocess
from typing import Optional

from naive_student import serialization
from naive_student.experiments.launch import processes
from naive_student.experiments.planning import runtime
from naive_student.experiments.workloads.images.machine_speed import Speed

_TIME_LIMIT_SECONDS = 60
_CODE = """
from naive_student import serialization
from naive_student.experiments.planning.runtime import Runtime
from naive_student.experiments.workloads.images import machine_speed
print(serialization.encode(machine_speed.measure(Runtime({threads}, engine={engine!r}))))
"""


def measure(options: runtime.Runtime, local_workers: int) -> Optional[Speed]:
    """Returns the speed of one of the workers on this machine, or None if the probe fails."""
    threads = options.threads or max(runtime.available_cores() // local_workers, 1)
    try:
        output = subprocess.check_output(
            processes.python_command(_CODE.format(threads=threads, engine=options.engine)),
            stderr=subprocess.DEVNULL,
            env=runtime.stage_environment(),
            timeout=_TIME_LIMIT_SECONDS,
            text=True,
        )
    except subprocess.SubprocessError:
        return None
    return serialization.decode(output.splitlines()[-1], Speed)
