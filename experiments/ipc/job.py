"""What a stage is told, and how it answers."""

import dataclasses
import json
import logging
import time
from pathlib import Path
from typing import IO, Any, Callable, Dict, List, NamedTuple, Optional, Sequence

from naive_student import errors, serialization
from naive_student.experiments.ipc.rendezvous import Team
from naive_student.experiments.planning import controls, planner
from naive_student.experiments.store.run_dir import RunDir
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
      node: In a cluster, the name of the node that this process runs for.
      workers: Each one's name and address, the chief's first.
      servers: Likewise for the parameter servers.
      mode: How they train.
      meeting: The folder for their notes to each other.
    """

    stage: str
    run_dir: str
    round: str
    config: str
    import_paths: List[str]
    teachers: Sequence[str] = ()
    warm_start: Optional[str] = None
    node: str = ""
    workers: Sequence[Sequence[str]] = ()
    servers: Sequence[Sequence[str]] = ()
    mode: str = ""
    meeting: str = ""

    @property
    def is_chief(self) -> bool:
        return not self.workers or self.workers[0][0] == self.node

    @property
    def is_server(self) -> bool:
        return self.node in (name for name, _ in self.servers)

    @property
    def log(self) -> Path:
        log = RunDir(Path(self.run_dir)).round(self.round).log
        return log if self.is_chief else log.with_name(f"log_{self.node}.txt")

    def team(self, while_waiting: Callable[[], None]) -> Team:
        return Team(self.node, self.workers, self.servers, Path(self.meeting), while_waiting)


class Again(Exception):
    """The stage has recorded how to go on, and needs fresh processes for that."""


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

    def stop_if_asked(self) -> None:
        if self.interrupted:
            raise errors.Interrupted

    def beat(self) -> None:
        """Reports life from a point at which stopping loses nothing."""
        self.stop_if_asked()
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
        self.team = job.team(reporter.stop_if_asked)
        self.run = RunDir(Path(job.run_dir))
        self.folder = self.run.round(job.round)
        self.data = serialization.read(self.run.data, records.Data)
        self.plan = controls.plan_named(job.round, planner.DatasetSize.of(self.data))
        record = self.folder.record(job.stage)
        assert record is not None, "the parent writes it first"
        self._record = record
        self._clock_zero = started - record.seconds

    def save_record(self, result: Optional[Dict[str, Any]] = None) -> None:
        """Notes the time spent so far. With a result, this marks the stage as done."""
        if not self.team.is_chief:
            return
        seconds = time.monotonic() - self._clock_zero
        self.folder.save_record(
            self.job.stage, dataclasses.replace(self._record, result=result, seconds=seconds)
        )
