"""Holds out part of the labelled images for validation: a fraction, or one of k folds."""

import collections
import re
from typing import Dict, List, NamedTuple, Sequence, Union

import numpy as np

from naive_student.input_fns.preparation.inspection import Inspected
from naive_student.input_fns.preparation.similarity import near_duplicates

_MAX_BLOCKS = 3
# Not a setting: `evaluate` must find the same split from the `dataset.*` settings alone.
_DUPLICATE_THRESHOLD = 0.2


class Group(NamedTuple):
    """Images that go to one side of a split together: a lone one, or one with its copies.

    Attributes:
      name: Places the group among the others, and tells its clip.
      members: At least one.
    """

    name: str
    members: List[Inspected]


def natural_order(name: str) -> List[Union[str, int]]:
    """A sort key that puts frame_9 before frame_10."""
    pieces = re.split("([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def split(groups: Sequence[Group], fraction: float) -> List[Group]:
    """Chooses a fraction of the groups to hold out.

    Neighbouring frames look alike, so scattered ones would flatter the score. Validation is
    therefore up to three unbroken blocks. Each is placed so that, in this order of importance,
    training keeps every class, it has no outsize group, validation gains classes, and its ends
    fall between clips.

    Args:
      groups: Of the labelled images. A lone one is not held out.
      fraction: The share for validation. Each side gets at least one group.

    Returns:
      The groups for validation.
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
    blocks = np.array_split(np.arange(val_count), min(_MAX_BLOCKS, max(1, val_count // 3)))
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


def folds(groups: Sequence[Group], count: int) -> List[List[Group]]:
    """Cuts the groups into the folds of a cross-validation.

    A clip's frames stay together. With fewer clips than folds, the folds are unbroken blocks.

    Args:
      groups: Each is in exactly one fold.
      count: The number of folds. None is empty if there are as many groups.

    Returns:
      Each fold's groups.
    """
    ordered = sorted(groups, key=lambda group: natural_order(group.name))
    clips: Dict[str, List[Group]] = collections.defaultdict(list)
    for group in ordered:
        clips[_clip_name(group)].append(group)
    parts: List[List[Group]] = [[] for _ in range(count)]
    if len(clips) >= count:
        sizes = [0] * count
        for clip in sorted(clips.values(), key=_image_count, reverse=True):
            smallest = sizes.index(min(sizes))
            parts[smallest].extend(clip)
            sizes[smallest] += _image_count(clip)
    else:
        for position, group in enumerate(ordered):
            parts[position * count // len(ordered)].append(group)
    return parts


def stratified_split(groups: Sequence[Group], fraction: float) -> List[Group]:
    """Calls `split` on each class of a classification data set."""
    return [group for of_class in _by_class(groups) for group in split(of_class, fraction)]


def stratified_folds(groups: Sequence[Group], count: int) -> List[List[Group]]:
    """Calls `folds` on each class of a classification data set, and joins the results.

    A class's only group is in no fold, so that it is always trained on.
    """
    classes = [of_class for of_class in _by_class(groups) if len(of_class) > 1]
    class_folds = [folds(of_class, count) for of_class in classes]
    parts = [[group for own in class_folds for group in own[index]] for index in range(count)]
    if all(parts):
        return parts
    # No class can fill the folds by itself, so each goes on where the one before stopped.
    in_turn = [group for own in class_folds for part in own for group in part]
    return [in_turn[index::count] for index in range(count)]


def class_of(item: Inspected) -> int:
    """Returns the class id of an image in a classification data set."""
    return int(np.argmax(item.record.pixels))


def clip_count(groups: Sequence[Group]) -> int:
    """Returns how many video clips the images seem to come from, by their names."""
    return len(set(map(_clip_name, groups)))


def _by_class(groups: Sequence[Group]) -> List[List[Group]]:
    by_class = collections.defaultdict(list)
    for group in groups:
        by_class[class_of(group.members[0])].append(group)
    return list(by_class.values())


def _image_count(groups: Sequence[Group]) -> int:
    return sum(len(group.members) for group in groups)


def _clip_name(group: Group) -> str:
    """Drops the last number of a name, in which alone a clip's frames differ."""
    return re.sub(r"\d+(?=[^\d/]*$)", "", group.name)


def _cut_cost(first: Group, second: Group) -> int:
    """Rates how much would leak if two neighbours fell on different sides of the split."""
    thumbnails = first.members[0].thumbnail, second.members[0].thumbnail
    if near_duplicates.same_scene(*thumbnails, _DUPLICATE_THRESHOLD):
        return 10
    clips = {group.name.rstrip("0123456789") for group in (first, second)}
    return 1 if len(clips) == 1 else 0
