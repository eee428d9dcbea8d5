"""Scores a model on a split of any data set that has its classes, or a checkpoint on its own."""

import dataclasses
from pathlib import Path
from typing import Any, Dict, Optional, Sequence

import gin

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.inference import export
from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.estimators.model_fn import ModelFn
from naive_student.estimators.networks import network
from naive_student.estimators.tasks import base, built_in
from naive_student.estimators.training import checkpoints, target_copy
from naive_student.experiments.console import Console, percent
from naive_student.experiments.planning import config, gin_parser, planner
from naive_student.experiments.rounds.images import data_loading, scored_split, scoring
from naive_student.experiments.rounds.images.scored_split import DataReader
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.hooks import image_summaries
from naive_student.input_fns import records
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import prelabel_manifest, segments
from naive_student.input_fns.loading import pipeline
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions

_MAX_CONFUSION_COLUMNS = 20
_WHOLE = "whole.ckpt"


def evaluate(
    model: models.Choice,
    data_dir: Optional[Path],
    split_name: Optional[str],
    bindings: Sequence[str],
    console: Console,
) -> Dict[str, Any]:
    """Does what `api.evaluate` does."""
    has_no_splits = data_dir and prelabel_manifest.read(data_dir)
    split_name = split_name or (scored_split.ALL_SPLITS if has_no_splits else "test")
    saved_model, findings = model.saved_model(), Findings()
    predictor = models.load(saved_model, model.precision, console)
    metadata = predictor.metadata
    task = _task_of(saved_model, metadata, bindings, console)
    overrides = _dataset_overrides(bindings, metadata, findings)
    reader = DataReader(data_loading.data_root(data_dir), metadata, overrides, console.progress)
    try:
        split = scored_split.read(reader, split_name, saved_model, findings)
    finally:
        console.show(findings)
    tally = task.empty_tally(metadata.classes)
    for done, record in enumerate(split, 1):
        prediction = scoring.predict(predictor, images.read(Path(record.image), reader.decoding))
        truth = segments.read(record, metadata.classes, task.USES_INSTANCES)
        tally += task.tally(prediction, truth, metadata.classes)
        console.progress("Scoring", done, len(split))
    metrics, confusion = task.metrics(tally, metadata.classes), task.confusion(tally)
    names = [entry.name for entry in metadata.classes]
    confusion_rows = None if confusion is None else confusion.tolist()
    warning = scoring.missed_classes_warning(confusion_rows, names, "these images")
    if warning:
        console.warn(warning)
    counts = {"images": len(split), "confusion": confusion_rows}
    content = {"format_version": 1, "split": split_name, **metrics, **counts}

    console.say(f"{split_name}, {len(split)} {'images' if data_dir else 'synthetic images'}:")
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
    saved_model: Path, metadata: export.Metadata, bindings: Sequence[str], console: Console
) -> base.Task:
    """A plug-in's task, and any reader that came with it, can only be found through the run."""
    run_and_round = models.run_of(saved_model)
    if run_and_round and run_and_round[0].read_marker().import_paths:
        task = models.stored_task(*run_and_round, bindings, console.warn)
        if task:
            return task
    if metadata.task not in built_in.TASKS:
        raise errors.InputError(
            f"{saved_model} is for the plug-in task '{metadata.task}', whose code is needed to "
            "score it. Give its run as --model, with the plug-in where it was."
        )
    return built_in.TASKS[metadata.task]


def _dataset_overrides(
    bindings: Sequence[str], metadata: export.Metadata, findings: Findings
) -> scored_split.Settings:
    """Applies --gin_param, and returns the `dataset.*` settings that it gives."""
    synthetic = f"dataset.synthetic = {metadata.dataset.get('synthetic', False)}"
    loaded = config.load([], [synthetic, *bindings])
    overrides = gin.get_bindings(DatasetOptions)
    unused = [
        binding.key
        for binding in gin_parser.parse([], [loaded.text]).bindings
        if binding.key in loaded.user_locations
        and not planner.is_plug_in(gin.get_configurable(binding.selector))
        and (binding.selector != "dataset" or binding.argument in ("working_size", "things"))
    ]
    if unused:
        findings.warnings.append(
            f"These have no effect on `evaluate`: {errors.short_list(unused)}."
        )
    return overrides


def score_checkpoint(
    plan: planner.Plan, data: records.Data, folder: RoundDir, prefix: Path, split: str
) -> Metrics:
    """Does what `Workload.score_checkpoint` does, given the round's plan and the model's data."""
    if not getattr(data, split):
        raise errors.InputError(f"--split: the run has no {split} images. Leave the flag out.")
    optimizer, model = plan.optimizer, plan.model(data)
    if prefix == folder.weights:  # It holds any target copy under plain names.
        optimizer = dataclasses.replace(optimizer, average_decay=None, copy_every=None)
    model_fn = ModelFn(model, optimizer, plan.steps, image_summaries.Choice((), 0, None))
    estimator = estimators.build(model_fn, folder.watch, plan.session_config())
    input_fn = pipeline.eval_input(
        data, getattr(data, split), plan.evaluation.batch_size, plan.round.task.USES_INSTANCES
    )
    with gin.config_scope(plan.scope):
        if prefix != folder.of_round.weights and model.network.backbone.frozen_stride():
            prefix = _with_frozen_weights(prefix, folder)
        try:
            result = estimator.evaluate(input_fn, checkpoint_path=str(prefix), name=split)
        except (tf.errors.OpError, ValueError) as error:
            checkpoints.read(prefix)
            raise input_fn.failure or error from None
        finally:
            checkpoints.remove(folder.watch / _WHOLE)
    return estimators.metrics_of(result)


def _with_frozen_weights(prefix: Path, folder: RoundDir) -> Path:
    """Returns a copy of a checkpoint with the frozen backbone that training has left out of it."""
    tensors, of_round = checkpoints.read(prefix), folder.of_round
    source = of_round.weights if of_round.train_result() else of_round.frozen_weights
    if checkpoints.files_of(source):
        for name, value in checkpoints.read(source).items():
            if name.startswith(f"{network.BACKBONE}/"):
                tensors[name] = tensors[name + target_copy.SUFFIX] = value
    folder.watch.mkdir(exist_ok=True)
    checkpoints.write(folder.watch / _WHOLE, tensors)
    return folder.watch / _WHOLE
