"""Starts the process that runs a stage, and lets its supervisor poll and signal it."""

import abc
import os
import select
from typing import List, Optional, Sequence

from naive_student.base import serialization
from naive_student.experiments import fork_server
from naive_student.experiments.launch import stage_process
from naive_student.experiments.launch.events import Event
from naive_student.experiments.launch.job import Job
from naive_student.experiments.launch.resources import Allocation


class StageProcess(abc.ABC):
    """One process of a stage, on this machine or on another.

    Attributes:
      job: What it is to do.
      cpu_seconds: Its processor time on this machine, once it has ended.
    """

    job: Job
    cpu_seconds = 0.0

    @abc.abstractmethod
    def new_events(self) -> List[Event]:
        """Returns what it has reported since the last call, without waiting."""

    @abc.abstractmethod
    def exit_status(self) -> Optional[int]:
        """Returns None while it runs, and minus the number of a signal that has killed it."""

    @abc.abstractmethod
    def send_signal(self, number: int) -> None:
        """Signals it, unless it has ended."""


class LocalProcess(fork_server.Process, StageProcess):
    """One on this machine."""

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
        environment = dict(allocation.environment)
        if hosts:  # gRPC would send its traffic through a web proxy.
            environment["no_proxy"] = ",".join(filter(None, [os.environ.get("no_proxy"), *hosts]))
        with open(write_end, "wb"):
            descriptors = write_end, write_end if lock is None else lock, *namespaces
            message, main = serialization.encode(job), stage_process.main
            super().__init__(main, message, job.log, descriptors, environment, allocation.cores)

    def fileno(self) -> int:
        """Lets `select` wait for its events."""
        return self._event_pipe

    def new_events(self) -> List[Event]:
        while select.select([self], [], [], 0)[0]:
            received = os.read(self._event_pipe, 1 << 16)
            if not received:
                self.exit_status(seconds=None)
                break
            self._partial_line += received
        *lines, self._partial_line = self._partial_line.split(b"\n")
        return [serialization.decode(line.decode(), Event) for line in lines]

    def close(self) -> None:
        """Kills it, and waits for its end."""
        super().close()
        os.close(self._event_pipe)
