"""A process that runs a stage, as its supervisor sees it."""

import abc
import contextlib
import json
import os
import select
import subprocess
import sys
from typing import Any, List, Optional, Sequence

from naive_student.experiments.ipc.job import Job
from naive_student.experiments.launch.resources import Share
from naive_student.experiments.planning import runtime

# The parent's module path is passed on whole, or files in the current folder could shadow modules.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from naive_student.experiments.stages import process; process.main(int(sys.argv[1]))"
)

Event = List[Any]


class Member(abc.ABC):
    job: Job

    @abc.abstractmethod
    def events(self) -> List[Event]:
        """Returns what it has reported since the last call, without waiting."""

    @abc.abstractmethod
    def status(self) -> Optional[int]:
        """Returns None while it runs."""

    @abc.abstractmethod
    def send_signal(self, number: int) -> None:
        """Does nothing once it has ended."""


class Child(Member):
    """A process on this machine. It ends with this one, or on `close`."""

    def __init__(
        self, job: Job, share: Share, lock: Optional[int] = None, namespaces: Sequence[int] = ()
    ) -> None:
        """The process keeps the run's `lock` for as long as it lives."""
        self.job = job
        self._pending = b""
        self._reading, writing = os.pipe()
        hosts = [address.rpartition(":")[0] for _, address in (*job.workers, *job.servers)]
        with open(writing, "wb"), open(job.log, "ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOTSTRAP, str(writing), *sys.path],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=(writing, *namespaces, *([] if lock is None else [lock])),
                env={**runtime.stage_environment(hosts), **share.environment},
            )
        share.confine(self._process.pid)
        assert self._process.stdin is not None
        fields = {**job._asdict(), "namespaces": namespaces}
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(fields).encode() + b"\n")

    def fileno(self) -> int:
        return self._reading

    def events(self) -> List[Event]:
        while select.select([self], [], [], 0)[0]:
            received = os.read(self._reading, 1 << 16)
            if not received:
                self._process.wait()
                break
            self._pending += received
        *lines, self._pending = self._pending.split(b"\n")
        return [json.loads(line) for line in lines]

    def status(self) -> Optional[int]:
        return self._process.poll()

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def close(self) -> None:
        with self._process:
            self._process.kill()
        os.close(self._reading)
