"""The job that a stage's process is given."""

import dataclasses
from pathlib import Path
from typing import Optional, Sequence

from naive_student.experiments.planning.config import Config
from naive_student.experiments.rounds.peers import Role
from naive_student.experiments.store.run_dir import RunDir


@dataclasses.dataclass(frozen=True)
class Job:
    """One stage of one round.

    Attributes:
      stage: A key of `stages.BY_NAME`.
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
