"""The paths in a run directory and in each round's folder, the run's marker, and its lock."""

import contextlib
import dataclasses
import fcntl
import os
import time
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Sequence, Type, TypeVar

from naive_student.base import errors, files, migrations, serialization
from naive_student.base.output_folders import KEPT
from naive_student.estimators.training import checkpoints
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.script_code import ScriptCode
from naive_student.experiments.store import fingerprints, stage_records
from naive_student.experiments.store.results import Results
from naive_student.experiments.store.workload_record import WorkloadRecord

_LOCK = ".lock"
_FOLD_MODELS = "twins"
SWEEP_MARKER = "sweep.json"
_WAIT = " Its `train` is still running, and says when each model is ready."
# The stages of a killed run end a moment after it, and a watcher may be probing the lock.
_LOCK_WAIT_SECONDS = 3.0

_Record = TypeVar("_Record", bound=stage_records.StageRecord)


@dataclasses.dataclass(frozen=True)
class RunMarker(serialization.StoredRecord):
    """run.json, which makes a folder a run.

    Attributes:
      import_paths: Folders in which the plug-ins of its config.gin may lie.
      data_flags: The flags that named its data. Where they are unknown, the user fills them in.
      shipped_texts: The shipped gin files as they were when it began, by name.
      code: Digests of its plug-ins, as they were when it last ran.
    """

    FORMAT = "run"
    FORMAT_VERSION = 2

    import_paths: Sequence[str]
    data_flags: Sequence[str] = ("--data_dir=DATA",)
    shipped_texts: Dict[str, str] = dataclasses.field(default_factory=dict)
    code: Dict[str, str] = dataclasses.field(default_factory=dict)


class RoundDir:
    """One round's folder, or one fold model's, which is also its Estimator's model_dir.

    Attributes:
      of_round: The round's own folder. Only for a fold model is that another one.
      name: The round's.
      last_checkpoint: A finished round's, with the optimizer's state, so that it can go on.
    """

    is_outside = False

    def __init__(self, path: Path, of_round: Optional["RoundDir"] = None) -> None:
        self.path = path
        self.of_round: RoundDir = of_round or self
        self.name = self.of_round.path.name
        self.weights = path / "best.ckpt"
        self.frozen_weights = path / "frozen.ckpt"
        self.last_checkpoint = path / "last" / "model.ckpt"
        self.saved_model = path / "saved_model"
        self.fold_models = path / _FOLD_MODELS
        self.pseudo_labels = path / "pseudo_labels"
        self.pseudo_instances = path / "pseudo_instances"
        self.pseudo_scores = path / "pseudo_scores"
        self.pseudo_index = path / "pseudo_labels.json"
        self.eval_artifacts = path / "details"
        self.log = path / "log.txt"
        self.watch = path / "watch"

    def fold_model(self, fold: int) -> "RoundDir":
        """Returns the folder of the model that trains without one fold."""
        return RoundDir(self.fold_models / str(fold), self)

    def teachers(self) -> List["RoundDir"]:
        """Returns the rounds, and the copies of outside teachers, that have taught this one."""
        run, folders = RunDir(self.path.parent.parent), []
        for name, digest in self.teacher_digests().items():
            outside = run.outside_teacher(digest)
            folders.append(outside if outside.path.exists() else run.round(name))
        return folders

    def warm_start_round(self) -> Optional["RoundDir"]:
        """Returns the round of the same run that this one has started from, if any."""
        record, run = self.read_record(stage_records.TrainRecord), RunDir(self.path.parent.parent)
        name = record.warm_start_from if record else None
        return run.round(name) if name and name in run.round_names() else None

    def teacher_digests(self) -> Dict[str, str]:
        """Returns those of its teachers by their names. There are none until it has started."""
        record = self.read_record(stage_records.TrainRecord)
        return fingerprints.teachers_in(record.fingerprint) if record else {}

    def record_path(self, stage: str) -> Path:
        """Returns the file of a stage's record."""
        return self.path / f"{stage}.json"

    def read_record(self, record_type: Type[_Record]) -> Optional[_Record]:
        """Returns a stage's record, or None if that stage has never started."""
        return serialization.read_if_exists(self.record_path(record_type.STAGE), record_type)

    def write_record(self, record: stage_records.StageRecord) -> None:
        """Replaces a stage's record."""
        serialization.write(self.record_path(record.STAGE), record)

    def label_result(self) -> Optional[stage_records.LabelResult]:
        """Returns None until a teacher has labelled all frames."""
        record = self.read_record(stage_records.LabelRecord)
        return record.result if record else None

    def train_result(self) -> Optional[stage_records.TrainResult]:
        """Returns None until the training is done."""
        record = self.read_record(stage_records.TrainRecord)
        return record.result if record else None

    def has_intact_weights(self) -> bool:
        """Whether the training is done, and its best weights are as it wrote them."""
        result = self.train_result()
        return result is not None and result.digest == checkpoints.digest(self.weights)

    def fold_model_digests(self) -> List[str]:
        """Returns those of their weights, by fold. There are none until all are trained."""
        record = self.read_record(stage_records.FoldModelsRecord)
        return record.result.digests if record and record.result else []

    def score_result(self) -> Optional[stage_records.ScoreResult]:
        """Returns None until the round is exported and scored."""
        record = self.read_record(stage_records.ScoreRecord)
        return record.result if record else None

    def export_digest(self) -> Optional[str]:
        """Returns that of its SavedModel, or None until that is written."""
        record = self.read_record(stage_records.ExportRecord)
        result = record.result if record else self.score_result()
        return result.digest if result else None

    def started_training(self) -> Optional[stage_records.TrainRecord]:
        """Returns the training's record if it has taken steps that new settings would mix with."""
        record = self.read_record(stage_records.TrainRecord)
        if record and (record.result or any(checkpoints.saved_steps(self.path))):
            return record
        return None


