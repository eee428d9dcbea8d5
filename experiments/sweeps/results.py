"""A sweep's scores, as mean and spread over each trial's seeds and folds."""

import statistics
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

from naive_student import csv_tables, files
from naive_student.estimators.metrics import metric_values
from naive_student.experiments.console import Console, percent
from naive_student.experiments.store import run_dir
from naive_student.experiments.sweeps.study import Trial
from naive_student.output_folders import OutputFolder


class Spread(NamedTuple):
    """A mean, and the sample standard deviation."""

    mean: Optional[float]
    deviation: Optional[float]

    @classmethod
    def of(cls, values: Sequence[Optional[float]]) -> "Spread":
        known = [value for value in values if value is not None]
        mean = statistics.mean(known) if known else None
        return cls(mean, statistics.stdev(known) if len(known) > 1 else None)

    def shown(self, metric: str) -> str:
        write = (lambda value: f"{value:.4f}") if metric == "loss" else percent
        return " ± ".join(write(value) for value in self if value is not None) or "-"


def read(run: Path) -> Dict[str, Any]:
    return files.read_stored(run_dir.RunDir(run).results, run_dir.FORMAT_VERSION)


def merit(runs: Sequence[Path], metric: str) -> float:
    """Returns the mean validation score of the runs' chosen models."""
    return statistics.mean(
        metric_values.selection_score(row["metrics"]["val"], metric)
        for found in map(read, runs)
        for row in found["rounds"]
        if row["name"] == found["exported_round"]
    )


def publish(
    outputs: OutputFolder,
    trials: Sequence[Trial],
    endings: Sequence[str],
    metric: str,
    console: Console,
) -> None:
    """Prints the table, best trial first, and writes it as results.csv."""
    keys, shown = list(trials[0].point), []
    stored: List[List[Any]] = []
    for trial in sorted(trials, key=lambda t: (t.value is None, -(t.value or 0))):
        point = [trial.point[key] for key in keys]
        if trial.failure:
            shown.append([trial.name, *point, "failed", 0, "-", "-"])
            stored.append([trial.name, *point, None, 0, *[None] * 4, trial.failure])
            continue
        by_round: Dict[str, List[Any]] = {}
        for ending in endings:
            for row in read(outputs.path / (trial.name + ending))["rounds"]:
                by_round.setdefault(row["name"], []).append(row["metrics"])
        for name, scores in by_round.items():
            val, test = (
                Spread.of(
                    [metric_values.flatten(found.get(split, {})).get(metric) for found in scores]
                )
                for split in ("val", "test")
            )
            head = [trial.name, *point, name, len(scores)]
            shown.append([*head, val.shown(metric), test.shown(metric)])
            stored.append([*head, *val, *test, None])
    header = ["trial", *keys, "round", "runs"]
    console.table([*header, f"val {metric}", f"test {metric}"], shown, len(header) - 1)
    figures = [f"{split}_{metric}_{kind}" for split in ("val", "test") for kind in ("mean", "std")]
    table = csv_tables.as_csv([*header, *figures, "failure"], stored)
    outputs.write_text(outputs.path / "results.csv", table)
