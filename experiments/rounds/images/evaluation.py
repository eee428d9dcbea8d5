"""`evaluate`: chooses the images of a split, and scores a model or a checkpoint on them.

The model's own training data is read and split as it was in training. Any other folder keeps its
own splits, and gives up part of its train split only if 'val' is asked for and it has none. Only
'train' has images that the model has trained on.
"""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence, Set, Tuple

import gin

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.inference import export
from naive_student.estimators.metrics import metric_values
from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.estimators.model_fn import ModelFn
from naive_student.estimators.networks import network
from naive_student.estimators.tasks import base, built_in
from naive_student.estimators.training import checkpoints, target_copy
from naive_student.experiments.console import Console, percent
from naive_student.experiments.planning import config, gin_parser, planner
from naive_student.experiments.rounds.images import data_loading, scoring, seen_images
from naive_student.experiments.store import models, training_images
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.hooks import image_summaries
from naive_student.input_fns import records
from naive_student.input_fns.findings import Findings, Progress
from naive_student.input_fns.labels import segments
from naive_student.input_fns.loading import pipeline
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import image_scaling, labeled_images, splitting
from naive_student.input_fns.readers import registry
from naive_student.input_fns.records import Record

# Values of `dataset.*` settings by field name.
Settings = Mapping[str, Any]

DEFAULTS = {field.name: field.default for field in dataclasses.fields(DatasetOptions)}
# They choose the training and the validation images.
OF_SPLITS = ("folds", "fold", "val_fraction", "label_every")
# They belong to the model: how its input is decoded, and whether it has an added background class.
OF_MODEL = ("exif", "bands", "value_range", "uncovered")
OF_CLASSES = ("rename", "ignore")
# They have no say in how another folder's labels are read.
OF_TRAINING = (
    *("things", "working_size", "synthetic"),
    *("prelabels", "added_classes", "conflicts", "crowds", "split_instances", "splits"),
)
# All others, such as `format` and `mask_values`, describe one folder's files.
OF_FILES = tuple(
    name for name in DEFAULTS if name not in (*OF_SPLITS, *OF_MODEL, *OF_CLASSES, *OF_TRAINING)
)

ALL_SPLITS = "all"

_MAX_CONFUSION_COLUMNS = 20
_WHOLE = "whole.ckpt"


def as_options(settings: Settings) -> DatasetOptions:
    """Returns checked options, with the default and not gin's binding for whatever is missing."""
    return DatasetOptions(**{**DEFAULTS, **settings})


def only(settings: Settings, names: Sequence[str]) -> Settings:
    """Returns the settings that have one of the names."""
    return {name: settings[name] for name in names if name in settings}


def changed(settings: Settings, names: Sequence[str]) -> Settings:
    """Returns the settings that have one of the names, and differ from their default."""
    return {name: value for name, value in only(settings, names).items() if value != DEFAULTS[name]}


def as_bindings(settings: Settings) -> str:
    """Writes settings for a message, as gin has them."""
    return " and ".join(f"dataset.{name} = {value!r}" for name, value in settings.items())


def as_flags(settings: Settings) -> str:
    """Writes settings for a message, as flags to paste."""
    return " ".join(f'--gin_param="dataset.{name}={value!r}"' for name, value in settings.items())


class Reading(NamedTuple):
    """A folder as read with some options, and the messages about it."""

    options: DatasetOptions
    labeled: labeled_images.Labeled
    findings: Findings

    def digests(self, split: str) -> Set[str]:
        """Returns the digests of a split's images with their labels, or without it those of all."""
        splits = self.labeled.splits
        chosen = [splits[split]] if split in splits else splits.values()
        return {item.record.digest for items in chosen for item in items}


