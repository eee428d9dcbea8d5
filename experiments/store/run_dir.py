"""A run directory: where things lie, the lock, and each stage's record."""

import contextlib
import dataclasses
import fcntl
import os
import time
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Sequence

from naive_student import errors, files
from naive_student.estimators.training import checkpoints
from naive_student.experiments.planning import gin_parser

FORMAT_VERSION = 1
_LOCK = ".lock"
# The stages of a killed run end a moment after it, and a watcher may be probing the lock.
_LOCK_WAIT_SECONDS = 3.0


@dataclasses.dataclass
class StageRecord:
    """What a stage was asked to do. It is the done marker once it has a result.

    Attributes:
      fingerprint: Its settings, and digests of its inputs' contents.
      result: What it made.
      seconds: The time spent on it, over all attempts.
      notes: Facts that are outside the fingerprint, such as changes of batch size.
    """

    fingerprint: Dict[str, Any]
    result: Optional[Dict[str, Any]] = None
    seconds: float = 0.0
    notes: Dict[str, Any] = dataclasses.field(default_factory=dict)


class RoundDir:
    """One round's folder, which is also its Estimator's model_dir."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.weights = path / "best.ckpt"
        self.saved_model = path / "saved_model"
        self.pseudo_labels = path / "pseudo_labels"
        self.pseudo_instances = path / "pseudo_instances"
        self.pseudo_scores = path / "pseudo_scores"
        self.pseudo_index = path / "pseudo_labels.json"
        self.details = path / "details"
        self.log = path / "log.txt"

    def record_path(self, stage: str) -> Path:
        return self.path / f"{stage}.json"

    def record(self, stage: str) -> Optional[StageRecord]:
        if not self.record_path(stage).exists():
            return None
        stored = files.read_stored(self.record_path(stage), FORMAT_VERSION)
        return StageRecord(
            stored["fingerprint"], stored["result"], stored["seconds"], stored["notes"]
        )

    def save_record(self, stage: str, record: StageRecord) -> None:
        files.write_json(
            self.record_path(stage), {"format_version": FORMAT_VERSION, **vars(record)}
        )

    def result(self, stage: str) -> Optional[Dict[str, Any]]:
        record = self.record(stage)
        return record.result if record else None

    def has_trained(self) -> bool:
        """Whether it holds training that a change of settings would be mixed into."""
        record = self.record("train")
        return record is not None and (
            record.result is not None or any(checkpoints.saved_steps(self.path))
        )


class RunDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.marker = path / "run.json"
        self.config = path / "config.gin"
        self.data = path / "data.json"
        self.results = path / "results.json"
        self.export = path / "export"
        self.report = path / "report.html"
        self.profile = path / "profile"
        self.cluster = path / "cluster"
        self.cache = path / "cache"

    def round(self, name: str) -> RoundDir:
        return RoundDir(self.path / "rounds" / name)

    def round_names(self) -> List[str]:
        return sorted(path.name for path in (self.path / "rounds").glob("*") if path.is_dir())

    def import_paths(self) -> List[str]:
        return files.read_stored(self.marker, FORMAT_VERSION)["import_paths"]

    def edition(self) -> int:
        """Returns that of the shipped recipes when the run began."""
        if not os.path.exists(self.marker):
            return gin_parser.EDITION
        return files.read_stored(self.marker, FORMAT_VERSION).get("edition", 1)

    def train_command(self) -> List[str]:
        """Returns the words of a command that carries the run on, from within its folder."""
        # A run that has not recorded its data flags needs the user to fill them in.
        flags = files.read_stored(self.marker, FORMAT_VERSION).get(
            "data_flags", ["--data_dir=DATA"]
        )
        return ["naive-student", "train", *flags, "--run_dir=.", f"--gin_file={self.config.name}"]

    def finished_round(self, name: Optional[str], what: str) -> RoundDir:
        """Returns a round that has an export, or the chosen one if `name` is None."""
        finished = [other for other in self.round_names() if self.round(other).result("score")]
        if name is None and self.results.exists():
            name = files.read_stored(self.results, FORMAT_VERSION)["exported_round"]
        if name is None or not finished:
            raise errors.InputError(
                f"{what}: {self.path} has no finished round yet. Run its `train` command again."
            )
        if name not in finished:
            raise errors.InputError(
                f"{self.path} has no finished round '{name}'. {errors.suggest(name, finished)}"
            )
        return self.round(name)

    def check_usable(self, inputs: Sequence[Path]) -> None:
        """Refuses a place that holds something else, or that lies inside the data."""
        checkpoints.check_path(self.path, "--run_dir")
        files.check_outside(self.path, inputs, "--run_dir")
        if self.marker.exists():
            self.import_paths()
            return
        files.check_writable_folder(self.path, "--run_dir")
        names = sorted(os.listdir(self.path)) if self.path.exists() else []
        ours = [_LOCK, "lost+found", self.profile.name]
        if self.cluster.name in names or _LOCK in names:  # A cluster is starting, or has tried to.
            ours += [self.cluster.name, self.cache.name]
        foreign = [name for name in names if name not in ours and not name.endswith(files.PARTIAL)]
        if foreign and not self.marker.exists():
            raise errors.InputError(
                f"--run_dir: {self.path} is not a run, and holds other things "
                f"({errors.short_list(foreign)}). Choose a new or an empty folder."
            )

    def is_locked(self) -> bool:
        try:
            with open(self.path / _LOCK, "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    @contextlib.contextmanager
    def locked(self) -> Iterator[int]:
        """Yields the lock's descriptor. It holds until every process that has a copy has ended."""
        self.path.mkdir(parents=True, exist_ok=True)
        with open(self.path / _LOCK, "ab") as lock:
            deadline = time.monotonic() + _LOCK_WAIT_SECONDS
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise errors.InputError(
                            f"{self.path} is in use by another `train`. Wait for it, stop it, or "
                            "choose another --run_dir."
                        ) from None
                    time.sleep(0.05)
            yield lock.fileno()

    def mark(self, import_paths: Sequence[str], data_flags: Sequence[str]) -> None:
        files.write_json(
            self.marker,
            {
                "format_version": FORMAT_VERSION,
                "import_paths": list(import_paths),
                "data_flags": list(data_flags),
                "edition": self.edition(),
            },
        )
        files.remove_partial_files(self.path)
        files.remove_partial_files(self.export)
