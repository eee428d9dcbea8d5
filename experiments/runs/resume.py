"""Decides how a run resumes: keeps what still fits, and refuses changed settings or data."""

import dataclasses
import itertools
import re
import shutil
from pathlib import Path
from typing import Dict, List, Optional, Sequence, Tuple

from naive_student.base import errors, files
from naive_student.estimators.custom import first_weights
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import Console, shell_command
from naive_student.experiments.planning import planner, rounds
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.rounds import stages
from naive_student.experiments.rounds.base import DataChanges, Workload
from naive_student.experiments.rounds.initial_weights import InitialWeights
from naive_student.experiments.runs.links import Links
from naive_student.experiments.runs.model_selection import ModelSelection
from naive_student.experiments.store import fingerprints, stage_records
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.experiments.store.stage_records import Fingerprint, TrainRecord

_WEIGHT_KEYS = fingerprints.TEACHER_WEIGHTS, fingerprints.INITIAL_WEIGHTS
_FROM_ANCESTRY = {fingerprints.STEPS, "evaluation.every"}  # A control's are worked out.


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
        earlier=None if previous.result else previous.earlier,
    )


def reopen(folder: RoundDir) -> None:
    """Makes a finished round one that has stopped at its last checkpoint."""
    record = folder.read_record(TrainRecord)
    if record and record.result:
        last = checkpoints.prefix_at_step(folder.path, record.result.steps)
        checkpoints.copy(folder.last_checkpoint, last)
        checkpoints.copy(folder.weights, folder.frozen_weights)  # Any frozen backbone is in them.
        folder.write_record(dataclasses.replace(record, result=None, earlier=record.result))


def move_to_kept(run: RunDir, names: Sequence[str], console: Console) -> None:
    """Moves rounds, which are given in their order, to kept/<number>/ with the run's records."""
    names = [name for name in names if run.round(name).path.exists()]
    if not names:
        return
    numbered = (run.kept / str(number) for number in itertools.count(1))
    kept = next(path for path in numbered if not path.exists())
    kept.mkdir(parents=True)
    for path in filter(Path.exists, (run.config, run.results, run.report)):
        shutil.copyfile(path, kept / path.name)
    for name in reversed(names):  # So that a kill leaves no round without its sources.
        run.round(name).path.rename(kept / name)
    files.remove(run.results)
    console.say(f"Moved to {kept}, to be trained again: {', '.join(names)}.")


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
    if count and weights and weights.path is None:
        raise errors.InputError(
            f"The fold models of round {plan.name} start from {weights.source}, which has gone. "
            "Bring it back."
        )
    return dataclasses.replace(record, fingerprint=fingerprint, result=None)


@dataclasses.dataclass
class Revision:
    """What a command changes in the rounds that a run has begun.

    Attributes:
      redone: The rounds to train again from their start, in order.
      longer: The rounds to take further.
      warnings: About those that stay.
    """

    redone: List[str] = dataclasses.field(default_factory=list)
    longer: List[str] = dataclasses.field(default_factory=list)
    warnings: List[str] = dataclasses.field(default_factory=list)


def with_dependents(run: RunDir, plans: Sequence[Plan], names: Sequence[str]) -> List[str]:
    """Returns the rounds that --rerun names, and all that learn from those, in order."""
    for name in names:
        errors.check_choice("--rerun", name, [plan.name for plan in plans])
    found: List[str] = []
    for plan in plans:
        sources = {*_sources(plan, plans), *_recorded_sources(run.round(plan.name))}
        if plan.name in names or sources.intersection(found):
            found.append(plan.name)
    return found


def _sources(plan: Plan, plans: Sequence[Plan]) -> List[str]:
    """Lists the rounds that one learns from. Any earlier one may become the best."""
    earlier = [other.name for other in plans[: plans.index(plan)] if not other.control_of]
    return [name for name in earlier if {name, rounds.BEST}.intersection(plan.round.sources)]


def _recorded_sources(folder: RoundDir) -> List[Optional[str]]:
    record = folder.started_training()
    return [*folder.teacher_digests(), record.warm_start_from] if record else []


