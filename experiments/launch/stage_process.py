"""A stage's own process: how a supervisor starts and polls it, and how it calls the stage."""

import abc
import faulthandler
import logging
import os
import select
import signal
from typing import List, Optional, Sequence

from naive_student.base import serialization
from naive_student.estimators.custom import user_code
from naive_student.estimators.distribution.base import INTER_OP_THREADS
from naive_student.experiments import fork_server
from naive_student.experiments.launch import messages, network_namespace
from naive_student.experiments.launch.resources import Allocation
from naive_student.experiments.planning import planner
from naive_student.experiments.rounds import fit, kinds, stages
from naive_student.experiments.store import changes, stage_records
from naive_student.experiments.store.run_dir import RunDir


class StageProcess(abc.ABC):
    """One process of a stage, on this machine or on another.

    Attributes:
      job: What it is to do.
      cpu_seconds: Its processor time on this machine, once it has ended.
    """

    job: messages.Job
    cpu_seconds = 0.0

    @abc.abstractmethod
    def new_events(self) -> List[messages.Event]:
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
        job: messages.Job,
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
            message = serialization.encode(job)
            super().__init__(main, message, job.log, descriptors, environment, allocation.cores)

    def fileno(self) -> int:
        """Lets `select` wait for its events."""
        return self._event_pipe

    def new_events(self) -> List[messages.Event]:
        while select.select([self], [], [], 0)[0]:
            received = os.read(self._event_pipe, 1 << 16)
            if not received:
                self.exit_status(seconds=None)
                break
            self._partial_line += received
        *lines, self._partial_line = self._partial_line.split(b"\n")
        return [serialization.decode(line.decode(), messages.Event) for line in lines]

    def close(self) -> None:
        """Kills it, and waits for its end."""
        super().close()
        os.close(self._event_pipe)


def main(message: str, descriptors: List[int]) -> None:
    """Runs a job, for `fork_server.Process`.

    Args:
      message: The job.
      descriptors: The pipe to the supervisor, the run's lock, which is only held, and then those of
        any private network to enter.
    """
    event_pipe, _, *namespaces = descriptors
    network_namespace.enter(namespaces)  # Before there is a second thread.
    fork_server.end_with_parent()
    user_code.refuse_breakpoints()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    logging.getLogger().handlers.clear()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    job: messages.Job = serialization.decode(message, messages.Job)
    reporter = messages.PipeReporter(os.fdopen(event_pipe, "w"))
    logging.info("Stage %s of round %s", job.stage, job.round)
    for number in (signal.SIGINT, signal.SIGTERM):
        # The other workers go on until the chief has saved.
        signal.signal(number, lambda *_: setattr(reporter, "interrupted", job.role.is_chief))
    try:
        reporter.safe_point()
        _run(job, reporter)
        return
    except fit.RestartStage:
        reporter.send(messages.Failure(messages.Cause.RESTART))
    except Exception as error:
        failure = messages.Failure.of(error)
        user_code.print_traceback(error)
        logging.error("%s", failure.text)
        reporter.send(failure)
    os._exit(1)


def _run(job: messages.Job, reporter: messages.PipeReporter) -> None:
    if job.role.is_server:
        fit.run_parameter_server(job.role)
    run = RunDir(job.run_dir)
    # The user may have edited a module since the run's last stage.
    changes.check(run.path, changes.in_modules(run.code_digests()))
    job.config.apply()
    workload = kinds.of_run(run).stored_in(run)
    plan = planner.plan_named(job.round, workload.facts())
    trains_with_peers = job.stage == stage_records.TRAIN and job.role.peers
    plan.runtime.size_thread_pools(INTER_OP_THREADS if trains_with_peers else 1)
    folder, teachers = run.round(job.round), list(map(run.teacher, job.teachers))
    arguments = workload, plan, folder, teachers, reporter, job.role
    stages.call(job.stage, *arguments, warm_start=job.warm_start)
    if not job.role.is_chief:
        fit.wait_to_be_ended()
