"""The main loop on every machine of a cluster but the chief, parameter servers included.

It waits for the chief to hand it a job (labelling or training), and runs that in a new process.
"""

import contextlib
import dataclasses
import signal
import time
from typing import List, Optional

from naive_student.base import errors
from naive_student.experiments.console import Console
from naive_student.experiments.launch import mailbox, messages, resources, supervisor
from naive_student.experiments.launch.stage_process import LocalProcess
from naive_student.experiments.launch.tf_config import ClusterSpec
from naive_student.experiments.planning import cluster
from naive_student.experiments.store.run_dir import RunDir

_ERRORS = {
    messages.Cause.BAD_INPUT: errors.InputError,
    messages.Cause.INTERRUPTED: errors.Interrupted,
}


@dataclasses.dataclass
class Follower:
    """Polls the chief's status file, and answers in its own."""

    spec: ClusterSpec
    run_dir: RunDir
    options: cluster.Cluster
    console: Console

    def __post_init__(self) -> None:
        self._outbox = mailbox.Outbox(self.run_dir.cluster, self.spec.node)
        self._inbox = mailbox.Inbox(self.run_dir.cluster, self.spec.chief, mailbox.ChiefStatus())
        self._order: Optional[mailbox.Order] = None
        self._process: Optional[LocalProcess] = None
        self._events: List[messages.Event] = []
        self._event_count = 0
        self._exit_status: Optional[int] = None
        self._asked_to_leave_at: Optional[float] = None

    def run(self) -> None:
        """Returns if the run ends well, and raises the chief's error if not."""
        self.console.say(f"This is {self.spec.node}. Waiting for {self.spec.chief}...")
        started_at = time.monotonic()
        with supervisor.on_stop_signals(self._leave), contextlib.closing(self):
            while True:
                time.sleep(mailbox.TICK_SECONDS)
                chief = self._inbox.read()
                # A file that does not know this process is from an earlier run.
                if chief.order and self._outbox.token in chief.known_tokens:
                    self._take_up(chief.order)
                self._report()
                if self._order and self._order.is_last:
                    break
                if self._asked_to_leave_at and self._process is None:
                    raise errors.Interrupted("Interrupted. The same command on every node resumes.")
                self._check_chief_is_alive(time.monotonic() - started_at)
        failure = self._order.failure
        if failure:
            error_type = _ERRORS.get(failure.cause, errors.RunError)
            raise error_type(f"{self.spec.chief} has stopped: {failure.text}")
        self.console.say(f"The run is done. Its results are in {self.run_dir.path}.")

    def close(self) -> None:
        """Ends the current order's process, if there is one."""
        if self._process:
            self._process.close()
        self._process, self._events, self._exit_status, self._event_count = None, [], None, 0

    def _leave(self) -> None:
        self._asked_to_leave_at = self._asked_to_leave_at or time.monotonic()
        if time.monotonic() - self._asked_to_leave_at > 1:  # A second request means "now".
            raise errors.Interrupted

    def _take_up(self, order: mailbox.Order) -> None:
        if self._order is None or order.id != self._order.id:
            self.close()
            if self._outbox.token in order.jobs:
                self._start(order.jobs[self._outbox.token])
        elif self._process and order.wants_stacks and not self._order.wants_stacks:
            self._process.send_signal(signal.SIGUSR1)
        self._order = order

    def _start(self, job: messages.Job) -> None:
        self.console.say(f"{supervisor.title(job)}...", "dim")
        needed = [RunDir(job.run_dir).marker, *([] if job.role.is_server else job.sample_paths)]
        missing = next((path for path in needed if not path.exists()), None)
        if missing:
            text = (
                f"it cannot see {missing}. The data, the run directory and NAIVE_STUDENT_CACHE, if "
                "it is set, must have the same paths on every node."
            )
            self._events, self._exit_status = [messages.Failure(messages.Cause.BAD_INPUT, text)], 1
        else:
            allocation = resources.WITHOUT_GPU if job.role.is_server else resources.with_gpu(0)
            self._process = LocalProcess(job, allocation)

    def _report(self) -> None:
        if self._process and self._exit_status is None:
            self._exit_status = self._process.exit_status()  # First, so that no event is missed.
            for event in self._process.new_events():
                self._event_count += 1
                if isinstance(event, (messages.Message, messages.Failure)):
                    self._events.append(event)
        status = mailbox.FollowerStatus(
            order_id=self._order.id if self._order else None,
            events=tuple(self._events),
            exit_status=self._exit_status,
            is_leaving=bool(self._asked_to_leave_at),
            is_idle=self._process is None,
        )
        self._outbox.write(status, self._event_count)

    def _check_chief_is_alive(self, seconds_since_start: float) -> None:
        chief, options = self.spec.chief, self.options
        if not self._order and seconds_since_start > options.wait_seconds:
            raise errors.RunError(
                f"{chief} did not start within {options.wait_seconds:g} s, or has ended. Run the "
                f"same command on every node, with {self.run_dir.path} on a disk that all share, "
                "or raise cluster.wait_seconds."
            )
        if self._order and self._inbox.silence > options.silence_seconds:
            raise options.lost_node_error(chief)
