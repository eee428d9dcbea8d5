"""Decides which labelled images are trained on and which are scored. No other place does.

No model is scored on an image that it has seen: not the image itself, a copy or a repeat of it, nor
the frames next to it where a clip has to be cut.
"""

import collections
from typing import Dict, List, NamedTuple, Optional, Sequence, Set, Tuple

from naive_student import errors
from naive_student.input_fns import records
from naive_student.input_fns.datasets.folder_readers import class_folders
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions, UnlabeledOptions
from naive_student.input_fns.preparation import clips, copies, holdout
from naive_student.input_fns.preparation.holdout import Group
from naive_student.input_fns.preparation.inspection import Inspected
from naive_student.input_fns.preparation.labeled_images import Labeled, Splits

# Where each frame of a slow video passes for a copy of the next, only exact copies are grouped.
_EXACT_COPY_THRESHOLD = 0.02

NameLists = Sequence[Sequence[str]]


class Split(NamedTuple):
    """The decision.

    Attributes:
      parts: The images of 'train', 'val' and 'test'. With cross-validation, 'val' is the first
        fold and 'train' is all the others.
      folds: With cross-validation, the names in each fold.
      gaps: For each fold, or for a held-out 'val', the names of the images that are too close to
        it for its model to train on.
      val_fraction: `dataset.val_fraction`, if that chose 'val'.
    """

    parts: Splits
    folds: NameLists = ()
    gaps: NameLists = ()
    val_fraction: Optional[float] = None


def split(
    labeled: Labeled,
    options: DatasetOptions,
    findings: Findings,
    fold_count: Optional[int] = None,
    earlier: Optional[records.Data] = None,
    resumed: Optional[records.Data] = None,
) -> Split:
    """Keeps the data's own splits apart, and cuts 'train' if it must give the validation images.

    Args:
      labeled: The images, in the splits that their folders give them.
      options: The share to hold out, or the one fold to validate on.
      findings: Is told what is held out, and what is left out.
      fold_count: The folds of a cross-validation, which then stands in for a held-out share.
      earlier: The data of the run that this one goes on from. Its images keep their folds, or their
        side of its split, unless the number of folds or the share has changed.
      resumed: The data that this run was started with, under the same settings. If the images are
        the same, they are cut exactly as they were then.

    Raises:
      InputError: If `dataset.folds` cannot be filled.
    """
    parts = dict(labeled.splits)
    remark = ""
    if options.folds and parts.pop("val", None):
        remark = " The data's own val split is not used."
    parts = _without_repeats(parts, labeled, findings)
    train = parts.get("train", [])
    if "val" in parts or not train:
        return Split(parts)
    fold_count = None if options.folds else fold_count
    val_fraction = None if options.folds or fold_count else options.val_fraction
    by_class = labeled.dataset.format == class_folders.NAME
    if resumed and _fits(resumed, train, bool(fold_count)):
        held_out = _held_out_of(resumed)
        gaps = resumed.gaps or [[] for _ in held_out]
    else:
        groups = _groups(train, labeled)
        if options.folds:
            chosen = [_chosen_fold(groups, by_class, options)]
        else:
            chosen = _kept(groups, resumed or earlier, fold_count, val_fraction)
            chosen = chosen or _cut(groups, by_class, fold_count, options.val_fraction)
        held_out, gaps = _with_gaps(chosen, groups, labeled)
    if not held_out:
        return Split(parts)

    in_val, left_out = set(held_out[0]), set(() if fold_count else gaps[0])
    ordered = [item for item in _ordered(train, by_class) if item.record.name not in left_out]
    parts["train"] = [item for item in ordered if item.record.name not in in_val]
    parts["val"] = [item for item in ordered if item.record.name in in_val]
    findings.notes.append(_describe(_names(parts["val"]), gaps, options, bool(fold_count)) + remark)
    return Split(parts, held_out if fold_count else (), gaps, val_fraction)


