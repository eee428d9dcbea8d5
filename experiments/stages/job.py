"""What a stage is told, and how it answers."""

import dataclasses
import json
import logging
import time
from pathlib import Path
from typing import IO, Any, Dict, List, NamedTuple, Optional, Sequence

from naive_student import errors
from naive_student.experiments import controls, planning
from naive_student.experiments.run_dir import RunDir
from naive_student.input_fns import records


class Job(NamedTuple):
    """A stage of a round, in plain strings.

    Attributes:
      stage: 'label', 'train' or 'score'.
      run_dir: An absolute path.
      round: The round's name.
      config: The gin text.
      import_paths: Folders in which its imports may lie.
      teachers: The names of the rounds that label.
      warm_start: The path of the checkpoint or the pretrained file to start from.
    """

    stage: str
    run_dir: str
    round: str
    config: str
    import_paths: List[str]
    teachers: Sequence[str] = ()
    warm_start: Optional[str] = None


@dataclasses.dataclass
class Reporter:
    """Sends events to the parent, one JSON line each. Any of them satisfies the watchdog.

    Attributes:
      interrupted: Set by a signal, for the stage to act on at a safe point.
    """

    stream: IO[str]
    interrupted: bool = False

    def send(self, kind: str, *values: Any) -> None:
        self.stream.write(json.dumps([kind, *values]) + "\n")
        self.stream.flush()

    def say(self, text: str) -> None:
        logging.info("%s", text)
        self.send("say", text)

    def warn(self, text: str) -> None:
        logging.warning("%s", text)
        self.send("warn", text)

    def beat(self) -> None:
        """Reports life from a point at which stopping loses nothing."""
        if self.interrupted:
            raise errors.Interrupted
        self.send("beat")

    def progress(self, done: int, total: int, doing: Optional[str] = None) -> None:
        """Takes a word for what is counted, if it is not the stage's main work."""
        self.send("progress", done, total, doing)


class Context:
    """All that a stage works with."""

    def __init__(self, job: Job, reporter: Reporter, started: float) -> None:
        """Takes the `time.monotonic()` at which the process began."""
        self.job = job
        self.reporter = reporter
        self.run = RunDir(Path(job.run_dir))
        self.folder = self.run.round(job.round)
        self.data = records.Data.load(self.run.data)
        self.plan = controls.plan_named(job.round, planning.Amount.of(self.data))
        record = self.folder.record(job.stage)
        assert record is not None, "the parent writes it first"
        self._record = record
        self._clock_zero = started - record.seconds

    def save_record(self, result: Optional[Dict[str, Any]] = None) -> None:
        """Notes the time spent so far. With a result, this marks the stage as done."""
        seconds = time.monotonic() - self._clock_zero
        self.folder.save_record(
            self.job.stage, dataclasses.replace(self._record, result=result, seconds=seconds)
        )
