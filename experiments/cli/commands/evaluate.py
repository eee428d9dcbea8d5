"""The `evaluate` command: scores a model on a split of any data set that has its classes."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import List

from naive_student import errors
from naive_student.estimators.inference import export
from naive_student.estimators.tasks import base, built_in
from naive_student.experiments.cli.arguments.flags import Evaluate
from naive_student.experiments.cli.commands import inputs
from naive_student.experiments.console import Console, percent
from naive_student.experiments.evaluation import scoring
from naive_student.experiments.planning import config
from naive_student.experiments.store import models
from naive_student.input_fns import records
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import prepare

_ALL_SPLITS = "all"
_MAX_CONFUSION_COLUMNS = 20


def run(flags: Evaluate, console: Console) -> None:
    """Runs the command."""
    predictor = models.load(flags.model, flags.round)
    metadata = predictor.metadata
    task = _task_of(models.locate(flags.model, flags.round), metadata)
    split = _read_split(flags, metadata, console)
    tally = scoring.score(
        predictor,
        task,
        split,
        dataclasses.replace(metadata.decoding, upright=DatasetOptions().upright),
        lambda done: console.progress("Scoring", done, len(split)),
    )
    metrics, confusion = task.metrics(tally, metadata.classes), task.confusion(tally)
    if flags.json:
        counts = {
            "images": len(split),
            "confusion": None if confusion is None else confusion.tolist(),
        }
        print(
            json.dumps({"format_version": 1, "split": flags.split, **metrics, **counts}, indent=1)
        )
        return

    console.say(
        f"{flags.split}, {len(split)} {'images' if flags.data_dir else 'synthetic images'}:"
    )
    names = [entry.name for entry in metadata.classes]
    by_class = {metric: values for metric, values in metrics.items() if isinstance(values, dict)}
    if by_class:
        rows = [
            [name, *(percent(values.get(name)) for values in by_class.values())] for name in names
        ]
        console.table(["class", *by_class], rows)
    # Counts of images are worth reading, and counts of pixels are not.
    if (
        confusion is not None
        and not task.output_type.HAS_MASK
        and len(names) <= _MAX_CONFUSION_COLUMNS
    ):
        rows = [[name, *row] for name, row in zip(names, confusion)]
        console.table(["true \\ predicted", *names], rows)
    overall = (
        f"{name} {percent(value)}" for name, value in metrics.items() if name not in by_class
    )
    console.say(", ".join(overall))


def _task_of(saved_model: Path, metadata: export.Metadata) -> base.Task:
    """A plug-in's task, and any reader that came with it, can only be found through the run."""
    run_and_round = models.run_of(saved_model)
    if run_and_round and run_and_round[0].read_marker().import_paths:
        with contextlib.suppress(errors.InputError):
            plan, _ = models.stored_plan(*run_and_round)
            return plan.round.task
    if metadata.task not in built_in.TASKS:
        raise errors.InputError(
            f"{saved_model} is for the plug-in task '{metadata.task}', whose code is needed to "
            "score it. Give its run as --model, with the plug-in where it was."
        )
    return built_in.TASKS[metadata.task]


def _read_split(
    flags: Evaluate, metadata: export.Metadata, console: Console
) -> List[records.Record]:
    """Reads the data as it was read for training, so that a held-out split is the same again."""
    settings = {**metadata.dataset, **({"label_every": 1} if flags.split == _ALL_SPLITS else {})}
    bindings = [f"dataset.{name} = {value!r}" for name, value in settings.items()]
    config.load([], [*bindings, *flags.gin_param])
    root, class_names = inputs.data_root(flags.data_dir), [entry.name for entry in metadata.classes]
    labeled = prepare.read_labeled(
        root, DatasetOptions(), Findings(), console.progress, class_names
    )
    splits = {
        name: [item.record for item in items] for name, items in labeled.splits.items() if items
    }
    splits[_ALL_SPLITS] = [record for split in splits.values() for record in split]
    if flags.split not in splits:
        raise errors.InputError(
            f"--split: {root} has no labelled '{flags.split}' split. "
            f"{errors.suggest(flags.split, splits)}"
        )
    return splits[flags.split]
