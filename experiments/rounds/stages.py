"""The stages of a round, as functions: `label`, `fit`, `export`, `cross_validate` and `score`.

Each works here and now, goes on from whatever an earlier call has left in the round's folder, and
writes its result there last. `train` gives each call a fresh process. All take these arguments:

  workload: The model and the data.
  plan: The round's settings.
  folder: The round's.
  teachers: The folders of those that teach it, each of which has a SavedModel.
  reporter: Hears of progress, and may interrupt.
  role: This process's place among the workers. Only the chief has a result.
"""

from pathlib import Path
from typing import Any, Callable, Dict, Optional, Sequence

import gin

from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import Reporter
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.rounds.base import Workload
from naive_student.experiments.rounds.context import ALONE, Context, Relay, Role, Topic
from naive_student.experiments.rounds.fit import TRAINING, fit
from naive_student.experiments.store import stage_records
from naive_student.experiments.store.run_dir import RoundDir

_DONE: Topic[bool] = Topic("fold_models_done", bool)


def label(
    workload: Workload,
    plan: Plan,
    folder: RoundDir,
    teachers: Sequence[RoundDir],
    reporter: Reporter,
    role: Role = ALONE,
) -> None:
    """Has the teachers make the round's pseudo-labels."""
    context = Context(stage_records.LabelRecord, plan, folder, teachers, reporter, role)
    with gin.config_scope(plan.scope):
        context.save_record(workload.label(context))


def export(
    workload: Workload,
    plan: Plan,
    folder: RoundDir,
    teachers: Sequence[RoundDir],
    reporter: Reporter,
    role: Role = ALONE,
) -> None:
    """Writes the SavedModel of the weights that `fit` has kept, if the workload EXPORTS_FIRST."""
    context = Context(stage_records.ExportRecord, plan, folder, teachers, reporter, role)
    with gin.config_scope(plan.scope):
        context.save_record(workload.export_round(context))


def score(
    workload: Workload,
    plan: Plan,
    folder: RoundDir,
    teachers: Sequence[RoundDir],
    reporter: Reporter,
    role: Role = ALONE,
) -> None:
    """Scores the round's SavedModel."""
    context = Context(stage_records.ScoreRecord, plan, folder, teachers, reporter, role)
    with gin.config_scope(plan.scope):
        context.save_record(workload.score(context))


def cross_validate(
    workload: Workload,
    plan: Plan,
    folder: RoundDir,
    teachers: Sequence[RoundDir],
    reporter: Reporter,
    role: Role = ALONE,
    warm_start: Optional[Path] = None,
) -> None:
    """Labels and fits the round again without each fold of the labels, so that it can be scored.

    A fold model's teachers and warm start are their own rounds' models for the same fold. So
    nothing that it learns from has seen the labels that it is scored on. Workers take whole folds.
    """
    context = Context(stage_records.FoldModelsRecord, plan, folder, teachers, reporter, role)
    folds = range(fold_model_count(plan, folder, teachers, warm_start))
    source = _source_round(folder, warm_start)
    shard = role.shard(folds)
    for place, fold in enumerate(shard):
        own, of_fold = folder.fold_model(fold), workload.of_fold(fold)
        own_plan = plan.of_fold_model(fold)
        activity = f"{plan.name}: cross-validating, fold {fold + 1} of {len(folds)}"
        part = _PartOfWhole(reporter, activity, place * plan.steps, len(shard) * plan.steps)
        own_teachers = [teacher.fold_model(fold) for teacher in teachers]
        start = own.path / "start.ckpt"
        if not own.has_intact_weights():
            if teachers and not (own.label_result() and of_fold.labels_are_intact(own_plan, own)):
                label(of_fold, own_plan, own, own_teachers, part)
            if source:  # A fold model keeps no frozen backbone, as that is its round's.
                weights = checkpoints.read(source.weights)
                weights.update(checkpoints.read(source.fold_model(fold).weights))
                checkpoints.write(start, weights)
            first_weights = start if source else warm_start
            fit(of_fold, own_plan, own, own_teachers, part, ALONE, first_weights)
        checkpoints.prune(own.path, keep=())
        checkpoints.remove(start)
        of_fold.remove_labels(own)
        context.save_record()
    context.rendezvous.post(_DONE, True)
    if role.is_chief:
        context.rendezvous.gather(_DONE, role.peers)
        digests = [checkpoints.digest(folder.fold_model(fold).weights) for fold in folds]
        context.save_record(stage_records.FoldModelsResult(digests))


class _PartOfWhole(Relay):
    """Reports a fold model's steps among those of all folds, so that one time is left for all."""

    def __init__(self, whole: Reporter, activity: str, steps_before: int, all_steps: int) -> None:
        super().__init__(whole)
        self._activity, self._steps_before, self._all_steps = activity, steps_before, all_steps

    def progress(self, activity: str, done: int, total: int) -> None:
        steps = done if activity.endswith(TRAINING) else 0
        self._listener.progress(self._activity, self._steps_before + steps, self._all_steps)


def fold_model_count(
    plan: Plan, folder: RoundDir, teachers: Sequence[RoundDir], warm_start: Optional[Path]
) -> int:
    """Returns how many fold models a round has: no more than any round that it learns from."""
    own_teachers = [teacher for teacher in teachers if not teacher.is_outside]
    sources = filter(None, [*own_teachers, _source_round(folder, warm_start)])
    return min([plan.fold_models, *(len(source.fold_model_digests()) for source in sources)])


def _source_round(folder: RoundDir, warm_start: Optional[Path]) -> Optional[RoundDir]:
    """Returns the round of the same run whose weights these are, if they are one's."""
    is_own = warm_start and warm_start.absolute().parent.parent == folder.path.absolute().parent
    return RoundDir(warm_start.parent) if warm_start and is_own else None


_BY_NAME: Dict[str, Callable[..., None]] = {
    stage_records.LABEL: label,
    stage_records.TRAIN: fit,
    stage_records.EXPORT: export,
    stage_records.CROSS_VALIDATION: cross_validate,
    stage_records.SCORE: score,
}


def call(stage: str, *arguments: Any, warm_start: Optional[Path] = None) -> None:
    """Calls a stage by its name. Only those that train take a `warm_start`."""
    _BY_NAME[stage](*arguments, **({"warm_start": warm_start} if warm_start else {}))
