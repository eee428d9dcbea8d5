"""Runs a stage in fresh processes, passes on what they report, and restarts them if need be."""

import contextlib
import select
import signal
import threading
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence

from naive_student import errors, files
from naive_student.experiments.console import Console
from naive_student.experiments.ipc.job import Job
from naive_student.experiments.launch.launchers import Crew
from naive_student.experiments.launch.processes import Child, Member
from naive_student.experiments.planning import runtime

_TICK_SECONDS = 0.25
_START_UP_SECONDS = 60  # Importing TensorFlow is no stall, however short the limit is.
_SECONDS_TO_SAVE = 60
_SECONDS_FOR_THE_CAUSE = 0.5  # One process's end can make others fail before it is noticed.
_VERBS = {"label": "labelling", "train": "training", "score": "scoring"}
_TO_LOWER = {
    "label": "labeling.scales or dataset.working_size",
    "train": "Round.batch_size, which an unfinished round may change, or evaluation.batch_size",
    "score": "dataset.working_size",
}


def title(job: Job) -> str:
    return f"{job.round}: {_VERBS[job.stage]}"


def run(job: Job, options: runtime.Runtime, crew: Crew, console: Console) -> None:
    """Returns when the stage is done, which is when the chief's process is."""
    console.say(f"{title(job)}...", "dim")
    restarts = 0
    while True:
        try:
            with crew.started(job) as members:
                watch = _Watch(members, options.stall_seconds, console)
                watch.follow()
        finally:
            console.end_progress()
        kind, text = watch.failures.get(members[0], ("", ""))
        if watch.signals or kind == "Interrupted":
            raise errors.Interrupted(*[text] * (kind == "Interrupted"))
        if watch.ended.get(members[0]) == 0:
            return
        if kind == "again":
            continue
        culprit = watch.culprit()
        if culprit is None:
            cause = (
                f"{title(job)} made no progress for {options.stall_seconds:g} s. Its stacks are in "
                f"{job.log}."
            )
            advice = "If it is only slow, raise runtime.stall_seconds."
        else:
            status, failure = watch.ended[culprit], watch.failures.get(culprit, ("", ""))
            may_pass = failure[0] == "connection" or (
                status < 0 and restarts < options.max_restarts
            )
            if len(members) == 1 or not may_pass:
                raise _explain(culprit.job, status, *failure)
            what = failure[1] or f"it was killed by signal {-status}"
            cause = f"{title(job)} failed on {culprit.job.node} ({what})."
            advice = "Check that every node is up, and reaches the others' ports."
        if restarts == options.max_restarts:
            raise errors.RunError(
                f"{cause} Giving up after {restarts} restarts. {advice} The same command resumes."
            )
        restarts += 1
        console.warn(f"{cause} Restarting it ({restarts} of {options.max_restarts}).")


def _explain(job: Job, status: int, kind: str, text: str) -> errors.Error:
    log, what = job.log, title(job) + f" on {job.node}" * bool(job.node)
    text = text if job.is_chief else text and f"{job.node}: {text}"
    if kind == "InputError":
        return errors.InputError(text)
    if kind == "disk" or files.is_disk_full(log.parent):
        return errors.RunError(files.disk_full_message(Path(job.run_dir)))
    if kind == "RunError":
        return errors.RunError(text)
    if kind == "memory" or status == -signal.SIGKILL or (not kind and b"bad_alloc" in _tail(log)):
        how = (
            "was killed, most likely for lack of memory"
            if status == -signal.SIGKILL
            else "ran out of memory"
        )
        return errors.RunError(
            f"{what} {how}. Lower {_TO_LOWER[job.stage]}, and run the command again."
        )
    cause = text or (f"signal {-status}" if status < 0 else f"exit status {status}")
    return errors.RunError(
        f"{what} failed ({cause}). The details are in {log}. The same command resumes."
    )


def _tail(log: Path) -> bytes:
    with open(log, "rb") as stream:
        stream.seek(max(0, log.stat().st_size - 20_000))
        return stream.read()


@contextlib.contextmanager
def on_stop_requests(handle: Callable[[], None]) -> Iterator[None]:
    """Calls `handle` on SIGINT and SIGTERM, if this is the thread that may."""
    may_handle = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if may_handle else []
    previous = {number: signal.signal(number, lambda *_: handle()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class _Watch:
    """One attempt at a stage. It is over when any process ends, or when none makes progress.

    Attributes:
      signals: When each request to stop came.
      ended: The exit status of each process that has ended by itself.
      failures: The kind and the text of what each has reported.
    """

    def __init__(self, members: Sequence[Member], stall_seconds: float, console: Console) -> None:
        self.signals: List[float] = []
        self.ended: Dict[Member, int] = {}
        self.failures: Dict[Member, Sequence[str]] = {}
        self._members = members
        self._stall_seconds = stall_seconds
        self._console = console
        self._starting = set(members)

    def follow(self) -> None:
        # Silence is counted in ticks, so that a suspended machine or job is not taken for a hang.
        silence, children = 0.0, [one for one in self._members if isinstance(one, Child)]
        with on_stop_requests(self._stop):
            while not self.ended:
                allowed = max(self._stall_seconds, _START_UP_SECONDS * bool(self._starting))
                if silence >= (min(allowed, _SECONDS_TO_SAVE) if self.signals else allowed):
                    for member in self._members:
                        member.send_signal(signal.SIGUSR1)
                    time.sleep(1)
                    return
                silence += 0 if select.select(children, [], [], _TICK_SECONDS)[0] else _TICK_SECONDS
                silence *= not self._listen()
            if len(self._members) > 1 and self.ended.get(self._members[0]) != 0:
                time.sleep(_SECONDS_FOR_THE_CAUSE)
                self._listen()

    def culprit(self) -> Optional[Member]:
        """Returns the process to blame: by choice, one that has not merely lost another."""
        causes = [one for one in self.ended if self.failures.get(one, [""])[0] != "connection"]
        return next(iter([*causes, *self.ended]), None)

    def _listen(self) -> bool:
        """Returns whether any has reported."""
        heard = False
        for member in self._members:
            status = member.status()  # First, so that its last words are not missed.
            for event in member.events():
                heard = True
                self._starting.discard(member)
                self._handle(member, *event)
            if status is not None:
                self.ended[member] = status
        return heard

    def _handle(self, member: Member, kind: str, *values: Any) -> None:
        job = member.job
        if kind == "progress" and job.is_chief:
            done, total, doing = values
            self._console.progress(f"{title(job)} ({doing})" if doing else title(job), done, total)
        elif kind == "say":
            self._console.say(*values)
        elif kind == "warn":
            self._console.warn(*values)
        elif kind == "failed":
            self.failures[member] = values
        elif kind == "stop" and not self.signals:
            self._stop()

    def _stop(self) -> None:
        self.signals.append(time.monotonic())
        # Wrappers such as `timeout` send one request twice. Only a later one means "now".
        insists = self.signals[-1] - self.signals[0] > 1
        self._members[0].send_signal(signal.SIGKILL if insists else signal.SIGTERM)