class DataReader:
    """Reads one folder for one model.

    Attributes:
      root: The data folder.
      stored: The `dataset.*` settings that the model was trained with.
      overrides: The user's, which hold over any others.
      class_names: The model's.
      decoding: How the images become the model's input.
      last_findings: The messages of the last attempt to read, even if it failed.
    """

    def __init__(
        self, root: Path, metadata: export.Metadata, overrides: Settings, progress: Progress
    ) -> None:
        self.root, self.overrides = root, overrides
        self.stored = {**DEFAULTS, **only(metadata.dataset, list(DEFAULTS))}
        changes = dict(only(overrides, ("bands", "value_range")))
        if "exif" in overrides:
            changes["upright"] = as_options(only(overrides, ["exif"])).upright
        self.decoding = dataclasses.replace(metadata.decoding, **changes)
        self.last_findings = Findings()
        self._model_decoding, self._progress = metadata.decoding, progress
        self.class_names = [class_.name for class_ in metadata.classes]
        self._readings: List[Reading] = []

    def read(self, settings: Settings, with_overrides: bool = True) -> Reading:
        """Reads the folder with some settings, and the defaults for all others."""
        options = as_options({**settings, **(self.overrides if with_overrides else {})})
        decoding = self.decoding if with_overrides else self._model_decoding
        for reading in self._readings:
            if (reading.options, reading.labeled.decoding) == (options, decoding):
                return reading
        findings = self.last_findings = Findings(self._progress)
        labeled = labeled_images.read(self.root, options, findings, self.class_names, decoding)
        self._readings.append(Reading(options, labeled, findings))
        return self._readings[-1]

    def read_as_other_data(self, split: str, findings: Findings) -> Reading:
        """Reads the files for what they are, or else with the settings that training had.

        Args:
          split: The one that is to be scored.
          findings: Is told where the stored settings are applied.

        Raises:
          InputError: If the folder can be read both with and without them, to other labels.
        """
        plain = dict(only(self.stored, OF_MODEL))
        plain.update(only(self.stored, ["working_size", "synthetic"]))
        if "fold" in self.overrides:
            plain["folds"] = self.stored["folds"]
        names = [name for name in OF_FILES if name not in self.overrides]
        of_files, as_in_training = changed(self.stored, names), None
        if of_files:
            with contextlib.suppress(errors.InputError):
                as_in_training = self._read_with_model_classes({**plain, **of_files})
        try:
            reading = self._read_with_model_classes(plain)
        except errors.InputError:
            if as_in_training is None:
                raise
            reading = as_in_training
        # A folder that has the very files which `dataset.annotations` names is laid out that way.
        if as_in_training and (reading is as_in_training or "annotations" in of_files):
            reading = as_in_training
            findings.notes.append(f"As in training, the data is read with {as_bindings(of_files)}.")
        elif as_in_training and as_in_training.digests(split) != reading.digests(split):
            defaults = only(DEFAULTS, list(of_files))
            raise errors.InputError(
                f"The model's training data was read with settings that give other labels in "
                f"{self.root}. If they hold there too, add {as_flags(of_files)}. "
                f"If not, add {as_flags(defaults)}."
            )
        self._refuse_swapped_names(reading)
        return reading

    def _read_with_model_classes(self, settings: Settings) -> Reading:
        """Reads with as much of the stored renames and ignores as leads to the model's classes."""
        rename, ignore = self.stored["rename"] or {}, self.stored["ignore"]
        if not (rename or ignore):
            return self.read(settings)
        self.last_findings = Findings()
        options = as_options({**settings, **self.overrides})
        dataset = registry.read(self.root, options, self.last_findings)
        names = {class_.name for class_ in dataset.classes}
        if names.issubset(self.class_names):
            return self.read(settings)
        rename = {old: new for old, new in rename.items() if old in names}
        names.update((self.overrides.get("rename", rename) or {}).values())
        ignore = [name for name in ignore if name in names]
        return self.read({**settings, "rename": rename, "ignore": ignore})

    def _refuse_swapped_names(self, reading: Reading) -> None:
        """Where a rename only swaps names, the data fits the model with it and without it."""
        rename = self.stored["rename"]
        names = {class_.name for class_ in reading.labeled.dataset.classes}
        is_left_out = not reading.options.rename and "rename" not in self.overrides
        if rename and is_left_out and names.issuperset(rename):
            raise errors.InputError(
                f"{self.root} has the model's classes, both as it is and if they are renamed as in "
                f"training. To rename them, add {as_flags({'rename': rename})}. "
                f"If not, add {as_flags({'rename': None})}."
            )


def read(
    reader: DataReader, split: Optional[str], saved_model: Path, findings: Findings
) -> Tuple[str, List[Record]]:
    """Returns a split's name and its labelled images.

    Args:
      reader: Has the folder, the model's settings and the user's.
      split: Its name, or ALL_SPLITS. None takes test, or all of a folder that has no splits.
      saved_model: The model's folder, which tells what it has trained on.
      findings: Takes the warnings and notes, also if an error follows.

    Raises:
      InputError: If the folder cannot be read, or lacks the split, or the model has seen all of it.
    """
    trained_on, is_default, split = training_images.read(saved_model), not split, split or "test"
    try:
        if trained_on and _is_training_data(reader, trained_on):
            splits = _splits_of_training_data(reader, split, trained_on, findings)
        else:
            splits = _splits_of_other_data(reader, split, trained_on is not None, findings)
    except errors.InputError:
        findings.warnings += reader.last_findings.warnings
        raise
    splits = {name: items for name, items in splits.items() if items}
    split = ALL_SPLITS if is_default and list(splits) == ["train"] else split
    splits[ALL_SPLITS] = [item for items in splits.values() for item in items]
    if not splits.get(split):
        raise errors.InputError(
            f"--split: {reader.root} has no labelled '{split}' split. "
            f"{errors.suggest(split, splits)}"
        )
    items = splits[split]
    if split == "train":
        return split, [item.record for item in items]
    companions = [] if split == ALL_SPLITS else splits.get("train", [])
    seen = seen_images.among(items, saved_model, reader.class_names, reader.decoding, companions)
    if len(seen) == len(items):
        raise _all_seen(reader, split)
    if seen:
        names = errors.short_list(items[index].record.name for index in sorted(seen))
        findings.notes.append(
            f"Left out, as the model has trained on them or on a copy: {len(seen)} ({names})."
        )
    return split, [item.record for index, item in enumerate(items) if index not in seen]


