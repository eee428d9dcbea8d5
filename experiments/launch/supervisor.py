"""Runs a stage (labelling, training or scoring) in new processes, restarting any that hang."""

import contextlib
import select
import signal
import threading
import time
from pathlib import Path
from typing import Callable, Dict, Iterator, List, Optional, Sequence

from naive_student.base import errors, files
from naive_student.experiments.console import Console
from naive_student.experiments.launch import messages
from naive_student.experiments.launch.launchers import Launcher
from naive_student.experiments.launch.messages import Cause, Failure, Job
from naive_student.experiments.launch.stage_process import LocalProcess, StageProcess
from naive_student.experiments.planning import runtime
from naive_student.experiments.store import stage_records

_TICK_SECONDS = 0.25
_START_UP_SECONDS = 60  # Importing TensorFlow is no stall, however short the limit is.
_SECONDS_TO_SAVE = 60
_SECONDS_FOR_THE_CAUSE = 0.5  # One process's end can make others fail before it is noticed.
_ACTIVITIES = {
    stage_records.LABEL: "labelling",
    stage_records.TRAIN: "training",
    stage_records.EXPORT: "exporting",
    stage_records.CROSS_VALIDATION: "cross-validating",
    stage_records.SCORE: "scoring",
}
_MEMORY_SETTINGS = {
    stage_records.LABEL: "labeling.scales or dataset.working_size",
    stage_records.TRAIN: (
        "Round.batch_size, which an unfinished round may change, or evaluation.batch_size"
    ),
    stage_records.EXPORT: "dataset.working_size",
    stage_records.CROSS_VALIDATION: "evaluation.batch_size",
    stage_records.SCORE: "dataset.working_size",
}
_NO_REPORT = Failure(Cause.UNEXPECTED)


def title(job: Job) -> str:
    """Names a stage in messages, as in 'teacher: training'."""
    return f"{job.round}: {_ACTIVITIES[job.stage]}"


def run(job: Job, options: runtime.Runtime, launcher: Launcher, console: Console) -> float:
    """Returns when the stage is done, which is when the chief's process is.

    Returns:
      The processor seconds of all its processes on this machine.

    Raises:
      Error: With the cause and the fix, if the stage fails or is interrupted.
    """
    log = job.log.relative_to(Path.cwd()) if Path.cwd() in job.log.parents else job.log
    where = f" Its output goes to {log}" if job.stage == stage_records.TRAIN else ""
    console.say(f"{title(job)}...{where}", "dim")
    restarts, cpu_seconds = 0, 0.0
    while True:
        try:
            with launcher.launch(job) as processes:
                attempt = _Attempt(processes, options.stall_seconds, console)
                attempt.watch()
        finally:
            console.end_progress()
        cpu_seconds += sum(process.cpu_seconds for process in processes)
        chief_failure = attempt.failures[processes[0]]
        if chief_failure.cause is Cause.INTERRUPTED:
            raise errors.Interrupted(chief_failure.text)
        if attempt.stop_times:
            raise errors.Interrupted
        if attempt.exit_statuses.get(processes[0]) == 0:
            return cpu_seconds
        if chief_failure.cause is Cause.RESTART:
            continue
        failed = attempt.first_to_fail()
        if failed is None:
            problem = (
                f"{title(job)} made no progress for {options.stall_seconds:g} s. Its stacks are in "
                f"{job.log}."
            )
            advice = "If it is only slow, raise runtime.stall_seconds."
        else:
            status, failure = attempt.exit_statuses[failed], attempt.failures[failed]
            may_be_transient = failure.cause is Cause.CONNECTION or (
                status < 0 and restarts < options.max_restarts
            )
            if len(processes) == 1 or not may_be_transient:
                raise _explain(failed.job, status, failure)
            reason = failure.text or f"it was killed by signal {-status}"
            problem = f"{title(job)} failed on {failed.job.role.node} ({reason})."
            advice = "Check that every node is up, and reaches the others' ports."
        if restarts == options.max_restarts:
            raise errors.RunError(
                f"{problem} Giving up after {restarts} restarts. {advice} The same command resumes."
            )
        restarts += 1
        console.warn(f"{problem} Restarting it ({restarts} of {options.max_restarts}).")


