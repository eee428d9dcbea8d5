"""Chooses the best round on validation, skips students that no longer help, and lists results."""

from typing import Dict, List, Optional

from naive_student.estimators.metrics import metric_values
from naive_student.experiments.console import counted
from naive_student.experiments.planning import rounds
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store import eval_artifacts, fingerprints, results, stage_records
from naive_student.experiments.store.results import Results, RoundResult, ScoredBy
from naive_student.experiments.store.run_dir import RoundDir


class ModelSelection:
    """Follows the rounds as they finish.

    Attributes:
      best: The last round that was promoted.
    """

    def __init__(self, experiment: rounds.Experiment) -> None:
        self.best: Optional[RoundResult] = None
        self._val_of_best: Optional[eval_artifacts.SplitSummary] = None
        self._experiment = experiment
        self._finished: List[RoundResult] = []
        self._skip_reasons: Dict[str, str] = {}
        self._students_without_gain = 0

    def resolve(self, name: str) -> str:
        """Returns the round that a teacher's or a warm start's name stands for by now."""
        return self.best.name if self.best and name == rounds.BEST else name

    def skip_reason(self, plan: Plan) -> Optional[str]:
        """Returns why a round should not run, if so, and remembers that."""
        patience = self._experiment.patience
        for needed in (*plan.round.teachers, plan.round.warm_start_from, plan.control_of):
            if needed in self._skip_reasons:
                self._skip_reasons[plan.name] = f"it needs {needed}"
        if plan.round.teacher and patience and self._students_without_gain >= patience:
            self._skip_reasons[plan.name] = (
                f"the students have stopped improving (experiment.patience = {patience})"
            )
        return self._skip_reasons.get(plan.name)

    def add(self, plan: Plan, folder: RoundDir) -> RoundResult:
        """Takes in a finished round, and promotes it if it beats the best."""
        training, scoring = folder.read_record(stage_records.TrainRecord), folder.score_result()
        assert training and training.result and scoring
        records = [
            folder.read_record(record_type) for record_type in stage_records.BY_STAGE.values()
        ]
        during_training = {} if plan.fold_models else training.result.metrics
        metrics = {**scoring.metrics, "val": {**during_training, **scoring.metrics["val"]}}
        artifacts = eval_artifacts.read(folder.eval_artifacts)
        val = artifacts.val if artifacts else None
        scored_by = ScoredBy(images=val.images if val else None)
        score = plan.objective.score(metrics["val"])
        is_better = not self.best or score > plan.objective.score(self.best.metrics["val"])
        decided_by = results.BY_SCORE
        if plan.fold_models:
            scored_by = ScoredBy(
                results.CROSS_VALIDATION, scored_by.images, len(folder.fold_model_digests())
            )
            if self.best and not self._is_clearly_different(val):
                is_better, decided_by = plan.round.preferred, results.BY_RECIPE
        if self.best and not metric_values.can_rank(metrics["val"], plan.objective.metric):
            is_better, decided_by = plan.round.preferred, results.BY_RECIPE
        result = RoundResult(
            name=plan.name,
            teacher=training.fingerprint.get(fingerprints.TEACHER),
            warm_start_from=training.warm_start_from,
            steps=training.result.steps,
            worker_steps=training.result.worker_steps,
            best_step=training.result.best_step,
            stopped_early=training.result.steps < training.fingerprint[fingerprints.STEPS],
            rollbacks=training.result.rollbacks,
            batch_size_changes=training.batch_size_changes,
            seconds=round(sum(record.seconds for record in records if record), 1),
            ms_per_image=scoring.ms_per_image,
            promoted=not plan.control_of and (is_better or self._experiment.always_promote),
            control_of=plan.control_of,
            metrics=metrics,
            cpu_seconds=round(sum(record.cpu_seconds for record in records if record), 1) or None,
            scored_by=scored_by,
            decided_by=decided_by,
            pseudo_labels=results.PseudoLabelCounts.of(folder.label_result()),
        )
        self._finished.append(result)
        if result.promoted:
            self.best, self._val_of_best = result, val
        if plan.round.teacher:
            self._students_without_gain = 0 if is_better else self._students_without_gain + 1
        return result

    def _is_clearly_different(self, val: Optional[eval_artifacts.SplitSummary]) -> bool:
        interval = val.gain_interval(self._val_of_best) if val and self._val_of_best else None
        return interval is not None and not interval[0] <= 0 <= interval[1]

    def skipped_rounds(self) -> List[str]:
        """Lists those for which `skip_reason` has given one."""
        return list(self._skip_reasons)

    def results(self) -> Results:
        """Returns the contents of results.json. At least one round must have finished."""
        assert self.best is not None
        return Results(self.best.name, list(self._finished), self.skipped_rounds())


def describe(result: RoundResult, plan: Plan, previous_best: Optional[RoundResult]) -> List[str]:
    """Returns the lines to show for a round that has just finished."""
    lines, scored_by = [], result.scored_by
    if scored_by.twins:
        score = plan.objective.formatted(result.score("val", plan.metric))
        lines.append(
            f"val {plan.metric} {score}{metric_values.weakest(result.metrics['val'])}, from "
            f"{counted(scored_by.twins, 'fold model')} on {counted(scored_by.images or 0, 'image')}"
        )
    if previous_best is None or plan.control_of:
        return lines
    if result.decided_by == results.BY_RECIPE:
        winner = result if result.promoted else previous_best
        verdict = (
            f"the evidence is too thin to choose between it and {previous_best.name}, so the "
            f"recipe's order chooses {winner.name}"
        )
    else:
        verdict = "promoted" if result.promoted else f"not better than {previous_best.name}"
    return [*lines, verdict]