@dataclasses.dataclass
class ResumeCheck:
    """Compares what a run was started with to what it is given now.

    `command` has the words of the `train` command, without its --run_dir.
    """

    run: RunDir
    plans: Sequence[Plan]
    workload: Workload
    links: Links
    command: Sequence[str]

    def check_run(self, rerun: Sequence[str]) -> Revision:
        """Raises InputError for all that would stop a later round. `rerun` are to be redone."""
        self._check_rounds_are_listed()
        revision, selection = Revision(list(rerun)), ModelSelection(rounds.Experiment())
        changing: List[str] = []  # The rounds whose weights are yet to be made.
        stale: Dict[str, str] = {}  # The trained rounds that have learnt from one, which it names.
        knows_best = True
        for plan in self.plans:
            folder = self.run.round(plan.name)
            record = folder.started_training()
            sources = [name for name in _sources(plan, self.plans) if name in changing]
            if plan.name in rerun or record is None:
                changing += [plan.name] if record or not selection.skip_reason(plan) else []
                continue
            if sources:
                if plan.name not in with_dependents(self.run, self.plans, list(stale)):
                    stale[plan.name] = sources[0]
                changing.append(plan.name)
                continue
            new, unknown = self._fingerprint(plan, selection, knows_best)
            changed = self._changed_keys(plan, record, new, unknown)
            if plan.control_of and changed and self._revises_control(plan, changed, changing):
                revision.redone.append(plan.name)
            elif plan.control_of and changed and _FROM_ANCESTRY.issuperset(changed):
                revision.warnings.append(
                    f"{plan.name} has had {record.fingerprint[fingerprints.STEPS]} steps, and "
                    f"{plan.steps} led to its student. For a fair one, add --rerun={plan.name}."
                )
            elif changed == [fingerprints.STEPS] and plan.steps > record.fingerprint[changed[0]]:
                self._check_can_go_on(folder, record)
                revision.longer.append(plan.name)
            elif changed:
                raise self._refusal(plan, record.fingerprint, new, changed)
            if not folder.has_intact_weights() or plan.name in revision.longer:
                changing.append(plan.name)
            elif folder.score_result():
                selection.add(plan, folder)
            else:
                knows_best = False
        if stale:
            name, source = next(iter(stale.items()))
            fate = "is made longer" if source in revision.longer else "is missing or unfinished"
            raise errors.InputError(
                f"Round {name} of {self.run.path} depends on {source}, which {fate}. Add "
                f"{' '.join(f'--rerun={name}' for name in stale)} to train it again, with all that "
                f"depends on it. The old rounds then move to {self.run.kept}."
            )
        return revision

    def check_links(self, plan: Plan, fingerprint: Fingerprint) -> None:
        """Raises InputError if a round has begun with another model than 'best' now stands for."""
        record = self.run.round(plan.name).started_training()
        keys = fingerprints.TEACHER, *_WEIGHT_KEYS
        changed = [k for k in keys if record and record.fingerprint.get(k) != fingerprint[k]]
        if record and changed:
            raise self._refusal(plan, record.fingerprint, fingerprint, changed)

    def _check_rounds_are_listed(self) -> None:
        names = [plan.name for plan in self.plans]
        # A control can be left out, as nothing builds on it.
        allowed = [*names, *(name + planner.CONTROL_SUFFIX for name in names)]
        for name in self.run.round_names():
            if name not in allowed and self.run.round(name).started_training():
                raise errors.InputError(
                    f"{self.run.path} has the round {name}, which experiment.rounds lacks. List "
                    f"it again, as --gin_file={self.run.config} does, or choose a new --run_dir."
                )

    def _fingerprint(
        self, plan: Plan, selection: ModelSelection, knows_best: bool
    ) -> Tuple[Fingerprint, List[str]]:
        """Returns that of a round's training, and the keys whose values are not known yet."""
        new = self.workload.fingerprint(stage_records.TRAIN, plan)
        unknown = list(self.workload.unknown_keys())
        if rounds.BEST in plan.round.sources and not knows_best:
            return new, [*unknown, fingerprints.TEACHER, *_WEIGHT_KEYS]
        weights = self.links.initial_weights(plan, selection)
        if weights and not weights.digest:  # A dry run downloads nothing.
            unknown.append(fingerprints.INITIAL_WEIGHTS)
        return {**new, **self.links.of_training(plan, selection)}, unknown

    def _changed_keys(
        self, plan: Plan, record: TrainRecord, new: Fingerprint, unknown: Sequence[str]
    ) -> List[str]:
        ignored = unknown if record.result else [*unknown, fingerprints.BATCH_SIZE]
        changed = fingerprints.changed_keys(record.fingerprint, new, plan)
        return [key for key in changed if key not in ignored]

    def _revises_control(self, plan: Plan, changed: Sequence[str], changing: Sequence[str]) -> bool:
        """A control follows its student unasked, as nothing builds on it."""
        is_finished = self.run.round(plan.name).train_result() is not None
        return plan.control_of in changing or (
            not is_finished and _FROM_ANCESTRY.issuperset(changed)
        )

    def _check_can_go_on(self, folder: RoundDir, record: TrainRecord) -> None:
        try:
            if record.result:
                checkpoints.read(folder.last_checkpoint)
        except checkpoints.DamagedCheckpoint as error:
            raise errors.InputError(
                f"Round {folder.name} cannot be made longer, as it has no sound checkpoint in "
                f"{folder.last_checkpoint.parent}. Add --rerun={folder.name} to train it again."
            ) from error

    def _refusal(
        self, plan: Plan, old: Fingerprint, new: Fingerprint, changed: Sequence[str]
    ) -> errors.InputError:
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
            f"--run_dir, or add --rerun={plan.name} to train it again with all that depends on it."
        )
        if set(changed).intersection(data_changes.retraining_keys):
            lines += self._new_run_advice(data_changes)
        return errors.InputError("\n".join(lines))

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
