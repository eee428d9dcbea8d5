"""Chooses the images that `evaluate` scores.

The model's own training data is read and split as it was in training. Any other folder keeps its
own splits, and gives up part of its train split only if 'val' is asked for and it has none.
"""

import dataclasses
import re
from typing import Dict, List, Optional

from naive_student import errors
from naive_student.experiments.evaluation import dataset_settings
from naive_student.experiments.evaluation.data_reader import DataReader, Reading
from naive_student.experiments.evaluation.dataset_settings import OF_SPLITS, changed, only
from naive_student.experiments.store import training_images
from naive_student.experiments.store.training_images import TrainingImages
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.records import Record

ALL_SPLITS = "all"

# Reading a folder notes what it holds out, which is passed on only where that is what gets scored.
_HOLD_OUT_NOTE = re.compile(r"held out|holds out|\bfolds\b")


def read(
    reader: DataReader, split: str, trained_on: Optional[TrainingImages], findings: Findings
) -> List[Record]:
    """Returns a split's labelled images.

    Args:
      reader: Has the folder, the model's settings and the user's.
      split: Its name, or ALL_SPLITS.
      trained_on: The model's training images, if they are known.
      findings: Takes the warnings and notes, also if an error follows.

    Raises:
      InputError: If the folder cannot be read, or lacks the split.
    """
    try:
        if trained_on and _is_training_data(reader, trained_on):
            splits = _splits_of_training_data(reader, split, trained_on, findings)
        else:
            splits = _splits_of_other_data(reader, split, trained_on is not None, findings)
    except errors.InputError:
        findings.warnings += reader.last_findings.warnings
        raise
    splits = {name: records for name, records in splits.items() if records}
    splits[ALL_SPLITS] = [record for records in splits.values() for record in records]
    if not splits.get(split):
        raise errors.InputError(
            f"--split: {reader.root} has no labelled '{split}' split. "
            f"{errors.suggest(split, splits)}"
        )
    if trained_on and split in ("val", "test"):
        digests = set(trained_on.train.values())
        seen = [record.name for record in splits[split] if record.digest in digests]
        if seen:
            findings.warnings.append(
                f"The model was trained on {len(seen)} of these images "
                f"({errors.short_list(seen)}), so its scores read too high."
            )
    return splits[split]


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
) -> Dict[str, List[Record]]:
    uncut = only(dataset_settings.DEFAULTS, OF_SPLITS) if split == ALL_SPLITS else {}
    reading = reader.read({**reader.stored, **uncut})
    is_users_choice = bool(only(reader.overrides, OF_SPLITS))
    splits = _splits_with_messages(reading, is_users_choice, findings)
    if reading.has_own_val or is_users_choice or split not in ("train", "val"):
        return splits
    if not trained_on.val:
        findings.notes.append(
            "The model has trained on every label of this data. For a fair score, see the run's "
            "report, where its twins are scored."
        )
        return reading.splits(with_hold_out=split == "val")
    # By the record, since holding out afresh would choose others once labels have been added.
    labeled, splits["train"], splits["val"] = splits["train"], [], []
    for record in labeled:
        was_held_out = training_images.name_key(record) in trained_on.val
        splits["val" if was_held_out else "train"].append(record)
    options = reading.options
    fold = f", as fold {options.fold} of {options.folds}" if options.folds else ""
    findings.notes.append(
        f"This is the model's training data, so val is the {len(splits['val'])} train images that "
        f"training held out{fold}."
    )
    return splits


def _splits_of_other_data(
    reader: DataReader, split: str, is_known_to_be_other: bool, findings: Findings
) -> Dict[str, List[Record]]:
    reading = reader.read_as_other_data(split, findings)
    is_users_choice = bool(only(reader.overrides, ("folds", "fold", "val_fraction")))
    needs_val = split == "val" and "val" not in reading.labeled.dataset.splits
    if needs_val:
        stored = only(reader.stored, OF_SPLITS)
        reading = reader.read({**dataclasses.asdict(reading.options), **stored})
        applied = changed(dataclasses.asdict(reading.options), OF_SPLITS)
        how = f", with {dataset_settings.as_bindings(applied)}" if applied else ""
        findings.warnings.append(
            f"{reader.root} has no val split, so part of its train split is held out and "
            f"scored{how}. --split=all scores every image."
        )
    elif (
        split == "val" and reader.stored["folds"] and not (is_known_to_be_other or is_users_choice)
    ):
        flags = dataset_settings.as_flags(changed(reader.stored, OF_SPLITS))
        findings.notes.append(
            "This is the folder's own val split. If the model was trained on this folder, its fold "
            f"is scored with {flags}."
        )
    return _splits_with_messages(reading, needs_val or is_users_choice, findings)


def _splits_with_messages(
    reading: Reading, with_hold_out: bool, findings: Findings
) -> Dict[str, List[Record]]:
    findings.warnings += reading.findings.warnings
    findings.notes += [
        note for note in reading.findings.notes if with_hold_out or not _HOLD_OUT_NOTE.search(note)
    ]
    return reading.splits(with_hold_out)
