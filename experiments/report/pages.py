"""Renders the HTML report of one run."""

import math
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors
from naive_student.experiments.report import charts, templates, verdict
from naive_student.experiments.report.run_data import ImageRun, Round, Run, WorkloadRun
from naive_student.experiments.rounds import kinds
from naive_student.experiments.store import comparison, previous_run
from naive_student.experiments.store.run_dir import SWEEP_MARKER, RunDir

_MAX_CONFUSION_CLASSES = 30
_MAX_CHARTS = 8  # Of training, and again of validation, for each round of a Workload.


class _Confusion(NamedTuple):
    names: List[str]
    shares: List[List[float]]
    is_whole: bool


class _ScoresByLabels(NamedTuple):
    """Each round's score in each run of a series, or None where it would not compare."""

    turns: List[previous_run.Turn]
    scores: Dict[str, List[Optional[float]]]
    chart: Optional[charts.Chart]


def read(folder: RunDir) -> Run:
    """Reads a run of either kind."""
    return ImageRun(folder) if kinds.of_run(folder) is kinds.ImageWorkload else WorkloadRun(folder)


def of_run(folder: RunDir) -> str:
    """Returns a run's report."""
    run = read(folder)
    return _of_image_run(run) if isinstance(run, ImageRun) else _of_workload_run(run)


def runs_in(folder: Path) -> List[RunDir]:
    """Returns the run that a folder is, or the runs of a sweep that have results."""
    if RunDir(errors.existing_path(folder, "--run_dir")).marker.exists():
        return [RunDir(folder)]
    if not (folder / SWEEP_MARKER).exists():
        raise errors.InputError(
            f"--run_dir: {folder} is neither a run nor a sweep. Give the --run_dir of one."
        )
    runs = [RunDir(results.parent) for results in sorted(folder.glob("trial_*/results.json"))]
    if not runs:
        raise errors.InputError(f"--run_dir: the sweep {folder} has no result yet. Run it again.")
    return runs


def _of_image_run(run: ImageRun) -> str:
    metrics = run.best.result.metrics.get(run.split, {})
    frames = {round_.name: round_.unlabeled_picture() for round_ in run.rounds}
    return templates.render(
        "run.html",
        run=run,
        latency=latency_chart([(one.name, one) for one in run.rounds], run.split, run.metric),
        curves=[_learning_curves(run, round_, tone) for tone, round_ in enumerate(run.rounds)],
        by_class=[name for name, value in metrics.items() if isinstance(value, dict)],
        confusion=_confusion(run),
        label_statistics=run.label_statistics(),
        by_labels=_scores_by_labels(run),
        critic=run.critic(),
        frames=[(name, *picture) for name, picture in frames.items() if picture],
    )


def _of_workload_run(run: Run) -> str:
    names = {
        (split, name)
        for result in run.results.rounds
        for split, metrics in result.metrics.items()
        for name, value in metrics.items()
        if not isinstance(value, list)
    }
    pictures = [(one.name, s, one.pictures(s)) for one in run.rounds for s in comparison.SPLITS]
    return templates.render(
        "workload_run.html",
        pictures=[entry for entry in pictures if entry[-1]],
        run=run,
        metrics=sorted(names, key=lambda name: (name[0] != "val", name[1])),
        curves=[_all_curves(run, round_, tone) for tone, round_ in enumerate(run.rounds)],
    )


def latency_chart(
    models: Sequence[Tuple[str, Round]], split: str, metric: str
) -> Optional[charts.Chart]:
    """Plots scores on one split against time. Takes each point's label and round."""
    series = []
    for tone, (label, round_) in enumerate(models):
        score = round_.result.score(split, metric)
        if score is not None:
            point = round_.result.ms_per_image or 0, 100 * score
            series.append(charts.Series(label, [point], tone))
    return charts.plot(series, "ms an image", f"{split} {verdict.metric_title(metric)}")


def _scores_by_labels(run: ImageRun) -> Optional[_ScoresByLabels]:
    turns = previous_run.turns_of(run.folder, run.data)
    if len(turns) < 2:
        return None
    scores, series = {}, []
    for tone, (name, latest) in enumerate(turns[-1].scores.items()):
        own = [turn.scores.get(name) for turn in turns]
        scores[name] = [each.value if each and each.basis == latest.basis else None for each in own]
        pairs = zip(turns, scores[name])
        points = [(turn.labels, 100 * score) for turn, score in pairs if score is not None]
        series.append(charts.Series(name, points, tone))
    title = f"{run.split} {verdict.metric_title(run.metric)}"
    return _ScoresByLabels(turns, scores, charts.plot(series, "labelled images", title))


def _learning_curves(run: ImageRun, round_: Round, tone: int) -> List[Optional[charts.Chart]]:
    """Plots the loss and the score. A round with no val score shows what it was evaluated on."""
    split, scores = "val", run.val_curve(round_)
    if not (scores or run.data.val):
        split = "agreement," if (round_.folder.path / "eval_unlabeled").exists() else "train"
        scores = [(step, 100 * value) for step, value in round_.evaluations().get(run.metric, [])]
    return [
        _curve(round_, "training loss", round_.scalars().get("loss", []), tone),
        _curve(round_, f"{split} {verdict.metric_title(run.metric)}", scores, tone),
    ]


def _all_curves(run: Run, round_: Round, tone: int) -> List[Optional[charts.Chart]]:
    """Plots what a user's own code has measured. The loss and the objective come first."""
    in_training: Dict[str, List] = {"loss": [], **round_.scalars()}
    on_val: Dict[str, List] = {run.objective.metric: [], **round_.evaluations()}
    return [
        _curve(round_, f"{prefix} {name}", points, tone)
        for prefix, by_name in (("training", in_training), ("val", on_val))
        for name, points in list(by_name.items())[:_MAX_CHARTS]
    ]


def _curve(round_: Round, title: str, points: List, tone: int) -> Optional[charts.Chart]:
    finite = [point for point in points if math.isfinite(point[1])]
    marks = [rollback.step for rollback in round_.history.rollbacks]
    return charts.plot([charts.Series("", finite, tone)], "step", title, marks)


def _confusion(run: ImageRun) -> Optional[_Confusion]:
    """Keeps the classes with the most mistakes, if there are too many to show."""
    summary = run.best.split_summary(run.split)
    if not (summary and summary.confusion):
        return None
    matrix = np.array(summary.confusion, float)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    mistakes = matrix.sum(axis=0) + matrix.sum(axis=1) - 2 * np.diag(matrix)
    class_ids = np.sort(np.argsort(-mistakes, kind="stable")[:_MAX_CONFUSION_CLASSES])
    names = [run.data.class_names[class_id] for class_id in class_ids]
    return _Confusion(
        names, shares[np.ix_(class_ids, class_ids)].tolist(), len(names) == len(matrix)
    )
