"""Sums up a sweep's scores, as mean and standard deviation over each trial's seeds and folds."""

import statistics
from pathlib import Path
from typing import Dict, List, Sequence

from naive_student.base import output_folders
from naive_student.base.output_folders import OutputFolder
from naive_student.estimators.metrics.metric_values import Objective, can_rank
from naive_student.experiments.console import Console
from naive_student.experiments.store.results import MeanAndDeviation, RoundResult
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.sweeps.study import Trial

_SPLITS = "val", "test"


def mean_score(runs: Sequence[Path], objective: Objective) -> float:
    """Returns the mean validation score of the runs' exported models. Higher is better.

    A fold whose images let the metric tell nothing is left out, unless all are like that.
    """
    all_results = [RunDir(run).read_results() for run in runs]
    scored = [results.round(results.exported_round).metrics["val"] for results in all_results]
    telling = [metrics for metrics in scored if can_rank(metrics, objective.metric)]
    return statistics.mean(map(objective.score, telling or scored))


def publish(
    outputs: OutputFolder,
    trials: Sequence[Trial],
    run_suffixes: Sequence[str],
    objective: Objective,
    console: Console,
) -> None:
    """Prints the table, best trial first, and writes it as results.csv.

    Args:
      outputs: The sweep's folder.
      trials: All are over.
      run_suffixes: What follows a trial's name in the names of its runs.
      objective: The metric to show.
      console: Gets the table.
    """
    keys, metric = list(trials[0].point), objective.metric
    printed_rows: List[Sequence[object]] = []
    csv_rows: List[Sequence[object]] = []
    for trial in sorted(trials, key=lambda trial: (trial.value is None, -(trial.value or 0))):
        trial_cells = [trial.name, *(trial.point[key] for key in keys)]
        if trial.failure:
            printed_rows.append([*trial_cells, "failed", 0, "-", "-"])
            csv_rows.append([*trial_cells, None, 0, None, None, None, None, trial.failure])
            continue
        by_round: Dict[str, List[RoundResult]] = {}
        for suffix in run_suffixes:
            for result in RunDir(outputs.path / (trial.name + suffix)).read_results().rounds:
                by_round.setdefault(result.name, []).append(result)
        for name, results in by_round.items():
            val, test = (
                MeanAndDeviation.of([result.score(split, metric) for result in results])
                for split in _SPLITS
            )
            round_cells = [*trial_cells, name, len(results)]
            printed_rows.append([*round_cells, val.formatted(objective), test.formatted(objective)])
            csv_rows.append([*round_cells, *val, *test, None])
    header = ["trial", *keys, "round", "runs"]
    console.table([*header, f"val {metric}", f"test {metric}"], printed_rows, len(header) - 1)
    figures = [f"{split}_{metric}_{figure}" for split in _SPLITS for figure in ("mean", "std")]
    table = output_folders.as_csv([*header, *figures, "failure"], csv_rows)
    outputs.write_text(outputs.path / "results.csv", table)