def repeated_among(
    originals: Sequence[Inspected], others: Sequence[Inspected], decoding: Decoding
) -> Dict[int, Inspected]:
    """Returns, by its index, the original of each of `others` that is a copy or a repeat of one."""
    if not (originals and others):
        return {}
    threshold = UnlabeledOptions().leak_threshold
    repeats = copies.find_repeats(originals, others, decoding, threshold)
    found = {index: original for index, original in enumerate(repeats) if original}
    for first, *rest in copies.find_groups([originals, others], decoding):
        if first < len(originals):
            for index in (index - len(originals) for index in rest if index >= len(originals)):
                found.setdefault(index, originals[first])
    return dict(sorted(found.items()))


def _without_repeats(parts: Splits, labeled: Labeled, findings: Findings) -> Splits:
    """Takes the repeats of test images out of val, and those of both out of train."""
    parts = dict(parts)
    for name, scored_name in (("val", "test"), ("train", "val"), ("train", "test")):
        own, scored = parts.get(name, []), parts.get(scored_name, [])
        repeats = repeated_among(scored, own, labeled.decoding)
        # Tools that demand a validation split are often given the training images once more.
        if name == "train" and len(repeats) == len(own):
            name, scored_name, own, scored = scored_name, name, scored, own
            repeats = repeated_among(scored, own, labeled.decoding)
        if repeats:
            pairs = [
                f"{own[index].record.name} ({scored_name} image {original.record.name})"
                for index, original in repeats.items()
            ]
            findings.warnings.append(
                f"Left out of {name}, as they repeat a {scored_name} image or are a copy of one: "
                f"{len(pairs)}. {errors.short_list(pairs)}."
            )
            parts[name] = [item for index, item in enumerate(own) if index not in repeats]
    return {name: items for name, items in parts.items() if items}


def _names(items: Sequence[Inspected]) -> List[str]:
    return [item.record.name for item in items]


def _held_out_of(data: records.Data) -> NameLists:
    return data.folds or [[record.name for record in data.val]]


def _fits(resumed: records.Data, train: Sequence[Inspected], has_folds: bool) -> bool:
    """Whether a run has cut these very images, and in the same manner."""
    names = [record.name for record in [*resumed.train, *resumed.val]]
    if resumed.gaps and not resumed.folds:
        names += resumed.gaps[0]
    return sorted(names) == sorted(_names(train)) and bool(resumed.folds) == has_folds


def _groups(train: Sequence[Inspected], labeled: Labeled) -> List[Group]:
    found = copies.find_groups([train], labeled.decoding)
    if len(found) == 1:
        found = copies.find_groups([train], labeled.decoding, _EXACT_COPY_THRESHOLD)
    groups = []
    for indices in found:
        members = [train[index] for index in indices]
        name = members[0].record.name
        groups.append(Group(copies.original_name(name) if members[1:] else name, members))
    return groups


def _chosen_fold(groups: Sequence[Group], by_class: bool, options: DatasetOptions) -> List[Group]:
    count = options.folds or 1
    copies_apart = ", copies apart" if any(group.members[1:] for group in groups) else ""
    limit = f"at most the {len(groups)} train labels{copies_apart}"
    options.require("folds", count <= len(groups), limit)
    folds = (holdout.stratified_folds if by_class else holdout.folds)(groups, count)
    limit = f"at most the {sum(map(len, folds))} train images that are not alone in a class"
    options.require("folds", all(folds), limit)
    return folds[options.fold]


def _cut(
    groups: Sequence[Group], by_class: bool, fold_count: Optional[int], val_fraction: float
) -> List[List[Group]]:
    if not fold_count:
        return [(holdout.stratified_share if by_class else holdout.share)(groups, val_fraction)]
    cut = holdout.stratified_folds if by_class else holdout.folds
    folds = [fold for fold in cut(groups, min(fold_count, len(groups))) if fold]
    return holdout.best_first(folds) if folds else []


