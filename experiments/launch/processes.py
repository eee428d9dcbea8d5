"""Starts the process that runs a stage, and lets its supervisor poll and signal it."""

import abc
import contextlib
import json
import os
import select
import subprocess
import sys
from typing import List, Optional, Sequence

import naive_student
from naive_student import serialization
from naive_student.experiments.ipc.events import Event
from naive_student.experiments.ipc.job import Job
from naive_student.experiments.launch.resources import Allocation
from naive_student.experiments.planning import runtime

# The parent's module path is passed on whole, or files in the current folder could shadow modules.
# The package is loaded from the parent's own files, as a plug-in's folder may hold another copy.
_IMPORT_PACKAGE = """
import importlib.util, json, sys
package_file, sys.path[:] = json.loads(sys.argv.pop(1))
spec = importlib.util.spec_from_file_location("naive_student", package_file)
sys.modules["naive_student"] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
from naive_student.experiments.stages import process
"""


def python_command(code: str) -> List[str]:
    """Returns the command for a Python process that imports modules as this one does.

    Args:
      code: What it runs, with `stages.process` imported.
    """
    paths = json.dumps([naive_student.__file__, sys.path])
    return [sys.executable, "-u", "-c", _IMPORT_PACKAGE + code, paths]


class StageProcess(abc.ABC):
    """One process of a stage, on this machine or on another."""

    job: Job

    @abc.abstractmethod
    def new_events(self) -> List[Event]:
        """Returns what it has reported since the last call, without waiting."""

    @abc.abstractmethod
    def exit_status(self) -> Optional[int]:
        """Returns None while it runs, and minus the number of a signal that has killed it."""

    @abc.abstractmethod
    def send_signal(self, number: int) -> None:
        """Signals it, unless it has ended."""


class LocalProcess(StageProcess):
    """A child of this process. It ends with this one, or on `close`."""

    def __init__(
        self,
        job: Job,
        allocation: Allocation,
        lock: Optional[int] = None,
        namespaces: Sequence[int] = (),
    ) -> None:
        """Starts it.

        Args:
          job: What it is to do.
          allocation: Its cores and GPU.
          lock: The descriptor of the run's lock, which it holds for as long as it lives.
          namespaces: Descriptors of a private network for it to enter.
        """
        self.job = job
        self._partial_line = b""
        self._event_pipe, write_end = os.pipe()
        nodes = (*job.role.workers, *job.role.servers)
        hosts = [node.address.rpartition(":")[0] for node in nodes if node.address]
        with open(write_end, "wb"), open(job.log, "ab") as log:
            self._process = subprocess.Popen(
                python_command(f"process.main({write_end}, {list(namespaces)})"),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=(write_end, *namespaces, *([] if lock is None else [lock])),
                env={**runtime.stage_environment(hosts), **allocation.environment},
            )
        allocation.pin(self._process.pid)
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(serialization.encode(job).encode() + b"\n")

    def fileno(self) -> int:
        """Lets `select` wait for its events."""
        return self._event_pipe

    def new_events(self) -> List[Event]:
        while select.select([self], [], [], 0)[0]:
            received = os.read(self._event_pipe, 1 << 16)
            if not received:
                self._process.wait()
                break
            self._partial_line += received
        *lines, self._partial_line = self._partial_line.split(b"\n")
        return [serialization.decode(line.decode(), Event) for line in lines]

    def exit_status(self) -> Optional[int]:
        return self._process.poll()

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def close(self) -> None:
        """Kills it, and waits for its end."""
        with self._process:
            self._process.kill()
        os.close(self._event_pipe)
