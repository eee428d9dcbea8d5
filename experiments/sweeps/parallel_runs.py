"""Runs a sweep's `train` commands side by side, each on its own cores or GPU."""

import os
import subprocess
import time
from pathlib import Path
from typing import Dict, Generic, Sequence, Tuple, TypeVar

from naive_student.experiments.launch import processes, resources

_RUN_COMMAND = (
    "process.end_with_parent(); from naive_student.experiments.cli import main; main.run()"
)

_Tag = TypeVar("_Tag")


class CommandPool(Generic[_Tag]):
    """Up to `size` commands at a time. They end with this process."""

    def __init__(self, size: int) -> None:
        self._free = resources.divide(size, "--parallel")
        self._running: Dict[subprocess.Popen, Tuple[resources.Allocation, _Tag]] = {}

    @property
    def has_room(self) -> bool:
        """Whether another command can start."""
        return bool(self._free)

    @property
    def is_idle(self) -> bool:
        """Whether none is running."""
        return not self._running

    def start(self, words: Sequence[str], log: Path, tag: _Tag) -> None:
        """Starts `naive-student` with some arguments. `wait` returns the `tag`."""
        allocation = self._free.pop(0)
        with open(log, "ab") as output:
            process = subprocess.Popen(
                [*processes.python_command(_RUN_COMMAND), *words],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **allocation.environment, "TF_CONFIG": ""},
                # So that Ctrl-C reaches only us, and a stop is never taken for a crash.
                start_new_session=True,
            )
        allocation.pin(process.pid)
        self._running[process] = allocation, tag

    def wait(self) -> Tuple[_Tag, int]:
        """Returns the tag and the exit status of the next command to end."""
        while True:
            for process in self._running:
                if process.poll() is not None:
                    process.communicate()
                    allocation, tag = self._running.pop(process)
                    self._free.append(allocation)
                    return tag, process.returncode
            time.sleep(0.1)

    def stop(self) -> None:
        """Has each command save, and waits for that."""
        for process in self._running:
            process.terminate()
        while self._running:
            self.wait()
