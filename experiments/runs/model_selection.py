"""Chooses the best round on validation, skips students that no longer help, and lists results."""

from typing import Dict, List, Optional, Tuple

from naive_student.estimators.metrics import metric_values
from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.experiments.console import counted
from naive_student.experiments.planning import rounds
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store import eval_artifacts, fingerprints, results, stage_records
from naive_student.experiments.store.eval_artifacts import SplitSummary
from naive_student.experiments.store.results import Results, RoundResult, ScoredBy
from naive_student.experiments.store.run_dir import RoundDir


class ModelSelection:
    """Follows the rounds as they finish.

    Attributes:
      best: The last round that was promoted.
    """

    def __init__(self, experiment: rounds.Experiment) -> None:
        self.best: Optional[RoundResult] = None
        self._val_of_best: Optional[SplitSummary] = None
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

    def add(self, plan: Plan, folder: RoundDir, is_scored: bool = True) -> RoundResult:
        """Takes in a round, and promotes it if it beats the best.

        One that only has its export, and is not yet `is_scored`, is promoted if it is the first.
        """
        training = folder.read_record(stage_records.TrainRecord)
        scoring = folder.score_result() if is_scored else stage_records.ScoreResult({}, None, "")
        assert training and training.result and scoring
        records = [
            folder.read_record(record_type) for record_type in stage_records.BY_STAGE.values()
        ]
        metrics = dict(scoring.metrics)
        if "val" in metrics and plan.evaluated_split == "val":
            metrics["val"] = {**training.result.metrics, **metrics["val"]}
        artifacts = eval_artifacts.read(folder.eval_artifacts) if is_scored else None
        val, test = (artifacts.val, artifacts.test) if artifacts else (None, None)
        scored_by = ScoredBy(images=val.images if val else None)
        if "val" not in metrics:
            scored_by = ScoredBy(results.NOT_SCORED if is_scored else results.PENDING)
        elif plan.evaluated_split != "val":
            count = len(folder.fold_model_digests())
            scored_by = ScoredBy(results.CROSS_VALIDATION, scored_by.images, count)
        is_better, decided_by = self._compare(plan, metrics.get("val"), val)
        may_be_promoted = not plan.control_of and (is_scored or not self.best)

        def interval(split: str, summary: Optional[SplitSummary]) -> Optional[List[float]]:
            score = metric_values.flatten(metrics.get(split, {})).get(plan.metric)
            by_fold_models = split == "val" and bool(scored_by.twins)
            bounds = summary.interval(plan.metric, score, by_fold_models) if summary else None
            return list(bounds) if bounds else None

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
            promoted=may_be_promoted and (is_better or self._experiment.always_promote),
            control_of=plan.control_of,
            metrics=metrics,
            cpu_seconds=round(sum(record.cpu_seconds for record in records if record), 1) or None,
            scored_by=scored_by,
            decided_by=decided_by,
            pseudo_labels=results.PseudoLabelCounts.of(folder.label_result()),
            val_interval=interval("val", val),
            test_interval=interval("test", test),
            agreement=scoring.agreement,
        )
        self._finished.append(result)
        if result.promoted:
            self.best, self._val_of_best = result, val
        if plan.round.teacher:
            self._students_without_gain = 0 if is_better else self._students_without_gain + 1
        return result

    def _compare(
        self, plan: Plan, metrics: Optional[Metrics], val: Optional[SplitSummary]
    ) -> Tuple[bool, str]:
        """Returns whether a round with these val scores beats the best, and what decides that."""
        if self.best is None:
            return True, results.BY_SCORE
        of_best = self.best.metrics.get("val")
        if (
            not (metrics and of_best)
            or not metric_values.can_rank(metrics, plan.metric)
            or (plan.evaluated_split != "val" and not self._is_clearly_different(val))
        ):
            return plan.round.preferred, results.BY_RECIPE
        return plan.objective.score(metrics) > plan.objective.score(of_best), results.BY_SCORE

    def _is_clearly_different(self, val: Optional[SplitSummary]) -> bool:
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
    if result.val_interval:
        likely = result.formatted_range("val", plan.objective)
        lines.append(f"on more images like those, its {plan.metric} is likely to be {likely}")
    if previous_best is None or plan.control_of:
        return lines
    if result.decided_by == results.BY_RECIPE:
        winner = result if result.promoted else previous_best
        cause = f"the evidence is too thin to choose between it and {previous_best.name}"
        cause = cause if "val" in result.metrics else "it has no val score"
        verdict = f"{cause}, so the recipe's order chooses {winner.name}"
    else:
        verdict = "promoted" if result.promoted else f"not better than {previous_best.name}"
    return [*lines, verdict]
