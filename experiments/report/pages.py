"""Renders the HTML report of one run, and the page that compares several."""

import math
from pathlib import Path
from typing import (
    Any,
    Callable,
    Dict,
    Hashable,
    List,
    Mapping,
    NamedTuple,
    Optional,
    Sequence,
    Tuple,
)

import numpy as np

from naive_student.base import errors
from naive_student.estimators.training.history import Rollback
from naive_student.experiments.report import charts, templates, verdict
from naive_student.experiments.report.run_data import ImageRun, Round, Run, WorkloadRun
from naive_student.experiments.rounds import kinds
from naive_student.experiments.store import comparison, previous_run
from naive_student.experiments.store.run_dir import SWEEP_MARKER, RunDir

_MAX_CONFUSION_CLASSES = 30
_MAX_CHARTS = 8  # Of training, and again of validation, for each round of a Workload.
_REPEATED_OVER = "experiment.seed", "dataset.fold"  # The runs of one trial differ in these.


class _LearningCurves(NamedTuple):
    name: str
    rollbacks: Sequence[Rollback]
    charts: Sequence[Optional[charts.Chart]]


class _Confusion(NamedTuple):
    names: List[str]
    shares: List[List[float]]
    is_whole: bool


class _ScoresByLabels(NamedTuple):
    """Each round's score in each run of a series, or None where it would not compare."""

    turns: List[previous_run.Turn]
    scores: Dict[str, List[Optional[float]]]
    images: Dict[str, int]
    chart: Optional[charts.Chart]


def read(folder: RunDir) -> Run:
    """Reads a run of either kind."""
    return _PAGES[kinds.of_run(folder)][0](folder)


def of_run(folder: RunDir) -> str:
    """Returns a run's report."""
    return _PAGES[kinds.of_run(folder)][1](read(folder))


def of_comparison(folders: Sequence[RunDir]) -> str:
    """Returns the page that compares runs, and shows which of their bindings differ."""
    by_kind = {kinds.of_run(folder): folder.path for folder in folders}
    if len(by_kind) > 1:
        raise errors.InputError(
            f"--run_dir: of {' and '.join(map(str, by_kind.values()))}, one is a Workload's run, "
            "and one an image task's. Compare runs of one kind."
        )
    runs = list(map(read, folders))
    if len({run.name for run in runs}) < len(runs):
        for run in runs:
            run.name = str(run.folder.path)
    keys = dict.fromkeys(key for run in runs for key in run.bindings)
    of_images = [run for run in runs if isinstance(run, ImageRun)]
    settings = settings_of(runs)
    rows = table_of(settings)
    return templates.render(
        "runs.html",
        runs=runs,
        rows=rows,
        top_runs=list(settings[rows[0].setting].values()),
        titles=comparison.titles(runs[0].objective.metric),
        legend=comparison.LEGEND,
        differing=[key for key in keys if len({run.bindings.get(key) for run in runs}) > 1],
        comparable=len({run.basis() for run in runs}) == 1,
        headlines=[verdict.headline(run) for run in of_images],
        latency=of_images and _latency_chart([(run.name, run, run.best) for run in of_images]),
    )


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
        headline=verdict.headline(run),
        cautions=verdict.cautions(run),
        metric_meaning=verdict.metric_meaning(run.metric),
        next_steps=verdict.next_steps(run),
        latency=_latency_chart([(round_.name, run, round_) for round_ in run.rounds]),
        curves=[_learning_curves(run, round_, tone) for tone, round_ in enumerate(run.rounds)],
        by_class=[name for name, value in metrics.items() if isinstance(value, dict)],
        confusion=_confusion(run),
        label_statistics=run.label_statistics(),
        by_labels=_scores_by_labels(run),
        critic=run.critic(),
        frames=[(name, *picture) for name, picture in frames.items() if picture],
    )


def _of_workload_run(run: WorkloadRun) -> str:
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
        controls=run.results.comparisons_with_controls(run.objective),
        metrics=sorted(names, key=lambda name: (name[0] != "val", name[1])),
        curves=[_all_curves(run, round_, tone) for tone, round_ in enumerate(run.rounds)],
    )


