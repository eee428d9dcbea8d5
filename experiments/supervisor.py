"""Runs a stage in a fresh process, passes on what it reports, and restarts it if it hangs."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, Iterator, List, Optional

from naive_student import errors, files
from naive_student.experiments import runtime
from naive_student.experiments.console import Console
from naive_student.experiments.stages.job import Job

# The parent's module path is passed on whole, or files in the current folder could shadow modules.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from naive_student.experiments.stages import process; process.main(int(sys.argv[1]))"
)
_TICK_SECONDS = 0.25
_START_UP_SECONDS = 60  # Importing TensorFlow is no stall, however short the limit is.
_SECONDS_TO_SAVE = 60
_VERBS = {"label": "labelling", "train": "training", "score": "scoring"}
_TO_LOWER = {
    "label": "labeling.scales or dataset.working_size",
    "train": "Round.batch_size, which an unfinished round may change, or evaluation.batch_size",
    "score": "dataset.working_size",
}


def run(job: Job, options: runtime.Runtime, log: Path, lock: int, console: Console) -> None:
    """Returns when the stage is done. The stage shares the run's `lock`."""
    title = f"{job.round}: {_VERBS[job.stage]}"
    console.say(f"{title}...", "dim")
    for attempt in range(options.max_restarts + 1):
        watch = _Watch(title, options.stall_seconds, console)
        try:
            status = watch.run(job, log, lock)
        finally:
            console.end_progress()
        if watch.signals or watch.failure[:1] == ["Interrupted"]:
            raise errors.Interrupted(
                *watch.failure[1:] if watch.failure[:1] == ["Interrupted"] else ()
            )
        if status == 0:
            return
        if not watch.stalled:
            raise _explain(job, title, status, watch.failure, log)
        stall = (
            f"{title} made no progress for {options.stall_seconds:g} s. Its stacks are in {log}."
        )
        if attempt < options.max_restarts:
            console.warn(f"{stall} Restarting it ({attempt + 1} of {options.max_restarts}).")
    raise errors.RunError(
        f"{stall} Giving up after {options.max_restarts} restarts. If it is only slow, raise "
        "runtime.stall_seconds. The same command resumes."
    )


def _explain(job: Job, title: str, status: int, failure: List[str], log: Path) -> errors.Error:
    kind, text = failure or ("", "")
    if kind == "InputError":
        return errors.InputError(text)
    if kind == "disk" or files.is_disk_full(log.parent):
        return errors.RunError(files.disk_full_message(Path(job.run_dir)))
    if kind == "RunError":
        return errors.RunError(text)
    if kind == "memory" or status == -signal.SIGKILL or (not kind and b"bad_alloc" in _tail(log)):
        what = (
            "was killed, most likely for lack of memory"
            if status == -signal.SIGKILL
            else "ran out of memory"
        )
        return errors.RunError(
            f"{title} {what}. Lower {_TO_LOWER[job.stage]}, and run the command again."
        )
    cause = text or (f"signal {-status}" if status < 0 else f"exit status {status}")
    return errors.RunError(
        f"{title} failed ({cause}). The details are in {log}. The same command resumes."
    )


def _tail(log: Path) -> bytes:
    with open(log, "rb") as stream:
        stream.seek(max(0, log.stat().st_size - 20_000))
        return stream.read()


class _Watch:
    """One attempt at a stage.

    Attributes:
      signals: When each request to stop came.
      stalled: Whether the watchdog ended it.
      failure: The kind and the text of the failure that it reported, if any.
    """

    def __init__(self, title: str, stall_seconds: float, console: Console) -> None:
        self.signals: List[float] = []
        self.stalled = False
        self.failure: List[str] = []
        self._title = title
        self._stall_seconds = stall_seconds
        self._console = console
        self._child: Optional[subprocess.Popen] = None

    def run(self, job: Job, log: Path, lock: int) -> int:
        reading, writing = os.pipe()
        with open(reading, "rb", buffering=0) as events, self._forwarding_signals():
            with open(writing, "wb"), open(log, "ab") as output:
                child = self._child = subprocess.Popen(
                    [sys.executable, "-u", "-c", _BOOTSTRAP, str(writing), *sys.path],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    pass_fds=(writing, lock),
                    env=runtime.stage_environment(),
                )
            with child:
                try:
                    assert child.stdin is not None
                    with contextlib.suppress(BrokenPipeError):
                        child.stdin.write(json.dumps(job._asdict()).encode() + b"\n")
                    self._follow(child, events)
                    return child.wait()
                finally:
                    child.kill()

    def _follow(self, child: subprocess.Popen, events: Any) -> None:
        # Silence is counted in ticks, so that a suspended machine or job is not taken for a hang.
        pending, silence, allowed = b"", 0.0, max(self._stall_seconds, _START_UP_SECONDS)
        while silence < (min(allowed, _SECONDS_TO_SAVE) if self.signals else allowed):
            if not select.select([events], [], [], _TICK_SECONDS)[0]:
                if child.poll() is not None:
                    return
                silence += _TICK_SECONDS
                continue
            received = events.read(1 << 16)
            if not received:
                return
            *lines, pending = (pending + received).split(b"\n")
            silence, allowed = 0.0, self._stall_seconds
            for line in lines:
                self._handle(*json.loads(line))
        self.stalled = True
        child.send_signal(signal.SIGUSR1)
        time.sleep(1)
        child.kill()

    def _handle(self, kind: str, *values: Any) -> None:
        if kind == "progress":
            done, total, doing = values
            self._console.progress(
                f"{self._title} ({doing})" if doing else self._title, done, total
            )
        elif kind == "say":
            self._console.say(*values)
        elif kind == "warn":
            self._console.warn(*values)
        elif kind == "failed":
            self.failure = list(values)

    @contextlib.contextmanager
    def _forwarding_signals(self) -> Iterator[None]:
        def forward(*_: Any) -> None:
            self.signals.append(time.monotonic())
            # Wrappers such as `timeout` send one request twice. Only a later one means "now".
            insists = self.signals[-1] - self.signals[0] > 1
            if self._child is not None:
                self._child.send_signal(signal.SIGKILL if insists else signal.SIGTERM)

        may_handle = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM] if may_handle else []
        previous = {number: signal.signal(number, forward) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
