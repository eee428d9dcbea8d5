"""Chooses the best round on validation, skips students that no longer help, and lists results."""

from typing import Dict, List, Optional

from naive_student.experiments.planning import rounds
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store import fingerprints, stage_records
from naive_student.experiments.store.results import Results, RoundResult
from naive_student.experiments.store.run_dir import RoundDir


class ModelSelection:
    """Follows the rounds as they finish.

    Attributes:
      best: The last round that was promoted.
    """

    def __init__(self, experiment: rounds.Experiment) -> None:
        self.best: Optional[RoundResult] = None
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
        metrics = {**scoring.metrics, "val": {**training.result.metrics, **scoring.metrics["val"]}}
        score = plan.objective.score(metrics["val"])
        is_better = not self.best or score > plan.objective.score(self.best.metrics["val"])
        result = RoundResult(
            name=plan.name,
            teacher=training.fingerprint.get(fingerprints.TEACHER),
            warm_start_from=training.warm_start_from,
            steps=training.result.steps,
            worker_steps=training.result.worker_steps,
            best_step=training.result.best_step,
            stopped_early=training.result.steps < plan.steps,
            rollbacks=training.result.rollbacks,
            batch_size_changes=training.batch_size_changes,
            seconds=round(sum(record.seconds for record in records if record), 1),
            ms_per_image=scoring.ms_per_image,
            promoted=not plan.control_of and (is_better or self._experiment.always_promote),
            control_of=plan.control_of,
            metrics=metrics,
        )
        self._finished.append(result)
        if result.promoted:
            self.best = result
        if plan.round.teacher:
            self._students_without_gain = 0 if is_better else self._students_without_gain + 1
        return result

    def results(self) -> Results:
        """Returns the contents of results.json. At least one round must have finished."""
        assert self.best is not None
        return Results(self.best.name, list(self._finished), list(self._skip_reasons))