class OutsideTeacher(RoundDir):
    """A run's own copy of a teacher from elsewhere. It holds only a SavedModel."""

    is_outside = True

    def fold_model(self, fold: int) -> RoundDir:
        return self  # No fold holds an image that it has trained on.


class RunDir:
    """A run's folder, which need not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.marker = path / "run.json"
        self.config = path / "config.gin"
        self.data = path / "data.json"
        self.workload = path / "workload.json"
        self.data_files = path / "data_files.json"
        self.script = path / "script.json"
        self.results = path / "results.json"
        self.warnings = path / "warnings.json"
        self.export = path / "export"
        self.report = path / "report.html"
        self.profile = path / "profile"
        self.cluster = path / "cluster"
        self.cache = path / "cache"
        self.previous = path / "previous"
        self.provenance = path / "provenance.json"
        self.source = path / "source"
        self.kept = path / KEPT

    def round(self, name: str) -> RoundDir:
        """Returns a round's folder."""
        return RoundDir(self.path / "rounds" / name)

    def outside_teacher(self, digest: str) -> RoundDir:
        """Returns the folder for the copy of an export with this digest."""
        return OutsideTeacher(self.path / "teachers" / digest[:16])

    def teacher(self, name: str) -> RoundDir:
        """Returns the teacher whose folder has this name."""
        outside = self.outside_teacher(name)
        return outside if outside.path.exists() else self.round(name)

    def round_names(self) -> List[str]:
        """Lists the rounds that have a folder, by name."""
        return sorted(path.name for path in (self.path / "rounds").glob("[!.]*") if path.is_dir())

    def has_trained(self) -> bool:
        """Whether any round has taken steps."""
        return any(self.round(name).started_training() for name in self.round_names())

    def code_digests(self) -> Dict[str, str]:
        """Returns those of the user's code, as it was when the run last started."""
        workload = serialization.read_if_exists(self.workload, WorkloadRecord)
        return {**self.read_marker().code, **(workload.code if workload else {})}

    def read_marker(self) -> RunMarker:
        """Reads run.json."""
        return serialization.read(self.marker, RunMarker)

    def write_marker(self, config: Config, data_flags: Sequence[str]) -> None:
        """Makes the folder a run, and clears away what a killed one has left half written."""
        marker = RunMarker(config.import_paths, data_flags, config.shipped_texts, config.code)
        serialization.write(self.marker, marker)
        self.write_script(config.script)
        files.remove_partial_files(self.path)
        for folder in (self.export, self.path / "rounds", self.path / "teachers"):
            files.remove_partial_files(folder)

    def write_script(self, script: Optional[ScriptCode]) -> None:
        """Stores the functions of a calling script, so that the commands can run without it."""
        if script:
            serialization.write(self.script, script)
        else:
            files.remove(self.script)

    def read_script(self) -> Optional[ScriptCode]:
        """Returns what `write_script` has stored, without loading its code."""
        return serialization.read_if_exists(self.script, ScriptCode)

    def read_results(self) -> Results:
        """Reads results.json."""
        return serialization.read(self.results, Results)

    def stored_config(self) -> Optional[Config]:
        """Returns the configuration that the run has stored, or None for a new run."""
        if not os.path.exists(self.marker):
            return None
        text = self.config.read_text("utf-8", "replace") if self.config.exists() else ""
        return self.config_of(text, self.read_marker())

    def config_of(self, text: str, marker: Any) -> Config:
        """Joins stored gin text with a run's or a sweep's marker, and any stored script."""
        stored = Config(migrations.upgraded_gin(text), marker.import_paths, marker.shipped_texts)
        return dataclasses.replace(stored, script=self.read_script(), code=marker.code)

    def resume_command(self) -> List[str]:
        """Returns the words of a command that resumes the run, from within its folder."""
        flags = [*self.read_marker().data_flags, "--run_dir=.", f"--gin_file={self.config.name}"]
        return ["naive-student", "train", *flags]

    def finished_round(self, name: Optional[str], flag: str) -> RoundDir:
        """Returns the folder of a round that has an export.

        Args:
          name: The round's, or None for the one that the run exports.
          flag: What named this run, for messages.
        """
        finished = [known for known in self.round_names() if self.round(known).export_digest()]
        if name is None and self.results.exists():
            name = self.read_results().exported_round
        if name is None or not finished:
            raise self.no_round_yet(flag)
        if name not in finished:
            advice = _WAIT if self.is_locked() else ""
            raise errors.InputError(
                f"{self.path} has no finished round '{name}'.{advice} "
                f"{errors.suggest(name, finished)}"
            )
        return self.round(name)

    def no_round_yet(self, flag: str) -> errors.InputError:
        """Returns the error for a run without a model. `flag` is what named it."""
        advice = _WAIT if self.is_locked() else " Run its `train` command again."
        return errors.InputError(f"{flag}: {self.path} has no finished round yet.{advice}")

    def check_usable(self, data_paths: Sequence[Path]) -> None:
        """Refuses a place that holds something other than a run, or that lies inside the data."""
        checkpoints.check_path(self.path, "--run_dir")
        files.check_outside(self.path, data_paths, "--run_dir")
        if self.marker.exists():
            self.read_marker()
            return
        files.check_writable_folder(self.path, "--run_dir")
        names = sorted(os.listdir(self.path)) if self.path.exists() else []
        allowed = [_LOCK, "lost+found", self.profile.name]
        if self.cluster.name in names or _LOCK in names:  # A cluster is starting, or has tried to.
            allowed += [self.cluster.name, self.cache.name]
        foreign = [name for name in names if not (name in allowed or name.endswith(files.PARTIAL))]
        if foreign and not self.marker.exists():  # Another node may have started it meanwhile.
            raise errors.InputError(
                f"--run_dir: {self.path} is not a run, and holds other things "
                f"({errors.short_list(foreign)}). Choose a new or an empty folder."
            )

    def is_locked(self) -> bool:
        """Whether a `train` is working on this run."""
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
