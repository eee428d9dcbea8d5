"""Decides how a round resumes: keeps what still fits, and refuses changed settings or data."""

import dataclasses
import itertools
import re
from pathlib import Path
from typing import List, Mapping, Optional, Sequence

from naive_student.base import errors, files
from naive_student.estimators.custom import first_weights
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import Console, shell_command
from naive_student.experiments.planning import planner
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.rounds import stages
from naive_student.experiments.rounds.base import DataChanges, Workload
from naive_student.experiments.rounds.initial_weights import InitialWeights
from naive_student.experiments.store import fingerprints, stage_records
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.experiments.store.stage_records import Fingerprint, TrainRecord

_WEIGHT_KEYS = fingerprints.TEACHER_WEIGHTS, fingerprints.INITIAL_WEIGHTS


def for_training(
    folder: RoundDir, fingerprint: Fingerprint, weights: Optional[InitialWeights], console: Console
) -> TrainRecord:
    """Returns the record for a round's training, with the time and the notes that it has."""
    record = TrainRecord(
        fingerprint,
        warm_start_from=weights.name if weights else None,
        weights_source=weights.source if weights else None,
    )
    previous = folder.read_record(TrainRecord)
    if previous is None or not folder.started_training():
        # What is there holds no training, and the code that made it may have been edited since.
        checkpoints.prune(folder.path, keep=())
        files.remove(folder.path / first_weights.KERAS_FOLDER)
        if previous is None or previous.fingerprint != fingerprint:
            files.remove(folder.path / "history.json")
        return record
    changes = list(previous.batch_size_changes)
    old, new = previous.fingerprint[fingerprints.BATCH_SIZE], fingerprint[fingerprints.BATCH_SIZE]
    if old != new:
        changes.append(
            stage_records.BatchSizeChange(checkpoints.saved_steps(folder.path)[-1], old, new)
        )
        console.say(
            f"{folder.path.name}: the batch size changes from {old} to {new}, on the record."
        )
    return dataclasses.replace(
        record,
        seconds=previous.seconds,
        cpu_seconds=previous.cpu_seconds,
        batch_size_changes=changes,
    )


def for_fold_models(
    folder: RoundDir, plan: Plan, inputs: Fingerprint, weights: Optional[InitialWeights]
) -> Optional[stage_records.FoldModelsRecord]:
    """Returns the record for a trained round's fold models, or None if all of them are trained.

    Args:
      folder: The round's.
      plan: The round's.
      inputs: What each fold model depends on. More can be added as long as this is unchanged.
      weights: Where its warm start comes from.
    """
    count = stages.fold_model_count(
        plan, folder, folder.teachers(), weights.path if weights else None
    )
    fingerprint = {**inputs, fingerprints.FOLD_MODEL_COUNT: count}
    record = folder.read_record(stage_records.FoldModelsRecord)
    if record is None or any(record.fingerprint.get(key) != inputs[key] for key in inputs):
        files.remove(folder.fold_models)
        record = stage_records.FoldModelsRecord(fingerprint)
    digests = [checkpoints.digest(folder.fold_model(fold).weights) for fold in range(count)]
    if folder.fold_model_digests() == digests:
        return None
    if weights and weights.path is None:
        raise errors.InputError(
            f"The fold models of round {plan.name} start from {weights.source}, which has gone. "
            "Bring it back."
        )
    return dataclasses.replace(record, fingerprint=fingerprint, result=None)


