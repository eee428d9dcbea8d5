"""Gives a data set a validation split, and warns where training images leak into a scored one."""

import collections
from pathlib import Path
from typing import Callable, Dict, List, Optional, Sequence, Set

from naive_student import errors, files
from naive_student.input_fns import records, spec
from naive_student.input_fns.datasets.folder_readers import class_folders
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import (
    copies,
    holdout,
    inspection,
    unlabeled,
)
from naive_student.input_fns.preparation.similarity import near_duplicates

Splits = Dict[str, List[inspection.Inspected]]


# Returns the groups of each part that may be held out: of every fold, or of the one val split.
_Partition = Callable[[Sequence[holdout.Group]], List[List[holdout.Group]]]


def ensure_split(
    dataset: spec.DatasetSpec,
    splits: Splits,
    options: DatasetOptions,
    findings: Findings,
    twin_folds: Optional[int] = None,
    earlier: Optional[records.Data] = None,
) -> List[List[str]]:
    """Moves a fold of 'train' to 'val' if folds are set, or a share of it if there is no 'val'.

    It also warns of any image that is there twice, with different labels.

    Args:
      dataset: As its reader gave it.
      splits: Is changed.
      options: The share, or the folds.
      findings: Is told what is held out.
      twin_folds: Where a share is moved, it becomes the first of up to this many folds.
      earlier: The data of the run that this one goes on from. Its images keep their folds, or their
        side of its split.

    Returns:
      The names in each of those folds, if there are any.

    Raises:
      InputError: If a fold would be empty.
    """
    _warn_of_conflicting_labels(splits, findings)
    by_class = dataset.format == class_folders.NAME
    if options.folds and "train" in splits:
        _hold_out_fold(splits, by_class, options, findings)
    elif "val" not in splits and len(splits.get("train", ())) > 1:
        kept = _kept_parts(splits["train"], earlier, twin_folds) if earlier else []
        split = holdout.stratified_split if by_class else holdout.split
        parts = kept or _partition(splits["train"], lambda of: [split(of, options.val_fraction)])
        _move_to_val(splits, parts[0], by_class)
        names, folds = [item.record.name for item in splits["val"]], []
        if twin_folds:
            others = parts[1:] or _other_folds(splits["train"], by_class, twin_folds)
            folds = [names, *(_names_in(fold) for fold in others if fold)]
        note = (
            f"There is no validation split, so {len(names)} of the labelled images are held out: "
            f"{errors.short_list(names)}."
        )
        if folds:
            note += (
                f" That is the first of {len(folds)} folds, on each of which a twin of the model "
                "is scored. The model itself trains on every label."
            )
        findings.notes.append(note)
        return folds
    return []


def _kept_parts(
    labeled: Sequence[inspection.Inspected], earlier: records.Data, twin_folds: Optional[int]
) -> List[List[holdout.Group]]:
    """Returns an earlier run's folds, or else its val split, or nothing if they no longer fit.

    A new image joins its copies, or else the smallest fold. With a val split it is trained on.
    """
    old_parts = earlier.folds or [[record.name for record in earlier.val]]
    has_folds = bool(earlier.folds and twin_folds)
    old_parts = old_parts if has_folds else old_parts[:1]
    old_records = [*earlier.train, *earlier.val]
    new_name = records.names_now(old_records, [item.record for item in labeled])
    part_by_name = {
        new_name[name]: index
        for index, part in enumerate(old_parts)
        for name in part
        if name in new_name
    }
    sizes = [list(part_by_name.values()).count(index) for index in range(len(old_parts))]
    known_names = set(new_name.values())
    for indices in copies.find_groups([labeled]):
        names = [labeled[index].record.name for index in indices]
        part = next((part_by_name[name] for name in names if name in part_by_name), None)
        if part is None and has_folds:
            part = sizes.index(min(sizes))
        for name in names:
            if (
                part is not None
                and name not in part_by_name
                and (has_folds or name not in known_names)
            ):
                part_by_name[name] = part
                sizes[part] += 1
    parts: List[List[holdout.Group]] = [[] for _ in old_parts]
    for item in labeled:
        if item.record.name in part_by_name:
            parts[part_by_name[item.record.name]].append(holdout.Group(item.record.name, [item]))
    return parts if 0 < len(parts[0]) < len(labeled) else []


def _names_in(groups: Sequence[holdout.Group]) -> List[str]:
    return [item.record.name for group in groups for item in group.members]


def _other_folds(
    labeled: Sequence[inspection.Inspected], by_class: bool, total: int
) -> List[List[holdout.Group]]:
    """Cuts the images that are not in the first fold into the others."""
    cut = holdout.stratified_folds if by_class else holdout.folds
    return _partition(labeled, lambda groups: cut(groups, min(total - 1, len(labeled))))