def _all_seen(reader: DataReader, split: str) -> errors.InputError:
    return errors.InputError(
        f"--split={split}: the model has trained on all of these images in {reader.root}, so they "
        "give no fair score. The run's report has one. Give other data, or --split=train to score "
        "the training images."
    )


def _is_training_data(reader: DataReader, trained_on: training_images.TrainingImages) -> bool:
    """Whether train has most of the training images, so that a few may have been edited since."""
    try:
        present = reader.read(reader.stored, with_overrides=False).digests("train")
    except errors.InputError:
        return False
    trained = trained_on.train.values()
    return 2 * sum(digest in present for digest in trained) > len(trained)


def _splits_of_training_data(
    reader: DataReader, split: str, trained_on: training_images.TrainingImages, findings: Findings
) -> labeled_images.Splits:
    uncut = only(DEFAULTS, OF_SPLITS) if split == ALL_SPLITS else {}
    reading = reader.read({**reader.stored, **uncut})
    is_users_choice = bool(only(reader.overrides, OF_SPLITS))
    splits = _splits_of(reading, is_users_choice and split != ALL_SPLITS, findings)
    has_own_val = "val" in splits and not reading.options.folds
    if has_own_val or is_users_choice or split not in ("train", "val"):
        return splits
    if not trained_on.val and split == "val":
        raise _all_seen(reader, split)
    # By the record, since holding out afresh would choose others once labels have been added.
    labeled, splits["train"], splits["val"] = splits["train"], [], []
    for item in labeled:
        was_held_out = training_images.name_key(item.record) in trained_on.val
        splits["val" if was_held_out else "train"].append(item)
    if trained_on.val:
        options = reading.options
        fold = f", as fold {options.fold} of {options.folds}" if options.folds else ""
        findings.notes.append(
            f"This is the model's training data, so val is the {len(splits['val'])} train images "
            f"that training held out{fold}."
        )
    return splits


def _splits_of_other_data(
    reader: DataReader, split: str, is_known_to_be_other: bool, findings: Findings
) -> labeled_images.Splits:
    reading = reader.read_as_other_data(split, findings)
    is_users_choice = bool(only(reader.overrides, ("folds", "fold", "val_fraction")))
    needs_val = split == "val" and "val" not in reading.labeled.splits
    if needs_val:
        stored = only(reader.stored, OF_SPLITS)
        reading = reader.read({**dataclasses.asdict(reading.options), **stored})
        applied = changed(dataclasses.asdict(reading.options), OF_SPLITS)
        how = f", with {as_bindings(applied)}" if applied else ""
        findings.warnings.append(
            f"{reader.root} has no val split, so part of its train split is held out and "
            f"scored{how}. --split=all scores every image."
        )
    elif (
        split == "val" and reader.stored["folds"] and not (is_known_to_be_other or is_users_choice)
    ):
        flags = as_flags(changed(reader.stored, OF_SPLITS))
        findings.notes.append(
            "This is the folder's own val split. If the model was trained on this folder, its fold "
            f"is scored with {flags}."
        )
    return _splits_of(reading, needs_val or is_users_choice, findings)


def _splits_of(reading: Reading, is_cut: bool, findings: Findings) -> labeled_images.Splits:
    """Returns the folder's own splits, or those that training would make of them."""
    findings.warnings += reading.findings.warnings
    findings.notes += reading.findings.notes
    items = [item for split in reading.labeled.splits.values() for item in split]
    image_scaling.warn(items, reading.labeled.decoding, findings)
    if is_cut:
        return splitting.split(reading.labeled, reading.options, findings).parts
    return dict(reading.labeled.splits)


def evaluate(
    model: models.Choice,
    data_dir: Optional[Path],
    split_name: Optional[str],
    bindings: Sequence[str],
    console: Console,
) -> Dict[str, Any]:
    """Does what `api.evaluate` does."""
    saved_model, findings = model.saved_model(), Findings()
    predictor = models.load(saved_model, model.precision, console)
    metadata = predictor.metadata
    task = _task_of(saved_model, metadata, bindings, console)
    overrides = _dataset_overrides(bindings, metadata, findings)
    reader = DataReader(data_loading.data_root(data_dir), metadata, overrides, console.progress)
    try:
        split_name, split = read(reader, split_name, saved_model, findings)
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
) -> Settings:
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
    return metric_values.of_eval_result(result)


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
