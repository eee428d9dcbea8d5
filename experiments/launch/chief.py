"""The chief machine of a cluster: hands labelling and training jobs to the other machines."""

import contextlib
import dataclasses
import shutil
import signal
import threading
import time
from typing import Callable, Iterator, List, Optional, Sequence, Set

from naive_student.base import errors
from naive_student.experiments.console import Console
from naive_student.experiments.launch import launchers, mailbox, messages, resources
from naive_student.experiments.launch.mailbox import FollowerStatus, Order
from naive_student.experiments.launch.stage_process import LocalProcess, StageProcess
from naive_student.experiments.launch.tf_config import ClusterSpec
from naive_student.experiments.planning import cluster
from naive_student.experiments.store.run_dir import RunDir

_SECONDS_TO_HEAR_THE_END = 8
_SECONDS_BEFORE_A_NOTICE = 3


@dataclasses.dataclass(eq=False)
class _RemoteProcess(StageProcess):
    """A stage's process on another node, as that node's status file describes it."""

    job: messages.Job
    token: str
    inbox: mailbox.Inbox[FollowerStatus]
    order_id: str
    silence_seconds: float
    request_stacks: Callable[[], None]
    _passed_on: FollowerStatus = dataclasses.field(default_factory=FollowerStatus)

    def _status(self) -> FollowerStatus:
        status = self.inbox.status
        return status if status.order_id == self.order_id else self._passed_on

    def _is_lost(self) -> bool:
        return self.inbox.status.token != self.token or self.inbox.silence > self.silence_seconds

    def new_events(self) -> List[messages.Event]:
        if self._is_lost():
            return [messages.Failure(messages.Cause.CONNECTION, "it has stopped answering")]
        previous, status = self._passed_on, self._status()
        new_events = list(status.events[len(previous.events) :])
        if status.event_count != previous.event_count:
            new_events.append(messages.Heartbeat())
        if status.is_leaving and not previous.is_leaving:
            new_events.append(messages.StopRequest())
        self._passed_on = status
        return new_events

    def exit_status(self) -> Optional[int]:
        return 1 if self._is_lost() else self._status().exit_status

    def send_signal(self, number: int) -> None:
        if number == signal.SIGUSR1:  # It needs no other: it ends when the order does.
            self.request_stacks()


class RemoteCluster(launchers.Launcher):
    """Launches stages on the nodes of TF_CONFIG, each of which runs a `Follower`."""

    def __init__(
        self, spec: ClusterSpec, run: RunDir, options: cluster.Cluster, console: Console
    ) -> None:
        self.workers, self.servers = len(spec.workers), len(spec.servers)
        self.mode = str(options.mode)
        self._spec = spec
        self._folder = run.cluster
        self._options = options
        self._console = console
        self._outbox = mailbox.Outbox(run.cluster, spec.node)
        self._inboxes = {
            node: mailbox.Inbox(run.cluster, node, FollowerStatus()) for node in spec.followers
        }
        self._joined: Set[str] = set()
        self._order_ids: Set[Optional[str]] = set()
        self._post(Order())

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        """Exchanges status files during the block, and then tells the nodes how it ended."""
        has_ended = threading.Event()
        thread = threading.Thread(target=self._exchange_status, args=[has_ended], daemon=True)
        thread.start()
        failure = None
        try:
            yield
        except BaseException as error:
            failure = messages.Failure.of(error)
            raise
        finally:
            self._post(Order(is_last=True, failure=failure))
            deadline = time.monotonic() + _SECONDS_TO_HEAR_THE_END
            while time.monotonic() < deadline and not all(
                self._is_lost(node) or self._has_left(node) for node in self._nodes_behind()
            ):
                time.sleep(mailbox.TICK_SECONDS)
            has_ended.set()
            thread.join()
            if not self._nodes_behind():
                shutil.rmtree(self._folder, ignore_errors=True)

    def wait_for_nodes(self) -> None:
        self._post(Order())
        started_at, has_given_notice = time.monotonic(), False
        while self._nodes_behind():
            waited, names = time.monotonic() - started_at, errors.short_list(self._nodes_behind())
            for node in self._nodes_behind():
                if self._has_left(node):
                    raise errors.Interrupted(f"{node} was asked to stop.")
                if self._is_lost(node):
                    raise self._options.lost_node_error(node)
            if waited > self._options.wait_seconds:
                raise errors.RunError(
                    f"{names} did not join within {self._options.wait_seconds:g} s. Run the same "
                    f"command on every node, with {self._folder.parent} on a disk that all share, "
                    "or raise cluster.wait_seconds."
                )
            if waited > _SECONDS_BEFORE_A_NOTICE and not has_given_notice:
                has_given_notice = True
                self._console.say(f"Waiting for {names}...", "dim")
            time.sleep(mailbox.TICK_SECONDS / 2)
        for node, inbox in self._inboxes.items():
            if inbox.status.software != mailbox.SOFTWARE:
                raise errors.InputError(
                    f"{node} has {inbox.status.software}, and the chief has {mailbox.SOFTWARE}. "
                    "Install the same on every node."
                )
        shutil.rmtree(self._folder / launchers.RENDEZVOUS_DIRS, ignore_errors=True)

    @contextlib.contextmanager
    def _launch_all(self, job: messages.Job) -> Iterator[Sequence[StageProcess]]:
        self.wait_for_nodes()
        own_job, *remote_jobs = self._job_for_each(job, self._spec.workers, self._spec.servers)
        inboxes = [self._inboxes[remote_job.role.node] for remote_job in remote_jobs]
        order = Order(jobs=dict(zip((inbox.status.token for inbox in inboxes), remote_jobs)))
        self._post(order)

        def request_stacks() -> None:
            self._post(dataclasses.replace(order, wants_stacks=True))

        silence = self._options.silence_seconds
        remote_processes = [
            _RemoteProcess(remote_job, token, inbox, order.id, silence, request_stacks)
            for (token, remote_job), inbox in zip(order.jobs.items(), inboxes)
        ]
        try:
            with contextlib.closing(LocalProcess(own_job, resources.with_gpu(0), self.lock)) as own:
                yield [own, *remote_processes]
        finally:
            self._post(Order())

    def _post(self, order: Order) -> None:
        self._order_ids.add(order.id)
        self._order = order

    def _exchange_status(self, has_ended: threading.Event) -> None:
        while not has_ended.wait(mailbox.TICK_SECONDS):
            # If the disk is full, the stage says so, and the other nodes find the chief silent.
            with contextlib.suppress(OSError):
                for node, inbox in self._inboxes.items():
                    if inbox.read().order_id in self._order_ids:
                        self._joined.add(node)
                tokens = [inbox.status.token for inbox in self._inboxes.values()]
                self._outbox.write(mailbox.ChiefStatus(known_tokens=tokens, order=self._order))

    def _nodes_behind(self) -> List[str]:
        """Lists the nodes that have not taken up the current order."""
        inboxes = self._inboxes.items()
        return [node for node, inbox in inboxes if inbox.status.order_id != self._order.id]

    def _is_lost(self, node: str) -> bool:
        return node in self._joined and self._inboxes[node].silence > self._options.silence_seconds

    def _has_left(self, node: str) -> bool:
        status = self._inboxes[node].status
        return status.order_id in self._order_ids and status.is_leaving and status.is_idle
