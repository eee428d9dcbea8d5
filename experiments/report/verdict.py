"""Answers "did it help?" in words, and claims no more than the scores show."""

from typing import List, Optional, Sequence, Tuple

import numpy as np

from naive_student.experiments.console import percent
from naive_student.experiments.report import run_data

NAMES = {"miou": "mIoU", "pq": "PQ", "ap": "AP", "iou": "IoU"}


def interval(
    run: run_data.Run, first: run_data.Round, second: run_data.Round
) -> Optional[Tuple[float, float]]:
    """Returns the paired 95% bootstrap interval of first - second, over images."""
    if not (first.details and second.details):
        return None
    ours, theirs = first.details[run.split], second.details[run.split]
    if ours["metric"] != theirs["metric"] or ours["images"] < 2:
        return None
    gains = [a - b for a, b in zip(ours["resampled"], theirs["resampled"]) if None not in (a, b)]
    return (float(np.percentile(gains, 2.5)), float(np.percentile(gains, 97.5))) if gains else None


def _gain(run: run_data.Run, first: run_data.Round, second: run_data.Round, other: str) -> str:
    ours, theirs = (found.score(run.split, run.metric) or 0 for found in (first, second))
    gain, ends = 100 * (ours - theirs), interval(run, first, second)
    within = f"95% interval {100 * ends[0]:+.1f} to {100 * ends[1]:+.1f}" if ends else "no interval"
    if gain < 0.05:
        return f"no gain over {other} ({gain:+.1f} points; {within})"
    if ends and ends[0] <= 0:
        return f"no clear gain over {other} ({gain:+.1f} points; {within})"
    return f"a gain of {gain:.1f} points over {other} ({within})"


def headline(run: run_data.Run) -> str:
    best, first, metric = run.best, run.rounds[0], NAMES.get(run.metric, run.metric)
    controls = {found.row["control_of"]: found for found in run.rounds if found.row["control_of"]}
    gains = []
    if best is not first:
        gains.append(_gain(run, best, first, first.name))
    elif any(not found.row["control_of"] for found in run.rounds[1:]):
        gains.append("it is the first round, and later ones brought no gain over it on validation")
    if best.name in controls:
        gains.append(_gain(run, best, controls.pop(best.name), "its control"))
    score = percent(best.score(run.split, run.metric))
    text = f"The best model is {best.name}, with {score} {run.split} {metric}"
    text += f": {', and '.join(gains)}." if gains else "."
    for name, control in controls.items():
        student = run.round(name)
        text += (
            f" The round {name} scores {percent(student.score(run.split, run.metric))}: "
            f"{_gain(run, student, control, 'its control, which had the labels alone')}."
        )
    return text


def cautions(run: run_data.Run, command: Sequence[str]) -> List[Tuple[str, Sequence[str]]]:
    """Returns each caution, with any command that removes it. Takes the `train` command."""
    found: List[Tuple[str, Sequence[str]]] = []
    if not any(map(run.used_unlabeled, run.rounds)):
        found.append(("No round has used unlabelled data.", ()))
    elif not any(other.row["control_of"] for other in run.rounds):
        text = "No control ran, so any gain may come from the further steps alone."
        if run.bindings().get("experiment.controls") == "True":
            found.append(
                (f"{text} One is planned. If the run has stopped, run this in its folder:", command)
            )
        else:
            found.append(
                (
                    f"{text} In the run's folder, this adds one:",
                    [*command, "--gin_file=control.gin"],
                )
            )
    if run.split == "val":
        text = (
            f"This score comes from the {len(run.data.val)} validation images that also chose the "
            "model, so it reads high. Add a test split for a fair one."
        )
        found.append((text, ()))
    if not all(other.details for other in run.rounds):
        text = (
            "Some rounds were scored without pictures and intervals. To add them, delete each "
            "one's score.json, and run this in the run's folder:"
        )
        found.append((text, command))
    return found
