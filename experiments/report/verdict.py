"""Writes the report's headline and cautions: whether self-training helped, and how surely."""

from typing import List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.experiments.console import percent
from naive_student.experiments.report.run_data import Round, Run

_METRIC_TITLES = {"miou": "mIoU", "pq": "PQ", "ap": "AP", "iou": "IoU"}


class Caution(NamedTuple):
    """A limit of what the scores show, and the words of any command that removes it."""

    text: str
    command: Sequence[str] = ()


def metric_title(name: str) -> str:
    """Returns a metric's name as papers write it."""
    return _METRIC_TITLES.get(name, name)


def interval(run: Run, first: Round, second: Round) -> Optional[Tuple[float, float]]:
    """Returns the paired 95% bootstrap interval of first - second, over images."""
    first_split, second_split = first.split_summary(run.split), second.split_summary(run.split)
    if not (first_split and second_split):
        return None
    if first_split.metric != second_split.metric or first_split.images < 2:
        return None
    pairs = zip(first_split.resampled, second_split.resampled)
    gains = [a - b for a, b in pairs if a is not None and b is not None]
    return (float(np.percentile(gains, 2.5)), float(np.percentile(gains, 97.5))) if gains else None


def headline(run: Run) -> str:
    """Names the best model, its gain over the first round, and each student's over its control."""
    best, first = run.best, run.rounds[0]
    controls = {other.result.control_of: other for other in run.rounds if other.result.control_of}
    gains = []
    if best is not first:
        gains.append(_describe_gain(run, best, first, first.name))
    elif any(not later.result.control_of for later in run.rounds[1:]):
        gains.append("it is the first round, and later ones brought no gain over it on validation")
    if best.name in controls:
        gains.append(_describe_gain(run, best, controls.pop(best.name), "its control"))
    score = f"{percent(run.score(best))} {run.split} {metric_title(run.metric)}"
    text = f"The best model is {best.name}, with {score}"
    text += f": {', and '.join(gains)}." if gains else "."
    for name, control in controls.items():
        student = run.round(name)
        gain = _describe_gain(run, student, control, "its control, which had the labels alone")
        text += f" The round {name} scores {percent(run.score(student))}: {gain}."
    return text


def cautions(run: Run) -> List[Caution]:
    """Lists what keeps the scores from answering the question."""
    command, notes = run.folder.resume_command(), []
    if not any(map(run.used_unlabeled, run.rounds)):
        notes.append(Caution("No round has used unlabelled data."))
    elif not any(round_.result.control_of for round_ in run.rounds):
        text = "No control ran, so any gain may come from the further steps alone."
        if run.bindings().get("experiment.controls") == "True":
            text += " One is planned. If the run has stopped, run this in its folder:"
            notes.append(Caution(text, command))
        else:
            text += " In the run's folder, this adds one:"
            notes.append(Caution(text, [*command, "--gin_file=control.gin"]))
    if run.split == "val":
        text = (
            f"This score comes from the {len(run.data.val)} validation images that also chose the "
            "model, so it reads high. Add a test split for a fair one."
        )
        notes.append(Caution(text))
    if not all(round_.artifacts for round_ in run.rounds):
        text = (
            "Some rounds were scored without pictures and intervals. To add them, delete each "
            "one's score.json, and run this in the run's folder:"
        )
        notes.append(Caution(text, command))
    return notes


def _describe_gain(run: Run, round_: Round, baseline: Round, baseline_name: str) -> str:
    gain = 100 * ((run.score(round_) or 0) - (run.score(baseline) or 0))
    bounds = interval(run, round_, baseline)
    spread = (
        f"95% interval {100 * bounds[0]:+.1f} to {100 * bounds[1]:+.1f}"
        if bounds
        else "no interval"
    )
    if gain < 0.05:
        return f"no gain over {baseline_name} ({gain:+.1f} points; {spread})"
    if bounds and bounds[0] <= 0:
        return f"no clear gain over {baseline_name} ({gain:+.1f} points; {spread})"
    return f"a gain of {gain:.1f} points over {baseline_name} ({spread})"
