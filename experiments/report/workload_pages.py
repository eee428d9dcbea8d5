"""Gathers what the report shows of runs of a user's own Estimator: scores, curves and settings."""

import math
from typing import Any, Dict, List, Optional, Sequence, Tuple

from naive_student.base import serialization
from naive_student.experiments.report import charts, run_data
from naive_student.experiments.store.results import MeanAndDeviation, RoundResult
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.store.workload_record import WorkloadRecord

_MAX_CHARTS = 8  # Of training, and again of validation, for each round.


class Run:
    """A run with at least one finished round.

    Attributes:
      best: The result of the round that validation has chosen.
      objective: What has chosen it.
    """

    def __init__(self, folder: RunDir) -> None:
        self.folder = folder
        self.name = folder.path.resolve().name
        self.results = run_data.finished_results(folder)
        self.record = serialization.read(folder.workload, WorkloadRecord)
        self.config = folder.config.read_text(encoding="utf-8")
        self.bindings = run_data.bindings_in(self.config)
        self.best = self.results.round(self.results.exported_round)
        self.objective = self.record.rounds[self.best.name].objective

    def score(self, result: RoundResult, split: str) -> str:
        """Returns a round's value of the objective, as text."""
        return self.objective.formatted(result.score(split, self.objective.metric))


def of_run(folder: RunDir) -> Dict[str, Any]:
    """Returns the values for workload_run.html."""
    run = Run(folder)
    rounds = run.results.rounds
    names = {
        (split, name): None
        for result in rounds
        for split, metrics in result.metrics.items()
        for name, value in metrics.items()
        if not isinstance(value, list)
    }
    return {
        "run": run,
        "controls": run.results.comparisons_with_controls(run.objective),
        "metrics": sorted(names, key=lambda name: (name[0] != "val", name[1])),
        "curves": [_curves(run, result, tone) for tone, result in enumerate(rounds)],
    }


def of_comparison(folders: Sequence[RunDir]) -> Dict[str, Any]:
    """Returns the values for workload_runs.html. Runs that differ in seed or fold form a group."""
    runs = [Run(folder) for folder in folders]
    if len({run.name for run in runs}) < len(runs):
        for run in runs:
            run.name = str(run.folder.path)
    objective = runs[0].objective
    by_bindings: Dict[Any, List[Run]] = {}
    for run in runs:
        shared = (item for item in run.bindings.items() if item[0] not in run_data.REPEATED_OVER)
        by_bindings.setdefault(frozenset(shared), []).append(run)

    def scores(group: Sequence[Run], split: str) -> MeanAndDeviation:
        return MeanAndDeviation.of([run.best.score(split, objective.metric) for run in group])

    groups = [(one, scores(one, "val"), scores(one, "test")) for one in by_bindings.values()]
    groups.sort(key=lambda group: -objective.score({objective.metric: group[1].mean}))
    keys = dict.fromkeys(key for run in runs for key in run.bindings)
    return {
        "runs": runs,
        "objective": objective,
        "groups": groups,
        "differing": [key for key in keys if len({run.bindings.get(key) for run in runs}) > 1],
        "comparable": all(run.objective == objective for run in runs),
    }


def _curves(
    run: Run, result: RoundResult, tone: int
) -> Tuple[str, Sequence[Any], List[Optional[charts.Chart]]]:
    """Returns a round's name, rollbacks and charts. The loss and the objective come first."""
    round_ = run_data.Round(run.folder.round(result.name), result, None)
    history = round_.history()
    on_val: Dict[str, Any] = {run.objective.metric: []}
    for step, metrics in sorted(history.evaluations.items()):
        for name, value in metrics.items():
            if isinstance(value, float):
                on_val.setdefault(name, []).append((step, value))
    in_training: Dict[str, Any] = {"loss": [], **round_.scalars()}
    marks = [rollback.step for rollback in history.rollbacks]
    plots = [
        charts.plot(
            [charts.Series("", [point for point in points if math.isfinite(point[1])], tone)],
            "step",
            f"{prefix} {name}",
            marks,
        )
        for prefix, curves in (("training", in_training), ("val", on_val))
        for name, points in list(curves.items())[:_MAX_CHARTS]
    ]
    return result.name, history.rollbacks, plots