@contextlib.contextmanager
def on_stop_signals(handler: Callable[[], None]) -> Iterator[None]:
    """Calls `handler` on SIGINT and SIGTERM during the block. Only the main thread can do that."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if is_main_thread else []
    previous = {number: signal.signal(number, lambda *_: handler()) for number in numbers}
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler)


def _explain(job: Job, status: int, failure: Failure) -> errors.Error:
    stage = f"{title(job)} on {job.role.node}" if job.role.node else title(job)
    text = (
        f"{job.role.node}: {failure.text}"
        if failure.text and not job.role.is_chief
        else failure.text
    )
    log = f"The log is {job.log}."
    if failure.cause is Cause.BAD_INPUT:
        return errors.InputError(f"{text} {log}")
    if failure.cause is Cause.DISK_FULL or files.is_disk_full(job.log.parent):
        return errors.RunError(files.disk_full_message(job.run_dir))
    if failure.cause is Cause.RUN_ERROR:
        return errors.RunError(f"{text} {log}")
    memory_advice = f"Lower {_MEMORY_SETTINGS[job.stage]}, and run the command again. {log}"
    if status == -signal.SIGKILL:
        return errors.RunError(
            f"{stage} was killed, most likely for lack of memory. {memory_advice}"
        )
    if failure.cause is Cause.OUT_OF_MEMORY or (not text and b"bad_alloc" in _tail(job.log)):
        return errors.RunError(f"{stage} ran out of memory. {memory_advice}")
    cause = text or (f"signal {-status}" if status < 0 else f"exit status {status}")
    return errors.RunError(
        f"{stage} failed ({cause}). The details are in {job.log}. The same command resumes."
    )


def _tail(log: Path) -> bytes:
    with open(log, "rb") as stream:
        stream.seek(max(0, log.stat().st_size - 20_000))
        return stream.read()


class _Attempt:
    """One try at a stage. It is over when any process ends, or when none makes progress.

    Attributes:
      stop_times: When each request to stop came.
      exit_statuses: Of each process that has ended by itself.
      failures: What each process has reported.
    """

    def __init__(
        self, processes: Sequence[StageProcess], stall_seconds: float, console: Console
    ) -> None:
        self.stop_times: List[float] = []
        self.exit_statuses: Dict[StageProcess, int] = {}
        self.failures = dict.fromkeys(processes, _NO_REPORT)
        self._processes = processes
        self._stall_seconds = stall_seconds
        self._console = console
        self._still_starting = set(processes)

    def watch(self) -> None:
        """Returns when the attempt is over. After a stall, the logs hold the processes' stacks."""
        local = [process for process in self._processes if isinstance(process, LocalProcess)]
        # Silence is counted in ticks, so that a suspended machine or job is not taken for a hang.
        silence = 0.0
        with on_stop_signals(self._request_stop):
            while not self.exit_statuses:
                if silence >= self._allowed_silence():
                    for process in self._processes:
                        process.send_signal(signal.SIGUSR1)
                    time.sleep(1)
                    return
                if not select.select(local, [], [], _TICK_SECONDS)[0]:
                    silence += _TICK_SECONDS
                if self._poll():
                    silence = 0.0
            if len(self._processes) > 1 and self.exit_statuses.get(self._processes[0]) != 0:
                time.sleep(_SECONDS_FOR_THE_CAUSE)
                self._poll()

    def first_to_fail(self) -> Optional[StageProcess]:
        """Returns None after a stall. It prefers a process that has not merely lost a peer."""
        ended = list(self.exit_statuses)
        at_fault = [one for one in ended if self.failures[one].cause is not Cause.CONNECTION]
        return next(iter(at_fault or ended), None)

    def _allowed_silence(self) -> float:
        seconds = max(self._stall_seconds, _START_UP_SECONDS if self._still_starting else 0)
        return min(seconds, _SECONDS_TO_SAVE) if self.stop_times else seconds

    def _poll(self) -> bool:
        """Handles new events, and returns whether there were any."""
        has_news = False
        for process in self._processes:
            status = process.exit_status()  # First, so that its last events are not missed.
            for event in process.new_events():
                has_news = True
                self._still_starting.discard(process)
                self._handle(process, event)
            if status is not None:
                self.exit_statuses[process] = status
        return has_news

    def _handle(self, process: StageProcess, event: messages.Event) -> None:
        if isinstance(event, messages.Progress) and process.job.role.is_chief:
            self._console.progress(event.activity, event.done, event.total)
        elif isinstance(event, messages.Message) and event.is_warning:
            self._console.warn(event.text)
        elif isinstance(event, messages.Message):
            self._console.say(event.text)
        elif isinstance(event, Failure):
            self.failures[process] = event
        elif isinstance(event, messages.StopRequest) and not self.stop_times:
            self._request_stop()

    def _request_stop(self) -> None:
        self.stop_times.append(time.monotonic())
        # Wrappers such as `timeout` send one request twice. Only a later one means "now".
        is_urgent = self.stop_times[-1] - self.stop_times[0] > 1
        self._processes[0].send_signal(signal.SIGKILL if is_urgent else signal.SIGTERM)
