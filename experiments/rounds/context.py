"""What one call of a stage works with, and how it notes its time and its result."""

import dataclasses
import time
from pathlib import Path
from typing import Any, Optional, Sequence, Type

import gin

from naive_student.base import files
from naive_student.experiments.console import Reporter
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.rounds.peers import Rendezvous, Role
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.experiments.store.stage_records import StageRecord


@dataclasses.dataclass
class Context:
    """The arguments of `label`, `fit` or `score`, with the type of that stage's record."""

    record_type: Type[StageRecord]
    plan: Plan
    folder: RoundDir
    teachers: Sequence[RoundDir]
    reporter: Reporter
    role: Role
    warm_start: Optional[Path] = None

    def __post_init__(self) -> None:
        self.folder.path.mkdir(parents=True, exist_ok=True)
        self.rendezvous = Rendezvous(self.role, self.reporter)
        # A run writes one first, with what the stage depends on and the time of earlier attempts.
        self._record = record = self.folder.read_record(self.record_type) or self.record_type({})
        self._clock_zero = time.monotonic() - record.seconds
        self._cpu_zero = time.process_time() - record.cpu_seconds

    def progress(self, activity: str, done: int, total: int) -> None:
        """Reports how far one of the round's activities is."""
        self.reporter.progress(f"{self.plan.name}: {activity}", done, total)

    def save_record(self, result: Any = None) -> None:
        """Notes the time spent so far. With a result, this marks the stage as done."""
        if not self.role.is_chief:
            return
        if result is not None:
            operative_config = self.folder.path / f"operative_{self._record.STAGE}.gin"
            files.write_text(operative_config, gin.operative_config_str())
        seconds, cpu = time.monotonic() - self._clock_zero, time.process_time() - self._cpu_zero
        self.folder.write_record(
            dataclasses.replace(self._record, result=result, seconds=seconds, cpu_seconds=cpu)
        )
