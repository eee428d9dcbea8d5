"""Fills the templates. Jinja escapes every value, so users' text stays text."""

from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence

import jinja2
import numpy as np

from naive_student.experiments import console
from naive_student.experiments.report import charts, run_data, verdict
from naive_student.experiments.store import run_dir
from naive_student.experiments.sweeps import results

_MOST_CONFUSED_CLASSES = 30


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(Path(__file__).parent)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=console.percent,
        duration=console.duration,
        typed=lambda words: console.as_typed(words, from_anywhere=True),
        metric=lambda name: verdict.NAMES.get(name, name),
    )
    return environment.get_template(template).render(values)


def of_run(folder: run_dir.RunDir) -> str:
    run = run_data.Run(folder)
    scores = run.best.row["metrics"][run.split]
    return _render(
        "run.html",
        run=run,
        headline=verdict.headline(run),
        cautions=verdict.cautions(run, folder.train_command()),
        latency=_latency([(found.name, run, found) for found in run.rounds]),
        curves=[_curves(run, found, tone) for tone, found in enumerate(run.rounds)],
        by_class=[name for name, value in scores.items() if isinstance(value, dict)],
        confusion=_confusion(run),
        health=run.label_health(),
    )


def of_comparison(folders: Sequence[run_dir.RunDir]) -> str:
    runs = [run_data.Run(folder) for folder in folders]
    if len({run.name for run in runs}) < len(runs):
        for run in runs:
            run.name = str(run.folder.path)
    bindings = [run.bindings() for run in runs]
    keys = dict.fromkeys(key for found in bindings for key in found)
    scored = {(run.metric, *sorted(run.data.digests(run.split).values())) for run in runs}
    return _render(
        "runs.html",
        runs=list(zip(runs, bindings)),
        differing=[key for key in keys if len({found.get(key) for found in bindings}) > 1],
        headlines=[verdict.headline(run) for run in runs],
        groups=_groups(runs),
        latency=_latency([(run.name, run, run.best) for run in runs]),
        comparable=len(scored) == 1,
    )


def _groups(runs: Sequence[run_data.Run]) -> List[Dict[str, Any]]:
    """Sums up the runs that differ only in seed and fold, best on validation first."""
    groups: Dict[Any, List[run_data.Run]] = {}
    for run in runs:
        settings = run.bindings()
        for key in ("experiment.seed", "dataset.fold"):
            settings.pop(key, None)
        groups.setdefault(tuple(sorted(settings.items())), []).append(run)
    found: List[Dict[str, Any]] = [
        {
            "runs": members,
            **{
                split: results.Spread.of([run.best.score(split, run.metric) for run in members])
                for split in ("val", "test")
            },
        }
        for members in groups.values()
    ]
    return sorted(found, key=lambda group: -(group["val"].mean or 0))


def _latency(entries: Sequence[Any]) -> Optional[Dict[str, Any]]:
    series = [
        charts.Series(
            label, [(found.row["ms_per_image"], 100 * (found.score(run.split, run.metric) or 0))], n
        )
        for n, (label, run, found) in enumerate(entries)
    ]
    run = entries[0][1]
    return charts.plot(
        series, "ms an image", f"{run.split} {verdict.NAMES.get(run.metric, run.metric)}"
    )


def _curves(run: run_data.Run, found: run_data.Round, tone: int) -> Dict[str, Any]:
    history = found.history()
    scores = [
        (step, 100 * scored[run.metric])
        for step, scored in sorted(history.evaluations.items())
        if scored.get(run.metric) is not None
    ]
    marks, name = (
        [back.step for back in history.rollbacks],
        verdict.NAMES.get(run.metric, run.metric),
    )
    return {
        "name": found.name,
        "rollbacks": history.rollbacks,
        "charts": [
            charts.plot([charts.Series("", points, tone)], "step", label, marks)
            for points, label in ((found.losses(), "training loss"), (scores, f"val {name}"))
        ],
    }


def _confusion(run: run_data.Run) -> Optional[Dict[str, Any]]:
    counts = run.best.details and run.best.details[run.split]["confusion"]
    if not counts:
        return None
    matrix = np.array(counts, float)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    mistaken = matrix.sum(axis=0) + matrix.sum(axis=1) - 2 * np.diag(matrix)
    shown = np.sort(np.argsort(-mistaken, kind="stable")[:_MOST_CONFUSED_CLASSES])
    return {
        "names": [run.data.class_names[place] for place in shown],
        "shares": shares[np.ix_(shown, shown)].tolist(),
        "is_whole": len(shown) == len(matrix),
    }