def _kept(
    groups: Sequence[Group],
    earlier: Optional[records.Data],
    fold_count: Optional[int],
    val_fraction: Optional[float],
) -> List[List[Group]]:
    """Returns an earlier run's folds, or else its held-out share, or nothing if they do not fit.

    A new image joins its copies. Else it joins the fold that has all of its clip, or the smallest.
    With a held-out share it is trained on.
    """
    if not earlier or len(earlier.folds) != (fold_count or 0):
        return []
    if earlier.val_fraction not in (None, val_fraction):
        return []
    current = [item.record for item in holdout.members_of(groups)]
    new_name = records.names_now([*earlier.train, *earlier.val], current)
    old_parts = _held_out_of(earlier)
    part_by_name = {
        new_name[name]: index
        for index, part in enumerate(old_parts)
        for name in part
        if name in new_name
    }
    parts_by_clip = collections.defaultdict(set)
    for name, index in part_by_name.items():
        parts_by_clip[clips.clip_of(name)].add(index)
    parts: List[List[Group]] = [[] for _ in old_parts]
    new_clips = collections.defaultdict(list)
    trained_names = set(new_name.values()).difference(part_by_name)
    for group in groups:
        names, clip = _names(group.members), clips.clip_of(group.name)
        homes = {part_by_name[name] for name in names if name in part_by_name}
        if not homes and fold_count and len(parts_by_clip[clip]) == 1:
            homes = parts_by_clip[clip]
        if homes and not trained_names.intersection(names):
            parts[min(homes)].append(group)
        elif fold_count:
            new_clips[group.name if parts_by_clip[clip] else clip].append(group)
    holdout.fill(parts, list(new_clips.values()))
    is_lopsided = max(map(len, parts)) > holdout.MAX_PART_SHARE * len(groups)
    return parts if all(parts) and not is_lopsided else []


def _with_gaps(
    chosen: Sequence[Sequence[Group]], groups: Sequence[Group], labeled: Labeled
) -> Tuple[NameLists, NameLists]:
    """Returns the names in each part and in its gap, where both sides have labelled pixels.

    The gap has all repeats of the part's images. It has the frames near them in time too, but
    those take no more than half of what is left.
    """
    items = holdout.members_of(groups)
    timeline, threshold = clips.Timeline(items), UnlabeledOptions().leak_threshold
    with_copies = {item.record.name: group.members for group in groups for item in group.members}
    held_out, gaps = [], []
    for part in map(holdout.members_of, filter(None, chosen)):
        names = set(_names(part))
        rest = [item for item in items if item.record.name not in names]
        originals = copies.find_repeats(part, rest, labeled.decoding, threshold)
        gap: Set[str] = set()
        for item, original in zip(rest, originals):
            if original:
                gap.update(_names(with_copies[item.record.name]))
        largest_gap = (len(gap) + len(rest)) / 2
        for name in timeline.near(names):
            added = set(_names(with_copies[name])) - gap
            if len(gap) + len(added) <= largest_gap:
                gap |= added
        trained = [item for item in rest if item.record.name not in gap]
        if all(any(any(item.record.pixels) for item in side) for side in (part, trained)):
            held_out.append(sorted(names, key=clips.natural_order))
            gaps.append(sorted(gap, key=clips.natural_order))
    return held_out, gaps


def _ordered(items: Sequence[Inspected], by_class: bool) -> List[Inspected]:
    """Sorts the images in the natural order of their names, class by class if `by_class`."""
    sections = collections.defaultdict(list)
    for item in items:
        sections[holdout.class_of(item) if by_class else 0].append(item)
    return [
        item
        for section in sections.values()
        for item in sorted(section, key=lambda item: clips.natural_order(item.record.name))
    ]


def _describe(val: Sequence[str], gaps: NameLists, options: DatasetOptions, has_folds: bool) -> str:
    if options.folds:
        text = f"Fold {options.fold} of {options.folds} holds out {len(val)} train images"
    else:
        text = f"There is no validation split, so {len(val)} of the labelled images are held out"
    text += f": {errors.short_list(val)}."
    if has_folds:
        text += (
            f" That is the first of {len(gaps)} folds, each of which scores a fold model. The "
            "model itself trains on every label."
        )
        if any(gaps):
            text += " A fold model also does without the frames next to its fold."
    elif gaps[0]:
        text += (
            f" Training does without the {len(gaps[0])} next to them, which are too much alike: "
            f"{errors.short_list(gaps[0])}."
        )
    return text
