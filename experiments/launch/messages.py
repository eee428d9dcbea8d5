"""What passes to and from a stage's process: its job, and its progress, messages and failures."""

import dataclasses
import enum
import os
import time
from pathlib import Path
from typing import IO, Dict, Optional, Sequence, Union

from cattrs import strategies

from naive_student.base import errors, files, serialization
from naive_student.estimators.custom import user_code
from naive_student.experiments.console import Reporter
from naive_student.experiments.planning.config import Config
from naive_student.experiments.rounds.context import Role
from naive_student.experiments.store.run_dir import RunDir

_SECONDS_BETWEEN_ROUTINE_EVENTS = 0.1
# By name, so that this module needs no TensorFlow.
_ERRORS_OF_A_LOST_PEER = (
    "AbortedError",
    "CancelledError",
    "DeadlineExceededError",
    "UnavailableError",
)


@dataclasses.dataclass(frozen=True)
class Job:
    """One stage of one round.

    Attributes:
      stage: Its name, for `stages.call`.
      run_dir: An absolute path.
      round: The round's name.
      config: The gin configuration.
      teachers: The names of its teachers' folders.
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


@dataclasses.dataclass(frozen=True)
class Heartbeat:
    """Says only that the stage is alive. Any other event satisfies the watchdog too."""


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far one of the stage's activities is."""

    activity: str
    done: int
    total: int


@dataclasses.dataclass(frozen=True)
class Message:
    """A line for the user's terminal."""

    text: str
    is_warning: bool = False


@dataclasses.dataclass(frozen=True)
class StopRequest:
    """Another node of the cluster has been asked to stop, so the chief should save and end."""


class Cause(enum.Enum):
    """Why a process has failed, which decides whether it is restarted and what the user is told."""

    BAD_INPUT = "bad_input"
    RUN_ERROR = "run_error"
    INTERRUPTED = "interrupted"
    RESTART = "restart"
    DISK_FULL = "disk_full"
    OUT_OF_MEMORY = "out_of_memory"
    CONNECTION = "connection"
    UNEXPECTED = "unexpected"


@dataclasses.dataclass(frozen=True)
class Failure:
    """The last event of a process that could not finish."""

    cause: Cause
    text: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Classifies an exception."""
        if isinstance(error, errors.Error):
            return cls(_cause_of(error), error.text)
        first_line = next(iter(str(error).strip().splitlines()), "")
        text, cause = f"{type(error).__name__}: {first_line}".strip(": "), _cause_of(error)
        place = user_code.line_of(error) if cause is Cause.UNEXPECTED else None
        return cls(cause, f"{text}, from {place}" if place else text)


Event = Union[Heartbeat, Progress, Message, StopRequest, Failure]
strategies.configure_tagged_union(Event, serialization.converter)


class PipeReporter(Reporter):
    """Sends events to the supervisor, one JSON line each."""

    def __init__(self, pipe: IO[str]) -> None:
        self._pipe = pipe
        self._quiet_until: Dict[type, float] = {}

    def send(self, event: Event) -> None:
        """Sends any event."""
        self._pipe.write(serialization.encode(event, Event) + "\n")
        self._pipe.flush()

    def say(self, text: str) -> None:
        super().say(text)
        self.send(Message(text))

    def warn(self, text: str) -> None:
        super().warn(text)
        self.send(Message(text, is_warning=True))

    def progress(self, activity: str, done: int, total: int) -> None:
        if done >= total or self._is_due(Progress):
            self.send(Progress(activity, done, total))

    def heartbeat(self) -> None:
        if self._is_due(Heartbeat):
            self.send(Heartbeat())

    def _is_due(self, kind: type) -> bool:
        """Limits routine events, each of which would cost a small model a tenth of a step."""
        if time.monotonic() < self._quiet_until.get(kind, 0):
            return False
        self._quiet_until[kind] = time.monotonic() + _SECONDS_BETWEEN_ROUTINE_EVENTS
        return True


def _cause_of(error: BaseException) -> Cause:
    if isinstance(error, errors.InputError):
        return Cause.BAD_INPUT
    if isinstance(error, (errors.Interrupted, KeyboardInterrupt)):
        return Cause.INTERRUPTED
    if isinstance(error, errors.Error):
        return Cause.RUN_ERROR
    # TensorFlow gives a full disk the class of a lack of memory, so the text must decide.
    if any(os.strerror(number) in str(error) for number in files.DISK_FULL_ERRNOS):
        return Cause.DISK_FULL
    if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
        return Cause.OUT_OF_MEMORY
    if isinstance(error, ConnectionError) or type(error).__name__ in _ERRORS_OF_A_LOST_PEER:
        return Cause.CONNECTION
    return Cause.UNEXPECTED
