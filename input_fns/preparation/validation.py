"""Gives a data set a validation split, and warns where training images leak into a scored one."""

from typing import Dict, List

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.folder_readers import class_folders
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import holdout, inspection, unlabeled

Splits = Dict[str, List[inspection.Inspected]]


def ensure_split(
    dataset: spec.DatasetSpec, splits: Splits, options: DatasetOptions, findings: Findings
) -> None:
    """Moves a fold of 'train' to 'val' if folds are set, or a share of it if there is no 'val'."""
    if options.folds and "train" in splits:
        _hold_out_fold(dataset, splits, options, findings)
    elif "val" not in splits and len(splits.get("train", ())) > 1:
        _hold_out(dataset, splits, lambda items: holdout.split(items, options.val_fraction))
        findings.notes.append(
            f"There is no validation split, so {len(splits['val'])} of the labelled images are "
            f"held out: {errors.short_list(item.record.name for item in splits['val'])}."
        )


def _hold_out(dataset: spec.DatasetSpec, splits: Splits, splitter: holdout.Splitter) -> None:
    """Moves part of the train split to val, class by class for classification data."""
    if dataset.format == class_folders.NAME:
        splits["train"], splits["val"] = holdout.stratified(splits["train"], splitter)
    else:
        splits["train"], splits["val"] = splitter(splits["train"])


def _hold_out_fold(
    dataset: spec.DatasetSpec, splits: Splits, options: DatasetOptions, findings: Findings
) -> None:
    count, labeled = options.folds or 1, splits["train"]
    options.require("folds", count <= len(labeled), f"at most the {len(labeled)} train labels")
    remark = " The data's own val split is not used." if "val" in splits else ""
    _hold_out(dataset, splits, lambda items: holdout.fold(items, count, options.fold))
    findings.notes.append(
        f"Fold {options.fold} of {count} holds out {len(splits['val'])} train images: "
        f"{errors.short_list(item.record.name for item in splits['val'])}.{remark}"
    )
    if holdout.clip_count(labeled) < count:
        findings.notes.append(
            "The names show fewer clips than folds, so the folds are unbroken blocks of frames."
        )


def warn_of_leaks(splits: Splits, reader: unlabeled.FrameReader, findings: Findings) -> None:
    """Warns of labelled training images that repeat a validation or test image."""
    matches = [(item.record.name, reader.find_leak(item.thumbnail)) for item in splits["train"]]
    leaks = [f"{name} ({leaked})" for name, leaked in matches if leaked]
    if leaks:
        findings.warnings.append(
            f"Training images that repeat a scored image: {len(leaks)}. "
            f"{errors.short_list(leaks)}. Scores will read too high until one of each pair is "
            "removed."
        )