@dataclasses.dataclass
class ResumeCheck:
    """Compares what a run was started with to what it is given now.

    `command` has the words of the `train` command, without its --run_dir.
    """

    run: RunDir
    plans: Sequence[Plan]
    workload: Workload
    command: Sequence[str]

    def check_run(
        self, external_weights: Mapping[str, InitialWeights], ignored_keys: Sequence[str] = ()
    ) -> None:
        """Checks all that can be known before any stage runs.

        Args:
          external_weights: By round, the initial weights that come from outside the run.
          ignored_keys: Of the fingerprints, where their values are not known yet.
        """
        names = [plan.name for plan in self.plans]
        # A control can be left out, as nothing builds on it.
        allowed = [*names, *(name + planner.CONTROL_SUFFIX for name in names)]
        for name in self.run.round_names():
            if name not in allowed and self.run.round(name).started_training():
                raise errors.InputError(
                    f"{self.run.path} has the round {name}, which experiment.rounds lacks. List "
                    f"it again, as --gin_file={self.run.config} does, or choose a new --run_dir."
                )
        for plan in self.plans:
            fingerprint = self.workload.fingerprint(stage_records.TRAIN, plan)
            weights = external_weights.get(plan.name)
            if weights and weights.digest:
                fingerprint[fingerprints.INITIAL_WEIGHTS] = weights.digest
            unknown = [
                key for key in (fingerprints.TEACHER, *_WEIGHT_KEYS) if key not in fingerprint
            ]
            self.check_round(plan, fingerprint, [*ignored_keys, *unknown])

    def check_round(self, plan: Plan, new: Fingerprint, ignored_keys: Sequence[str] = ()) -> None:
        """Raises InputError if the round has taken steps under another fingerprint than `new`."""
        folder = self.run.round(plan.name)
        record = folder.started_training()
        if record is None:
            return
        if record.result is None:
            ignored_keys = [*ignored_keys, fingerprints.BATCH_SIZE]
        old = record.fingerprint
        changed = [
            key for key in fingerprints.changed_keys(old, new, plan) if key not in ignored_keys
        ]
        if not changed:
            return
        data_changes = self.workload.changes_since(self.run)
        descriptions = {
            **dict.fromkeys(_WEIGHT_KEYS, fingerprints.DIFFERS),
            **data_changes.descriptions,
        }
        lines = [f"Round {plan.name} of {self.run.path} was trained with other settings or data:"]
        for key in changed:
            change = descriptions.get(key, f"was {old.get(key)!r}, is now {new.get(key)!r}")
            lines.append(f"- {fingerprints.describe(key)}: {change}")
        if data_changes.upgrade_note:
            lines.append(data_changes.upgrade_note)
        lines.append(
            f"Go back to what it had ({self.run.config} holds the settings), choose a new "
            f"--run_dir, or delete {folder.path} and any later rounds to train them again."
        )
        if set(changed).intersection(data_changes.retraining_keys):
            lines += self._new_run_advice(data_changes)
        raise errors.InputError("\n".join(lines))

    def _new_run_advice(self, data_changes: DataChanges) -> List[str]:
        old_model = self._old_model() if data_changes.warm_starts else None
        path, first_round = self.run.path.resolve(), self.plans[0].name
        stem = re.sub(r"_\d+$", "", path.name) if self.run.previous.exists() else path.name
        siblings = (path.with_name(f"{stem}_{number}") for number in itertools.count(2))
        new_run_dir = next(sibling for sibling in siblings if not sibling.exists())
        words = [*self.command, f"--run_dir={new_run_dir}"]
        if self.run.results.exists():
            words.append(f"--previous_run={path}")
        if old_model:
            words.append(f"--gin_param={first_round}/Round.warm_start_from={str(old_model)!r}")
        if old_model and data_changes.variables_to_skip:
            words.append(
                f"--gin_param={first_round}/warm_start.skip={data_changes.variables_to_skip!r}"
            )
        return [
            "To use the new data, go on in a new run, and this one stays whole:",
            f"  {shell_command(words)}",
        ]

    def _old_model(self) -> Optional[Path]:
        """Returns the exported round, or else the last one, whose network is the first round's."""
        folders = [
            self.run.round(plan.name)
            for plan in self.plans
            if plan.round.network == self.plans[0].round.network and not plan.control_of
        ]
        paths = [folder.path for folder in folders if checkpoints.files_of(folder.weights)]
        if not paths or not self.run.results.exists():
            return None
        exported = self.run.finished_round(None, "--run_dir").path
        return (exported if exported in paths else paths[-1]).absolute()
