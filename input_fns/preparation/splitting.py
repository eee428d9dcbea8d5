"""Decides which labelled images are trained on and which are scored. No other place does.

No model is scored on an image that it has seen: not the image itself, a copy or a repeat of it, nor
the frames next to it where a clip has to be cut.

A clip's frames differ only in the last number of their names: a frame's number, or its time, as in
the `drive_00012500ms` that `suggest` and `predict` write.
"""

import collections
import itertools
import re
from typing import Dict, List, NamedTuple, Optional, Sequence, Set, Tuple, Union

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from naive_student.base import errors
from naive_student.input_fns import records
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions, UnlabeledOptions
from naive_student.input_fns.preparation import copies, near_duplicates
from naive_student.input_fns.preparation.inspection import Inspected
from naive_student.input_fns.preparation.labeled_images import Labeled, Splits
from naive_student.input_fns.readers import class_folders

_LAST_NUMBER = re.compile(r"[0-9]+(?=[^0-9/]*$)")
NEAR_SECONDS = 2.0
_USUAL_FRAME_RATE = 30
# Photos are numbered too. Frames of one shot have thumbnails within this distance, and within this
# share of the distance between frames that lie far apart. On CamVid, a second apart is about 0.5.
_SHOT_DISTANCE, _SHOT_SHARE = 0.8, 0.85

_SAME_SCENE_THRESHOLD = 0.2
# Of the images. Without a larger fold, or clip, too few would be left to train on.
MAX_PART_SHARE = 0.8
# Where each frame of a slow video passes for a copy of the next, only exact copies are grouped.
_EXACT_COPY_THRESHOLD = 0.02
NameLists = Sequence[Sequence[str]]


class _Frame(NamedTuple):
    seconds: float
    is_timed: bool  # Otherwise the time is a guess from the frame's number.
    item: Inspected


