"""The job that a stage's process is given, and the context in which it works and reports."""

import dataclasses
import logging
import time
from pathlib import Path
from typing import IO, Any, Dict, Optional, Sequence

from naive_student import errors, serialization
from naive_student.experiments.ipc import events
from naive_student.experiments.ipc.rendezvous import Rendezvous, Role
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store import stage_records
from naive_student.experiments.store.run_dir import RunDir

_SECONDS_BETWEEN_ROUTINE_EVENTS = 0.1


@dataclasses.dataclass(frozen=True)
class Job:
    """One stage of one round.

    Attributes:
      stage: 'label', 'train', 'twins' or 'score'.
      run_dir: An absolute path.
      round: The round's name.
      config: The gin configuration.
      teachers: The names of the rounds that teach this one.
      warm_start: The checkpoint or the pretrained file to start from.
      sample_paths: Some of the data's files, by which a node checks that it sees the data.
      role: The process's place in the cluster.
      is_shared: Whether every worker has a part in it, and not the chief alone.
    """

    stage: str
    run_dir: Path
    round: str
    config: Config
    teachers: Sequence[str] = ()
    warm_start: Optional[Path] = None
    sample_paths: Sequence[Path] = ()
    role: Role = Role()
    is_shared: bool = True

    @property
    def log(self) -> Path:
        """The file for the process's output."""
        log = RunDir(self.run_dir).round(self.round).log
        return log if self.role.is_chief else log.with_name(f"log_{self.role.node}.txt")


@dataclasses.dataclass
class Reporter:
    """Sends events to the supervisor, one JSON line each.

    Attributes:
      stream: The pipe to it.
      interrupted: Set by a signal, for the stage to act on at a safe point.
    """

    stream: IO[str]
    interrupted: bool = False
    _quiet_until: Dict[type, float] = dataclasses.field(default_factory=dict)

    def _is_due(self, kind: type) -> bool:
        """Limits routine events, each of which would cost a small model a tenth of a step."""
        if time.monotonic() < self._quiet_until.get(kind, 0):
            return False
        self._quiet_until[kind] = time.monotonic() + _SECONDS_BETWEEN_ROUTINE_EVENTS
        return True

    def send(self, event: events.Event) -> None:
        """Sends any event."""
        self.stream.write(serialization.encode(event, events.Event) + "\n")
        self.stream.flush()

    def say(self, text: str) -> None:
        """Shows a message on the terminal, and logs it."""
        logging.info("%s", text)
        self.send(events.Message(text))

    def warn(self, text: str) -> None:
        """Shows a warning on the terminal, and logs it."""
        logging.warning("%s", text)
        self.send(events.Message(text, is_warning=True))

    def stop_if_interrupted(self) -> None:
        """Raises Interrupted if a signal has come."""
        if self.interrupted:
            raise errors.Interrupted

    def heartbeat(self) -> None:
        """Reports life. Call it only where stopping loses nothing."""
        self.stop_if_interrupted()
        if self._is_due(events.Heartbeat):
            self.send(events.Heartbeat())

    def progress(self, done: int, total: int, activity: Optional[str] = None) -> None:
        """Moves the progress bar."""
        if done >= total or self._is_due(events.Progress):
            self.send(events.Progress(done, total, activity))


class Context:
    """All that a stage works with, apart from its workload."""

    def __init__(self, job: Job, plan: Plan, reporter: Reporter, started_at: float) -> None:
        """`started_at` is the `time.monotonic()` at which the process began."""
        self.job = job
        self.plan = plan
        self.reporter = reporter
        self.role = job.role
        self.rendezvous = Rendezvous(job.role, reporter.stop_if_interrupted)
        self.run = RunDir(job.run_dir)
        self.folder = self.run.round(job.round)
        record = self.folder.read_record(stage_records.BY_STAGE[job.stage])
        assert record is not None, "the parent writes it first"
        self._record = record
        self._clock_zero = started_at - record.seconds

    @property
    def fingerprint(self) -> stage_records.Fingerprint:
        """What the parent has recorded that this stage depends on."""
        return self._record.fingerprint

    def save_record(self, result: Any = None) -> None:
        """Notes the time spent so far. With a result, this marks the stage as done."""
        if self.role.is_chief:
            seconds = time.monotonic() - self._clock_zero
            cpu_seconds = self._record.cpu_seconds + time.process_time()
            self.folder.write_record(
                dataclasses.replace(
                    self._record, result=result, seconds=seconds, cpu_seconds=cpu_seconds
                )
            )