# For each kind of run: what reads it, and what renders its page.
_PAGES: Dict[type, Tuple[type, Callable[[Any], str]]] = {
    kinds.ImageWorkload: (ImageRun, _of_image_run),
    kinds.CustomWorkload: (WorkloadRun, _of_workload_run),
}


def settings_of(runs: Sequence[Run]) -> Dict[str, Dict[Hashable, Run]]:
    """Groups the runs that differ only in seed and fold, under a name for each group."""
    by_bindings: Dict[frozenset, Dict[Hashable, Run]] = {}
    for run in runs:
        shared = (item for item in run.bindings.items() if item[0] not in _REPEATED_OVER)
        group = by_bindings.setdefault(frozenset(shared), {})
        key = tuple(run.bindings.get(name, "0") for name in _REPEATED_OVER)
        group[run.name if key in group else key] = run
    settings: Dict[str, Dict[Hashable, Run]] = {}
    for group in by_bindings.values():
        first, *others = (run.name for run in group.values())
        name = comparison.setting_name(first) if others else first
        if name in settings or any(comparison.setting_name(other) != name for other in others):
            name = f"{first} and {len(others)} more" if others else first
        settings[name] = group
    return settings


def table_of(settings: Mapping[str, Mapping[Hashable, Run]]) -> List[comparison.Row]:
    """Compares those groups round by round, by the first run's metric."""
    results = {
        name: {key: run.results for key, run in group.items()} for name, group in settings.items()
    }
    first_group = next(iter(settings.values()))
    return comparison.table(results, next(iter(first_group.values())).objective)


def _latency_chart(models: Sequence[Tuple[str, ImageRun, Round]]) -> Optional[charts.Chart]:
    """Takes each point's label, run and round."""
    series = [
        charts.Series(
            label, [(round_.result.ms_per_image or 0, 100 * (run.score(round_) or 0))], tone
        )
        for tone, (label, run, round_) in enumerate(models)
        if run.score(round_) is not None
    ]
    _, first_run, _ = models[0]
    y_label = f"{first_run.split} {verdict.metric_title(first_run.metric)}"
    return charts.plot(series, "ms an image", y_label)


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
    chart = charts.plot(
        series, "labelled images", f"{run.split} {verdict.metric_title(run.metric)}"
    )
    images = {name: score.images for name, score in turns[-1].scores.items()}
    return _ScoresByLabels(turns, scores, images, chart)


def _learning_curves(run: ImageRun, round_: Round, tone: int) -> _LearningCurves:
    split, points = "val", round_.fold_curve(run.metric)
    if not points:
        points = round_.evaluations().get(run.metric, [])
        if not run.data.val:
            has_frames = (round_.folder.path / "eval_unlabeled").exists()
            split = "agreement," if has_frames else "train"
    scores = [(step, 100 * value) for step, value in points]
    title = f"{split} {verdict.metric_title(run.metric)}"
    return _plotted(
        round_, {"training loss": round_.scalars().get("loss", []), title: scores}, tone
    )


def _all_curves(run: Run, round_: Round, tone: int) -> _LearningCurves:
    """Plots what a user's own code has measured. The loss and the objective come first."""
    in_training: Dict[str, List] = {"loss": [], **round_.scalars()}
    on_val: Dict[str, List] = {run.objective.metric: [], **round_.evaluations()}
    curves = {
        f"{prefix} {name}": [point for point in points if math.isfinite(point[1])]
        for prefix, by_name in (("training", in_training), ("val", on_val))
        for name, points in list(by_name.items())[:_MAX_CHARTS]
    }
    return _plotted(round_, curves, tone)


def _plotted(round_: Round, curves: Dict[str, List], tone: int) -> _LearningCurves:
    marks = [rollback.step for rollback in round_.history.rollbacks]
    plots = [
        charts.plot([charts.Series("", points, tone)], "step", label, marks)
        for label, points in curves.items()
    ]
    return _LearningCurves(round_.name, round_.history.rollbacks, plots)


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
