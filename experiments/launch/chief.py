"""The chief's side of a cluster of machines: it posts each stage as an order, and the end."""

import contextlib
import shutil
import signal
import threading
import time
import uuid
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Set

from naive_student import errors
from naive_student.experiments.console import Console
from naive_student.experiments.ipc.job import Job
from naive_student.experiments.launch import launchers, mailbox, resources
from naive_student.experiments.launch.processes import Child, Event, Member
from naive_student.experiments.launch.tf_config import Layout
from naive_student.experiments.planning import cluster
from naive_student.experiments.store.run_dir import RunDir

_SECONDS_FOR_GOODBYES = 8


class _Distant(Member):
    """A stage's process on another node, as that node tells of it."""

    def __init__(
        self, job: Job, inbox: mailbox.Inbox, order: Dict[str, Any], silence_seconds: float
    ) -> None:
        self.job = job
        self.token = inbox.state["token"]
        self._inbox = inbox
        self._order = order
        self._silence_seconds = silence_seconds
        self._seen = self._pulse = 0
        self._has_asked = False

    def _state(self) -> mailbox.State:
        state = self._inbox.state
        return state if state["order"] == self._order["id"] else {}

    def _is_lost(self) -> bool:
        inbox = self._inbox
        return inbox.state["token"] != self.token or inbox.silence > self._silence_seconds

    def events(self) -> List[Event]:
        if self._is_lost():
            return [["failed", "connection", "it has stopped answering"]]
        state = self._state()
        told, pulse = state.get("events", []), state.get("pulse", 0)
        found = [*told[self._seen :], *[["beat"]] * (pulse != self._pulse)]
        self._seen, self._pulse = max(self._seen, len(told)), pulse
        if state.get("leaving") and not self._has_asked:
            self._has_asked = True
            found.append(["stop"])
        return found

    def status(self) -> Optional[int]:
        return 1 if self._is_lost() else self._state().get("status")

    def send_signal(self, number: int) -> None:
        if number == signal.SIGUSR1:  # It needs no other: it ends when the order does.
            self._order["wants_stacks"] = True


class Remote(launchers.Crew):
    """The nodes of TF_CONFIG."""

    def __init__(
        self, layout: Layout, run: RunDir, settings: cluster.Cluster, console: Console
    ) -> None:
        self.workers, self.servers = len(layout.workers), len(layout.servers)
        self.mode = str(settings.mode)
        self._layout = layout
        self._folder = run.cluster
        self._settings = settings
        self._console = console
        self._outbox = mailbox.Outbox(run.cluster, layout.name)
        self._inboxes = {name: mailbox.Inbox(run.cluster, name) for name in layout.followers}
        self._joined: Set[str] = set()
        self._orders: Set[str] = set()
        self._post()

    def _post(self, **content: Any) -> None:
        """Each order replaces the one before, and a node ends whatever that had started."""
        order = {"id": uuid.uuid4().hex, "jobs": {}, **content}
        self._orders.add(order["id"])
        self._order = order

    def _behind(self) -> List[str]:
        order = self._order["id"]
        return [name for name, box in self._inboxes.items() if box.state.get("order") != order]

    def _is_lost(self, name: str) -> bool:
        return name in self._joined and self._inboxes[name].silence > self._settings.silence_seconds

    def _exchange(self, has_ended: Callable[[float], bool]) -> None:
        while not has_ended(mailbox.TICK_SECONDS):
            # If the disk is full, the stage says so, and the other nodes find the chief silent.
            with contextlib.suppress(OSError):
                states = {name: inbox.read() for name, inbox in self._inboxes.items()}
                self._joined |= {n for n in states if states[n].get("order") in self._orders}
                heard = [state.get("token") for state in states.values()]
                self._outbox.write({"heard": heard, "order": dict(self._order)})

    @contextlib.contextmanager
    def leading(self) -> Iterator[None]:
        """Is heard by the other nodes during the block, and tells them how it ended."""
        ended = threading.Event()
        thread = threading.Thread(target=self._exchange, args=(ended.wait,), daemon=True)
        thread.start()
        end = {"kind": "", "text": ""}
        try:
            yield
        except errors.Error as error:
            end = {"kind": type(error).__name__, "text": error.text}
            raise
        except BaseException as error:
            kind = "Interrupted" if isinstance(error, KeyboardInterrupt) else "RunError"
            end = {"kind": kind, "text": f"{type(error).__name__}: {error}".strip(": ")}
            raise
        finally:
            self._post(end=end)
            deadline = time.monotonic() + _SECONDS_FOR_GOODBYES
            while time.monotonic() < deadline and not all(
                self._is_lost(name) or self._has_left(name) for name in self._behind()
            ):
                time.sleep(mailbox.TICK_SECONDS)
            ended.set()
            thread.join()
            if not self._behind():
                shutil.rmtree(self._folder, ignore_errors=True)

    def _has_left(self, name: str) -> bool:
        state = self._inboxes[name].state
        return state.get("order") in self._orders and state["leaving"] and state["is_idle"]

    def assemble(self) -> None:
        self._post()
        started, has_told = time.monotonic(), False
        while self._behind():
            waited, names = time.monotonic() - started, errors.short_list(self._behind())
            for name in self._behind():
                if self._has_left(name):
                    raise errors.Interrupted(f"{name} was asked to stop.")
                if self._is_lost(name):
                    raise self._settings.silence_of(name)
            if waited > self._settings.wait_seconds:
                raise errors.RunError(
                    f"{names} did not join within {self._settings.wait_seconds:g} s. Run the same "
                    f"command on every node, with {self._folder.parent} on a disk that all share, "
                    "or raise cluster.wait_seconds."
                )
            if waited > 3 and not has_told:
                has_told = True
                self._console.say(f"Waiting for {names}...", "dim")
            time.sleep(mailbox.TICK_SECONDS / 2)
        for name, inbox in self._inboxes.items():
            if inbox.state["software"] != self._outbox.software:
                raise errors.InputError(
                    f"{name} has {inbox.state['software']}, and the chief has "
                    f"{self._outbox.software}. Install the same on every node."
                )
        shutil.rmtree(self._folder / launchers.MEETINGS, ignore_errors=True)

    @contextlib.contextmanager
    def _together(self, job: Job) -> Iterator[Sequence[Member]]:
        self.assemble()
        own, *theirs = self._jobs(job, self._layout.workers, self._layout.servers)
        tokens = [self._inboxes[other.node].state["token"] for other in theirs]
        self._post(jobs={token: other._asdict() for token, other in zip(tokens, theirs)})
        silence = self._settings.silence_seconds
        others = [_Distant(j, self._inboxes[j.node], self._order, silence) for j in theirs]
        try:
            with contextlib.closing(
                Child(own, resources.Share((), resources.gpu(0)), self.lock)
            ) as child:
                yield [child, *others]
        finally:
            self._post()