def _hold_out_fold(
    splits: Splits, by_class: bool, options: DatasetOptions, findings: Findings
) -> None:
    count, labeled = options.folds or 1, splits["train"]
    options.require("folds", count <= len(labeled), f"at most the {len(labeled)} train labels")
    remark = " The data's own val split is not used." if "val" in splits else ""
    cut = holdout.stratified_folds if by_class else holdout.folds
    folds = _partition(labeled, lambda groups: cut(groups, count))
    groups = [group for fold in folds for group in fold]
    options.require(
        "folds", all(folds), f"at most the {len(groups)} train images that are not alone in a class"
    )
    _move_to_val(splits, folds[options.fold], by_class)
    findings.notes.append(
        f"Fold {options.fold} of {count} holds out {len(splits['val'])} train images: "
        f"{errors.short_list(item.record.name for item in splits['val'])}.{remark}"
    )
    if holdout.clip_count(groups) < count:
        findings.notes.append(
            "The names show fewer clips than folds, so the folds are unbroken blocks of frames."
        )


def _partition(
    labeled: Sequence[inspection.Inspected], partition: _Partition
) -> List[List[holdout.Group]]:
    """Partitions the images one by one, or by groups of copies if that would separate some.

    Where there are too few groups to fill every part, copies are separated after all, and
    `warn_of_leaks` says so.
    """
    parts = partition([holdout.Group(item.record.name, [item]) for item in labeled])
    part_by_name = {group.name: index for index, part in enumerate(parts) for group in part}
    groups = []
    for indices in copies.find_groups([labeled]):
        members = [labeled[index] for index in indices]
        groups.append(holdout.Group(copies.original_name(members[0].record.name), members))
    if all(
        len({part_by_name.get(item.record.name) for item in group.members}) == 1 for group in groups
    ):
        return parts
    grouped_parts = partition(groups)
    return grouped_parts if all(grouped_parts) else parts


def _move_to_val(splits: Splits, groups: Sequence[holdout.Group], by_class: bool) -> None:
    """Leaves both splits in the natural order of the names, class by class if `by_class`."""
    val_names = set(_names_in(groups))
    sections = collections.defaultdict(list)
    for item in splits["train"]:
        sections[holdout.class_of(item) if by_class else 0].append(item)
    ordered = [
        item
        for section in sections.values()
        for item in sorted(section, key=lambda item: holdout.natural_order(item.record.name))
    ]
    splits["train"] = [item for item in ordered if item.record.name not in val_names]
    splits["val"] = [item for item in ordered if item.record.name in val_names]


def _warn_of_conflicting_labels(splits: Splits, findings: Findings) -> None:
    by_pixels = collections.defaultdict(list)
    for split, items in splits.items():
        for item in items:
            by_pixels[near_duplicates.pixel_digest_of(item.thumbnail)].append((split, item.record))
    conflicts = []
    for twins in by_pixels.values():
        if len(twins) > 1:
            # The cache stores equal class ids as equal files.
            name_by_label: Dict[str, str] = {}
            for split, record in twins:
                label_digest = files.digest_files([Path(str(record.label))])
                name_by_label.setdefault(label_digest, f"{split} image {record.name}")
            if len(name_by_label) > 1:
                conflicts.append(" = ".join(list(name_by_label.values())[:3]))
    if conflicts:
        findings.warnings.append(
            f"Images that are there twice, with different labels: {len(conflicts)}. "
            f"{errors.short_list(conflicts)}. Keep the one whose label is right."
        )


def warn_of_leaks(splits: Splits, reader: unlabeled.FrameReader, findings: Findings) -> None:
    """Warns of labelled training images that repeat a validation or test image, or are its copy."""
    matches = [(item.record.name, reader.find_leak(item.thumbnail)) for item in splits["train"]]
    leaks = [f"{name} ({leaked})" for name, leaked in matches if leaked]
    if leaks:
        findings.warnings.append(
            f"Training images that repeat a scored image: {len(leaks)}. "
            f"{errors.short_list(leaks)}. Scores will read too high until one of each pair is "
            "removed."
        )
    separated = _separated_copies(splits, reported={name for name, leaked in matches if leaked})
    if separated:
        findings.warnings.append(
            "Training images that are augmented copies of a scored image, by their names or "
            f"their pixels: {len(separated)}. {errors.short_list(separated)}. Scores will read "
            "too high while copies lie on both sides. Keep each image's copies in one split."
        )


def _separated_copies(splits: Splits, reported: Set[str]) -> List[str]:
    """Names each training image that has a copy in val or test, but for those in `reported`."""
    names = [(split, item.record.name) for split, items in splits.items() for item in items]
    separated = []
    for indices in copies.find_groups(list(splits.values())):
        members = [names[index] for index in indices]
        scored = [f"{split} image {name}" for split, name in members if split in ("val", "test")]
        if scored:
            trained = [name for split, name in members if split == "train"]
            separated += [f"{name} ({scored[0]})" for name in trained if name not in reported]
    return separated
