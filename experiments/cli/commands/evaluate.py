"""The `evaluate` command: scores a model on a split of any data set that has its classes."""

import json
from pathlib import Path
from typing import Any, Dict

import gin

from naive_student import errors
from naive_student.estimators.inference import export
from naive_student.estimators.tasks import base, built_in
from naive_student.experiments.cli.arguments.flags import Evaluate
from naive_student.experiments.cli.commands import inputs
from naive_student.experiments.cli.commands.custom import evaluation as custom_evaluation
from naive_student.experiments.console import Console, percent
from naive_student.experiments.evaluation import (
    dataset_settings,
    missed_classes,
    scored_split,
    scoring,
)
from naive_student.experiments.evaluation.data_reader import DataReader
from naive_student.experiments.planning import config, unused_bindings
from naive_student.experiments.store import models
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import prelabel_manifest
from naive_student.input_fns.options import DatasetOptions

_MAX_CONFUSION_COLUMNS = 20


def run(flags: Evaluate, console: Console) -> Dict[str, Any]:
    """Runs the command, and returns what --json prints."""
    own = custom_evaluation.run_and_round(flags.model, flags.round)
    if own:
        content = custom_evaluation.evaluate(flags, *own, console)
    else:
        has_no_splits = flags.data_dir and prelabel_manifest.read(flags.data_dir)
        split_name = flags.split or (scored_split.ALL_SPLITS if has_no_splits else "test")
        content = _evaluate_images(flags, split_name, console)
    if flags.json:
        print(json.dumps(content, indent=1))
    return content


def _evaluate_images(flags: Evaluate, split_name: str, console: Console) -> Dict[str, Any]:
    saved_model = models.locate(flags.model, flags.round)
    predictor = models.load(saved_model, None, flags.precision, console.say)
    metadata = predictor.metadata
    task, findings = _task_of(saved_model, metadata, flags, console), Findings()
    overrides = _dataset_overrides(flags, metadata, findings)
    reader = DataReader(inputs.data_root(flags.data_dir), metadata, overrides, console.progress)
    try:
        split = scored_split.read(reader, split_name, saved_model, findings)
    finally:
        inputs.show_findings(findings, console)
    tally = scoring.score(
        predictor,
        task,
        split,
        reader.decoding,
        lambda done: console.progress("Scoring", done, len(split)),
    )
    metrics, confusion = task.metrics(tally, metadata.classes), task.confusion(tally)
    names = [entry.name for entry in metadata.classes]
    confusion_rows = None if confusion is None else confusion.tolist()
    warning = missed_classes.warning(confusion_rows, names, "these images")
    if warning:
        console.warn(warning)
    counts = {"images": len(split), "confusion": confusion_rows}
    content = {"format_version": 1, "split": split_name, **metrics, **counts}
    if flags.json:
        return content

    console.say(f"{split_name}, {len(split)} {'images' if flags.data_dir else 'synthetic images'}:")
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
    return content


def _task_of(
    saved_model: Path, metadata: export.Metadata, flags: Evaluate, console: Console
) -> base.Task:
    """A plug-in's task, and any reader that came with it, can only be found through the run."""
    run_and_round = models.run_of(saved_model)
    if run_and_round and run_and_round[0].read_marker().import_paths:
        task = models.stored_task(*run_and_round, flags.gin_param, console.warn)
        if task:
            return task
    if metadata.task not in built_in.TASKS:
        raise errors.InputError(
            f"{saved_model} is for the plug-in task '{metadata.task}', whose code is needed to "
            "score it. Give its run as --model, with the plug-in where it was."
        )
    return built_in.TASKS[metadata.task]


def _dataset_overrides(
    flags: Evaluate, metadata: export.Metadata, findings: Findings
) -> dataset_settings.Settings:
    """Applies --gin_param, and returns the `dataset.*` settings that it gives."""
    synthetic = f"dataset.synthetic = {metadata.dataset.get('synthetic', False)}"
    loaded = config.load([], [synthetic, *flags.gin_param])
    overrides = gin.get_bindings(DatasetOptions)
    unused = unused_bindings.of_evaluate(loaded)
    if unused:
        findings.warnings.append(
            f"These have no effect on `evaluate`: {errors.short_list(unused)}."
        )
    return overrides
