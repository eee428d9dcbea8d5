"""Any node but the chief: it runs the stages that it is given, and ends as the chief does."""

import contextlib
import itertools
import signal
import time
from pathlib import Path
from typing import Any, Dict, List, Optional

from naive_student import errors, serialization
from naive_student.experiments.console import Console
from naive_student.experiments.ipc.job import Job
from naive_student.experiments.launch import mailbox, resources, supervisor
from naive_student.experiments.launch.processes import Child, Event
from naive_student.experiments.launch.tf_config import Layout
from naive_student.experiments.planning import cluster
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns import records

_ENDINGS = {"InputError": errors.InputError, "Interrupted": errors.Interrupted}


class Follower:
    def __init__(
        self, layout: Layout, run: RunDir, settings: cluster.Cluster, console: Console
    ) -> None:
        self._layout = layout
        self._run = run
        self._settings = settings
        self._console = console
        self._outbox = mailbox.Outbox(run.cluster, layout.name)
        self._inbox = mailbox.Inbox(run.cluster, layout.chief)
        self._order: Dict[str, Any] = {}
        self._child: Optional[Child] = None
        self._events: List[Event] = []
        self._status: Optional[int] = None
        self._pulse = 0
        self._asked_to_leave: Optional[float] = None

    def run(self) -> None:
        """Returns if the run ends well, and raises the chief's error if not."""
        self._console.say(f"This is {self._layout.name}. Waiting for {self._layout.chief}...")
        started = time.monotonic()
        with supervisor.on_stop_requests(self._leave), contextlib.closing(self):
            while "end" not in self._order:
                time.sleep(mailbox.TICK_SECONDS)
                state = self._inbox.read()
                # A file that does not know this process is from an earlier run.
                if self._outbox.token in state.get("heard", ()):
                    self._obey(state["order"])
                self._report()
                if self._asked_to_leave and self._child is None and "end" not in self._order:
                    raise errors.Interrupted("Interrupted. The same command on every node resumes.")
                self._check_chief(time.monotonic() - started)
        end = self._order["end"]
        if end["kind"]:
            kind = _ENDINGS.get(end["kind"], errors.RunError)
            raise kind(f"{self._layout.chief} has stopped: {end['text']}")
        self._console.say(f"The run is done. Its results are in {self._run.path}.")

    def _leave(self) -> None:
        self._asked_to_leave = self._asked_to_leave or time.monotonic()
        if time.monotonic() - self._asked_to_leave > 1:  # A second request means "now".
            raise errors.Interrupted

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child, self._events, self._status, self._pulse = None, [], None, 0

    def _obey(self, order: Dict[str, Any]) -> None:
        if order["id"] != self._order.get("id"):
            self.close()
            if self._outbox.token in order["jobs"]:
                self._start(Job(**order["jobs"][self._outbox.token]))
        elif self._child and order.get("wants_stacks") and not self._order.get("wants_stacks"):
            self._child.send_signal(signal.SIGUSR1)
        self._order = order

    def _start(self, job: Job) -> None:
        self._console.say(f"{supervisor.title(job)}...", "dim")
        missing = next((path for path in _needed(job) if not path.exists()), None)
        if missing:
            text = (
                f"it cannot see {missing}. The data, the run directory and NAIVE_STUDENT_CACHE, if "
                "it is set, must have the same paths on every node."
            )
            self._events, self._status = [["failed", "InputError", text]], 1
        else:
            share = (
                resources.WITHOUT_GPU if job.is_server else resources.Share((), resources.gpu(0))
            )
            self._child = Child(job, share)

    def _report(self) -> None:
        if self._child and self._status is None:
            self._status, events = self._child.status(), self._child.events()
            self._pulse += len(events)
            self._events += [event for event in events if event[0] not in ("beat", "progress")]
        news = {"order": self._order.get("id"), "events": self._events, "status": self._status}
        news.update(leaving=bool(self._asked_to_leave), is_idle=self._child is None)
        self._outbox.write(news, pulse=self._pulse)

    def _check_chief(self, waited: float) -> None:
        chief, settings = self._layout.chief, self._settings
        if not self._order and waited > settings.wait_seconds:
            raise errors.RunError(
                f"{chief} did not start within {settings.wait_seconds:g} s, or has ended. Run the "
                f"same command on every node, with {self._run.path} on a disk that all share, or "
                "raise cluster.wait_seconds."
            )
        if self._order and self._inbox.silence > settings.silence_seconds:
            raise settings.silence_of(chief)


def _needed(job: Job) -> List[Path]:
    """Returns a sample of the files that a stage will open."""
    run = RunDir(Path(job.run_dir))
    if job.is_server or not run.data.exists():
        return [run.data]
    data = serialization.read(run.data, records.Data)
    ends = itertools.chain(data.train[:1], data.unlabeled[:1], data.unlabeled[-1:])
    return [Path(path) for record in ends for path in (record.image, record.label) if path]