def natural_order(name: str) -> List[Union[str, int]]:
    """A sort key that puts frame_9 before frame_10."""
    pieces = re.split("([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def clip_of(name: str) -> str:
    """Returns what the names of a clip's frames, and of their copies, have in common."""
    return _LAST_NUMBER.sub("", copies.original_name(name))


def linked(name_lists: Sequence[Sequence[str]]) -> List[List[int]]:
    """Joins the lists of names that share a clip.

    Returns:
      Each set of joined lists, as their ascending indices, in the order of the first ones.
    """
    joined = DisjointSet(range(len(name_lists)))
    first_with_clip: Dict[str, int] = {}
    for index, names in enumerate(name_lists):
        for name in names:
            joined.merge(index, first_with_clip.setdefault(clip_of(name), index))
    return sorted(map(sorted, joined.subsets()))


class Timeline:
    """The frames of each clip, in the order of time."""

    def __init__(self, items: Sequence[Inspected]) -> None:
        by_clip = collections.defaultdict(list)
        for item in items:
            name = copies.original_name(item.record.name)
            number = _LAST_NUMBER.search(name)
            if number:
                is_timed = name[number.end() :].startswith("ms")
                seconds = int(number[0]) / (1000 if is_timed else _USUAL_FRAME_RATE)
                by_clip[clip_of(name)].append(_Frame(seconds, is_timed, item))
        self._clips = [sorted(clip, key=lambda frame: frame.seconds) for clip in by_clip.values()]

    def near(self, names: Set[str]) -> List[str]:
        """Lists the other frames within NEAR_SECONDS of the named ones, the nearest first."""
        found = []
        for clip in self._clips:
            if len({frame.item.record.name in names for frame in clip}) == 2:
                max_distance = _shot_distance(clip)
                found += _following(clip, names, max_distance)
                found += _following(clip[::-1], names, max_distance)
        return list(dict.fromkeys(name for _, name in sorted(found)))


def _shot_distance(clip: Sequence[_Frame]) -> float:
    far_apart = [
        near_duplicates.distance(first.item.thumbnail, second.item.thumbnail)
        for first, second in list(zip(clip, clip[len(clip) // 2 :]))[:: 1 + len(clip) // 64]
    ]
    return min(_SHOT_DISTANCE, _SHOT_SHARE * float(np.median(far_apart)))


def _following(
    clip: Sequence[_Frame], names: Set[str], max_distance: float
) -> List[Tuple[float, str]]:
    """Lists as (seconds apart, name) the frames that closely follow a named one, in its shot."""
    found = []
    named: Optional[_Frame] = None
    for frame in clip:
        if frame.item.record.name in names:
            named = frame
        elif named:
            seconds = abs(frame.seconds - named.seconds)
            if seconds <= NEAR_SECONDS and (
                frame.is_timed
                or near_duplicates.distance(named.item.thumbnail, frame.item.thumbnail)
                <= max_distance
            ):
                found.append((seconds, frame.item.record.name))
            else:
                named = None
    return found


class Group(NamedTuple):
    """Images that go to one side of a split together: a lone one, or one with its copies.

    Attributes:
      name: Places the group among the others.
      members: At least one.
    """

    name: str
    members: List[Inspected]


def members_of(groups: Sequence[Group]) -> List[Inspected]:
    """Returns the images of all the groups."""
    return [item for group in groups for item in group.members]


def has_drawn_pixels(items: Sequence[Inspected]) -> bool:
    """Whether any of the images has a pixel that is neither void nor an accepted guess."""
    return any(any(item.record.as_drawn().pixels) for item in items)


def share(groups: Sequence[Group], fraction: float) -> List[Group]:
    """Chooses a fraction of the groups to hold out: whole clips if those will do, or else blocks.

    Whole clips do if they come within a factor of two of the fraction, and take no more classes
    away from training.

    Args:
      groups: Of the labelled images. A lone one is not held out.
      fraction: The share for validation. Each side gets at least one group.

    Returns:
      The groups for validation.
    """

    def classes_left_by(held_out: Sequence[Group]) -> int:
        return np.count_nonzero(_class_counts(groups) - _class_counts(held_out))

    in_blocks = _blocks(groups, fraction)
    names = {item.record.name for item in members_of(in_blocks)}
    if Timeline(members_of(groups)).near(names):  # Each cut through a video costs a gap.
        in_blocks = _blocks(groups, fraction, max_blocks=1)
    whole_clips = [Group(clip[0].name, members_of(clip)) for clip in _clips(groups)]
    in_clips = _blocks(whole_clips, fraction)
    ratio = _image_count(in_clips) / (fraction * _image_count(groups))
    if 0.5 <= ratio <= 2 and classes_left_by(in_clips) >= classes_left_by(in_blocks):
        return in_clips
    return in_blocks


def _blocks(groups: Sequence[Group], fraction: float, max_blocks: int = 3) -> List[Group]:
    """Chooses a few unbroken blocks of groups.

    Each is placed so that, in this order of importance, training keeps every class, it has no
    outsize group, validation gains classes, and its ends fall between clips.
    """
    ordered = sorted(groups, key=lambda group: natural_order(group.name))
    total = len(ordered)
    if total < 2:
        return []
    val_count = min(max(1, round(total * fraction)), total - 1)
    has_class = np.array(
        [np.any([item.record.pixels for item in group.members], axis=0) for group in ordered]
    )
    # [i, class]: how many of the first i groups have the class.
    cumulative = np.concatenate([np.zeros_like(has_class[:1], int), has_class.cumsum(axis=0)])
    images_before = np.cumsum([0, *(len(group.members) for group in ordered)])
    cut_costs = [0, *map(_cut_cost, ordered, ordered[1:]), 0]
    is_val = np.zeros(total, bool)
    blocks = np.array_split(np.arange(val_count), min(max_blocks, max(1, val_count // 3)))
    for number, length in enumerate(map(len, blocks)):
        in_earlier_blocks = has_class[is_val].sum(axis=0)
        even_start = (number + 1) * total / len(blocks) - length
        max_images = 2 * length * images_before[-1] / total
        candidates = []
        for start in range(total - length + 1):
            if not is_val[start : start + length].any():
                in_val = in_earlier_blocks + cumulative[start + length] - cumulative[start]
                train_classes = np.count_nonzero(cumulative[-1] - in_val)
                is_outsize = images_before[start + length] - images_before[start] > max_images
                val_classes = np.count_nonzero(in_val)
                cost = cut_costs[start] + cut_costs[start + length]
                offset = abs(start - even_start)
                candidates.append((-train_classes, is_outsize, -val_classes, cost, offset, start))
        if candidates:
            start = min(candidates)[-1]
            is_val[start : start + length] = True
    return [group for group, in_val in zip(ordered, is_val) if in_val]


def even_folds(groups: Sequence[Group], count: int) -> List[List[Group]]:
    """Cuts the groups into the folds of a cross-validation, as equal in size as the clips allow.

    A clip's frames stay together. With fewer clips than folds, the longest ones are cut into
    unbroken blocks.

    Args:
      groups: Each is in exactly one fold.
      count: The number of folds. None is empty if there are as many groups.

    Returns:
      Each fold's groups.
    """
    whole_clips, total = _clips(groups), _image_count(groups)
    largest = max(whole_clips, key=_image_count)
    parts: List[List[Group]] = []
    if _image_count(largest) > MAX_PART_SHARE * total:
        parts = _cut(largest, count)
        whole_clips.remove(largest)
    elif len(whole_clips) < count:
        block_counts = [1] * len(whole_clips)
        for _ in range(min(count, len(groups)) - len(whole_clips)):
            sizes = [
                _image_count(clip) / blocks if blocks < len(clip) else 0
                for clip, blocks in zip(whole_clips, block_counts)
            ]
            block_counts[sizes.index(max(sizes))] += 1
        parts = list(itertools.chain.from_iterable(map(_cut, whole_clips, block_counts)))
        whole_clips = []
    parts += [[] for _ in range(count - len(parts))]
    fill(parts, whole_clips)
    return parts


def fill(parts: List[List[Group]], whole_clips: Sequence[List[Group]]) -> None:
    """Adds each clip, from the longest to the shortest, to the part that is then the smallest."""
    sizes = list(map(_image_count, parts))
    for clip in sorted(whole_clips, key=_image_count, reverse=True):
        smallest = sizes.index(min(sizes))
        parts[smallest].extend(clip)
        sizes[smallest] += _image_count(clip)


def best_first(parts: Sequence[List[Group]]) -> List[List[Group]]:
    """Moves the fold to the front that serves best alone, as some rounds are scored on only one.

    It leaves training the most classes, has the most itself, and is nearest to an even size.
    """
    counts = list(map(_class_counts, parts))
    all_counts, even_size = sum(counts), np.mean(list(map(_image_count, parts)))

    def merit(index: int) -> tuple:
        kept, own = np.count_nonzero(all_counts - counts[index]), np.count_nonzero(counts[index])
        return kept, own, -abs(_image_count(parts[index]) - even_size)

    best = max(range(len(parts)), key=merit)
    return [parts[best], *parts[:best], *parts[best + 1 :]]


def stratified_folds(groups: Sequence[Group], count: int) -> List[List[Group]]:
    """Calls `even_folds` on each class of a classification data set, and joins the results.

    A class's only group is in no fold, so that it is always trained on.
    """
    classes = [of_class for of_class in _by_class(groups) if len(of_class) > 1]
    class_folds = [even_folds(of_class, count) for of_class in classes]
    parts = [[group for own in class_folds for group in own[index]] for index in range(count)]
    if all(parts):
        return parts
    # No class can fill the folds by itself, so each goes on where the one before stopped.
    in_turn = [group for own in class_folds for part in own for group in part]
    return [in_turn[index::count] for index in range(count)]


def class_of(item: Inspected) -> int:
    """Returns the class id of an image in a classification data set."""
    return int(np.argmax(item.record.pixels))


def _by_class(groups: Sequence[Group]) -> List[List[Group]]:
    by_class = collections.defaultdict(list)
    for group in groups:
        by_class[class_of(group.members[0])].append(group)
    return list(by_class.values())


def _image_count(groups: Sequence[Group]) -> int:
    return len(members_of(groups))


def _class_counts(groups: Sequence[Group]) -> np.ndarray:
    """Returns how many of the images have each class."""
    return np.sum([np.sign(item.record.pixels) for item in members_of(groups)], axis=0)


def _clips(groups: Sequence[Group]) -> List[List[Group]]:
    """Sorts the groups into clips, in order. Two clips that share a picture are one."""
    ordered = sorted(groups, key=lambda group: natural_order(group.name))
    by_clip = linked([[item.record.name for item in group.members] for group in ordered])
    return [[ordered[index] for index in indices] for indices in by_clip]


def _cut(clip: Sequence[Group], count: int) -> List[List[Group]]:
    blocks: List[List[Group]] = [[] for _ in range(count)]
    for position, group in enumerate(clip):
        blocks[position * count // len(clip)].append(group)
    return blocks


def _cut_cost(first: Group, second: Group) -> int:
    """Rates how much would leak if two neighbours fell on different sides of the split."""
    thumbnails = first.members[0].thumbnail, second.members[0].thumbnail
    if near_duplicates.same_scene(*thumbnails, _SAME_SCENE_THRESHOLD):
        return 10
    return int(clip_of(first.name) == clip_of(second.name))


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
      fold_count: The folds of a cross-validation, which then stands in for a held-out share. With
        0, nothing is held out.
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
    if fold_count == 0:
        findings.notes.append("Every label is trained on, and none is left for a val score.")
        return Split(parts)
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
            chosen = chosen or _held_out_parts(groups, by_class, fold_count, options.val_fraction)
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
    folds = (stratified_folds if by_class else even_folds)(groups, count)
    limit = f"at most the {sum(map(len, folds))} train images that are not alone in a class"
    options.require("folds", all(folds), limit)
    return folds[options.fold]


def _held_out_parts(
    groups: Sequence[Group], by_class: bool, fold_count: Optional[int], val_fraction: float
) -> List[List[Group]]:
    if not fold_count:
        strata = _by_class(groups) if by_class else [list(groups)]
        return [[group for stratum in strata for group in share(stratum, val_fraction)]]
    cut = stratified_folds if by_class else even_folds
    folds = [fold for fold in cut(groups, min(fold_count, len(groups))) if fold]
    return best_first(folds) if folds else []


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
    current = [item.record for item in members_of(groups)]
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
        parts_by_clip[clip_of(name)].add(index)
    parts: List[List[Group]] = [[] for _ in old_parts]
    new_clips = collections.defaultdict(list)
    trained_names = set(new_name.values()).difference(part_by_name)
    for group in groups:
        names, clip = _names(group.members), clip_of(group.name)
        homes = {part_by_name[name] for name in names if name in part_by_name}
        if not homes and fold_count and len(parts_by_clip[clip]) == 1:
            homes = parts_by_clip[clip]
        if homes and not trained_names.intersection(names):
            parts[min(homes)].append(group)
        elif fold_count:
            new_clips[group.name if parts_by_clip[clip] else clip].append(group)
    fill(parts, list(new_clips.values()))
    is_lopsided = max(map(len, parts)) > MAX_PART_SHARE * len(groups)
    return parts if all(parts) and not is_lopsided else []


def _with_gaps(
    chosen: Sequence[Sequence[Group]], groups: Sequence[Group], labeled: Labeled
) -> Tuple[NameLists, NameLists]:
    """Returns the names in each part and in its gap, where both sides have labelled pixels.

    The gap has all repeats of the part's images. It has the frames near them in time too, but
    those take no more than half of what is left.
    """
    items = members_of(groups)
    timeline, threshold = Timeline(items), UnlabeledOptions().leak_threshold
    with_copies = {item.record.name: group.members for group in groups for item in group.members}
    held_out, gaps = [], []
    for part in map(members_of, filter(None, chosen)):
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
        if has_drawn_pixels(part) and has_drawn_pixels(trained):
            held_out.append(sorted(names, key=natural_order))
            gaps.append(sorted(gap, key=natural_order))
    return held_out, gaps


def _ordered(items: Sequence[Inspected], by_class: bool) -> List[Inspected]:
    """Sorts the images in the natural order of their names, class by class if `by_class`."""
    ordered = sorted(items, key=lambda item: natural_order(item.record.name))
    if by_class:
        class_ids = dict.fromkeys(map(class_of, items))
        rank = {class_id: place for place, class_id in enumerate(class_ids)}
        ordered.sort(key=lambda item: rank[class_of(item)])
    return ordered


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
