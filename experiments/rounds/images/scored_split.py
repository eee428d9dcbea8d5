"""Chooses the images that `evaluate` scores.

The model's own training data is read and split as it was in training. Any other folder keeps its
own splits, and gives up part of its train split only if 'val' is asked for and it has none. Only
'train' has images that the model has trained on.
"""

import dataclasses
from pathlib import Path
from typing import List

from naive_student.base import errors
from naive_student.experiments.rounds.images import data_reader, seen_images
from naive_student.experiments.rounds.images.data_reader import (
    OF_SPLITS,
    DataReader,
    Reading,
    changed,
    only,
)
from naive_student.experiments.store import training_images
from naive_student.experiments.store.training_images import TrainingImages
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.preparation import image_scaling, splitting
from naive_student.input_fns.preparation.labeled_images import Splits
from naive_student.input_fns.records import Record

ALL_SPLITS = "all"


def read(reader: DataReader, split: str, saved_model: Path, findings: Findings) -> List[Record]:
    """Returns a split's labelled images.

    Args:
      reader: Has the folder, the model's settings and the user's.
      split: Its name, or ALL_SPLITS.
      saved_model: The model's folder, which tells what it has trained on.
      findings: Takes the warnings and notes, also if an error follows.

    Raises:
      InputError: If the folder cannot be read, or lacks the split, or the model has seen all of it.
    """
    trained_on = training_images.read(saved_model)
    try:
        if trained_on and _is_training_data(reader, trained_on):
            splits = _splits_of_training_data(reader, split, trained_on, findings)
        else:
            splits = _splits_of_other_data(reader, split, trained_on is not None, findings)
    except errors.InputError:
        findings.warnings += reader.last_findings.warnings
        raise
    splits = {name: items for name, items in splits.items() if items}
    splits[ALL_SPLITS] = [item for items in splits.values() for item in items]
    if not splits.get(split):
        raise errors.InputError(
            f"--split: {reader.root} has no labelled '{split}' split. "
            f"{errors.suggest(split, splits)}"
        )
    items = splits[split]
    if split == "train":
        return [item.record for item in items]
    companions = [] if split == ALL_SPLITS else splits.get("train", [])
    seen = seen_images.among(items, saved_model, reader.class_names, reader.decoding, companions)
    if len(seen) == len(items):
        raise _all_seen(reader, split)
    if seen:
        names = errors.short_list(items[index].record.name for index in sorted(seen))
        findings.notes.append(
            f"Left out, as the model has trained on them or on a copy: {len(seen)} ({names})."
        )
    return [item.record for index, item in enumerate(items) if index not in seen]


def _all_seen(reader: DataReader, split: str) -> errors.InputError:
    return errors.InputError(
        f"--split={split}: the model has trained on all of these images in {reader.root}, so they "
        "give no fair score. The run's report has one. Give other data, or --split=train to score "
        "the training images."
    )


def _is_training_data(reader: DataReader, trained_on: TrainingImages) -> bool:
    """Whether train has most of the training images, so that a few may have been edited since."""
    try:
        present = reader.read(reader.stored, with_overrides=False).digests("train")
    except errors.InputError:
        return False
    trained = trained_on.train.values()
    return 2 * sum(digest in present for digest in trained) > len(trained)


def _splits_of_training_data(
    reader: DataReader, split: str, trained_on: TrainingImages, findings: Findings
) -> Splits:
    uncut = only(data_reader.DEFAULTS, OF_SPLITS) if split == ALL_SPLITS else {}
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
) -> Splits:
    reading = reader.read_as_other_data(split, findings)
    is_users_choice = bool(only(reader.overrides, ("folds", "fold", "val_fraction")))
    needs_val = split == "val" and "val" not in reading.labeled.splits
    if needs_val:
        stored = only(reader.stored, OF_SPLITS)
        reading = reader.read({**dataclasses.asdict(reading.options), **stored})
        applied = changed(dataclasses.asdict(reading.options), OF_SPLITS)
        how = f", with {data_reader.as_bindings(applied)}" if applied else ""
        findings.warnings.append(
            f"{reader.root} has no val split, so part of its train split is held out and "
            f"scored{how}. --split=all scores every image."
        )
    elif (
        split == "val" and reader.stored["folds"] and not (is_known_to_be_other or is_users_choice)
    ):
        flags = data_reader.as_flags(changed(reader.stored, OF_SPLITS))
        findings.notes.append(
            "This is the folder's own val split. If the model was trained on this folder, its fold "
            f"is scored with {flags}."
        )
    return _splits_of(reading, needs_val or is_users_choice, findings)


def _splits_of(reading: Reading, is_cut: bool, findings: Findings) -> Splits:
    """Returns the folder's own splits, or those that training would make of them."""
    findings.warnings += reading.findings.warnings
    findings.notes += reading.findings.notes
    items = [item for split in reading.labeled.splits.values() for item in split]
    image_scaling.warn(items, reading.labeled.decoding, findings)
    if is_cut:
        return splitting.split(reading.labeled, reading.options, findings).parts
    return dict(reading.labeled.splits)
