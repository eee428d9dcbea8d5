"""`evaluate`: scores a model on a split of any data set that has its classes."""

import json
from pathlib import Path
from typing import Optional

from naive_student import errors
from naive_student.estimators.tasks import panoptic, semantic
from naive_student.experiments import config, scoring
from naive_student.experiments.commands import models
from naive_student.experiments.commands.inputs import Inputs
from naive_student.experiments.console import Console, percent
from naive_student.input_fns import prepare
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions

ALL = "all"
_TASKS = {task.NAME: task for task in (semantic.Semantic(), panoptic.Panoptic())}


def run(
    model: Path,
    round_name: Optional[str],
    inputs: Inputs,
    split: str,
    as_json: bool,
    console: Console,
) -> None:
    predictor = models.load(model, round_name)
    card = predictor.card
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
    found = scoring.score(
        predictor,
        _TASKS[card.task],
        scored,
        options.upright,
        lambda done: console.progress("Scoring", done, len(scored)),
    )
    if as_json:
        print(
            json.dumps(
                {"format_version": 1, "split": split, "images": len(scored), **found}, indent=1
            )
        )
        return
    console.say(f"{split}, {len(scored)} {'images' if inputs.data_dir else 'synthetic images'}:")
    by_class = {name: values for name, values in found.items() if isinstance(values, dict)}
    console.table(
        ["class", *by_class],
        [[name, *(percent(values[name]) for values in by_class.values())] for name in names],
    )
    console.say(
        ", ".join(
            f"{name} {percent(value)}" for name, value in found.items() if name not in by_class
        )
    )
