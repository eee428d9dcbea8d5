"""`evaluate`: scores a model on a split of any data set that has its classes."""

import contextlib
import json
from pathlib import Path
from typing import Optional

from naive_student import errors
from naive_student.estimators.inference import export
from naive_student.estimators.tasks import base, classification, panoptic, semantic
from naive_student.experiments.cli.commands.inputs import Inputs
from naive_student.experiments.console import Console, percent
from naive_student.experiments.evaluation import scoring
from naive_student.experiments.planning import config
from naive_student.experiments.store import models
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import prepare

ALL = "all"
_MOST_COLUMNS = 20
_TASKS = {
    task.NAME: task
    for task in (semantic.Semantic(), panoptic.Panoptic(), classification.Classification())
}


def _task(saved_model: Path, card: export.Metadata) -> base.Task:
    """Returns the task. A plug-in's, and any reader that came with it, needs the run."""
    within = models.run_of(saved_model)
    if within and within[0].import_paths():
        with contextlib.suppress(errors.InputError):
            return models.stored_plan(*within)[0].round.task
    if card.task not in _TASKS:
        raise errors.InputError(
            f"{saved_model} is for the plug-in task '{card.task}', whose code is needed to score "
            "it. Give its run as --model, with the plug-in where it was."
        )
    return _TASKS[card.task]


def run(
    model: Path,
    round_name: Optional[str],
    inputs: Inputs,
    split: str,
    as_json: bool,
    console: Console,
) -> None:
    predictor = models.load(model, round_name)
    card = predictor.metadata
    task = _task(models.locate(model, round_name), card)
    # The data is read as it was for training, so that a held-out split is the same images again.
    stored = {**card.dataset, **({"label_every": 1} if split == ALL else {})}
    config.load(
        [], [*(f"dataset.{name} = {value!r}" for name, value in stored.items()), *inputs.gin_param]
    )
    root, options, findings = inputs.root(), DatasetOptions(), Findings()
    names = [entry.name for entry in card.classes]
    splits = prepare.read_labeled(
        root, options, findings, console.progress, as_classes=names
    ).splits
    available = {name: [item.record for item in items] for name, items in splits.items() if items}
    available[ALL] = [record for found in available.values() for record in found]
    if split not in available:
        raise errors.InputError(
            f"--split: {root} has no labelled '{split}' split. {errors.suggest(split, available)}"
        )
    scored = available[split]
    tally = scoring.score(
        predictor,
        task,
        scored,
        options.upright,
        lambda done: console.progress("Scoring", done, len(scored)),
    )
    found, confusion = task.metrics(tally, card.classes), task.confusion(tally)
    if as_json:
        counts = {
            "images": len(scored),
            "confusion": None if confusion is None else confusion.tolist(),
        }
        print(json.dumps({"format_version": 1, "split": split, **found, **counts}, indent=1))
        return
    console.say(f"{split}, {len(scored)} {'images' if inputs.data_dir else 'synthetic images'}:")
    by_class = {name: values for name, values in found.items() if isinstance(values, dict)}
    if by_class:
        console.table(
            ["class", *by_class],
            [
                [name, *(percent(values.get(name)) for values in by_class.values())]
                for name in names
            ],
        )
    if confusion is not None and not task.DENSE and len(names) <= _MOST_COLUMNS:
        console.table(["is \\ said", *names], [[name, *row] for name, row in zip(names, confusion)])
    console.say(
        ", ".join(
            f"{name} {percent(value)}" for name, value in found.items() if name not in by_class
        )
    )
