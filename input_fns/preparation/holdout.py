"""Holds out part of the labelled images for validation: a fraction, or one of k folds."""

import collections
import re
from typing import Callable, Dict, List, Sequence, Tuple, Union

import numpy as np

from naive_student.input_fns.preparation import near_duplicates
from naive_student.input_fns.preparation.inspection import Inspected

_MAX_BLOCKS = 3
# Not a setting: `evaluate` must find the same split from the `dataset.*` settings alone.
_DUPLICATE_THRESHOLD = 0.2

TrainAndVal = Tuple[List[Inspected], List[Inspected]]
Splitter = Callable[[Sequence[Inspected]], TrainAndVal]


def natural_order(name: str) -> List[Union[str, int]]:
    """A sort key that puts frame_9 before frame_10."""
    pieces = re.split("([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def split(labeled: Sequence[Inspected], fraction: float) -> TrainAndVal:
    """Holds out a fraction of the images.

    Neighbouring frames look alike, so scattered ones would flatter the score. Validation is
    therefore up to three unbroken blocks. Each is placed so that, in this order of importance,
    training keeps every class, validation gains classes, and its ends fall between clips.

    Args:
      labeled: Two images or more.
      fraction: The share for validation. Each side gets at least one image.

    Returns:
      (train, val), each in the natural order of the names.
    """
    ordered = sorted(labeled, key=lambda item: natural_order(item.record.name))
    total = len(ordered)
    val_count = min(max(1, round(total * fraction)), total - 1)
    has_class = np.array([item.record.pixels for item in ordered]) > 0
    # [i, class]: how many of the first i images have the class.
    cumulative = np.concatenate([np.zeros_like(has_class[:1], int), has_class.cumsum(axis=0)])
    cut_costs = [0, *map(_cut_cost, ordered, ordered[1:]), 0]
    is_val = np.zeros(total, bool)
    blocks = np.array_split(np.arange(val_count), min(_MAX_BLOCKS, max(1, val_count // 3)))
    for number, length in enumerate(map(len, blocks)):
        in_earlier_blocks = has_class[is_val].sum(axis=0)
        even_start = (number + 1) * total / len(blocks) - length
        candidates = []
        for start in range(total - length + 1):
            if not is_val[start : start + length].any():
                in_val = in_earlier_blocks + cumulative[start + length] - cumulative[start]
                train_classes = np.count_nonzero(cumulative[-1] - in_val)
                val_classes = np.count_nonzero(in_val)
                cost = cut_costs[start] + cut_costs[start + length]
                offset = abs(start - even_start)
                candidates.append((-train_classes, -val_classes, cost, offset, start))
        if candidates:
            start = min(candidates)[-1]
            is_val[start : start + length] = True
    return (
        [item for item, in_val in zip(ordered, is_val) if not in_val],
        [item for item, in_val in zip(ordered, is_val) if in_val],
    )


def fold(labeled: Sequence[Inspected], count: int, index: int) -> TrainAndVal:
    """Holds out one fold of a cross-validation.

    A clip's frames stay together. With fewer clips than folds, the folds are unbroken blocks.

    Args:
      labeled: The images. Each is in exactly one fold.
      count: The number of folds.
      index: The one to hold out, from 0.

    Returns:
      (train, val), each in the natural order of the names.
    """
    ordered = sorted(labeled, key=lambda item: natural_order(item.record.name))
    clips: Dict[str, List[Inspected]] = collections.defaultdict(list)
    for item in ordered:
        clips[_clip_name(item)].append(item)
    folds: List[List[Inspected]] = [[] for _ in range(count)]
    if len(clips) >= count:
        for clip in sorted(clips.values(), key=len, reverse=True):
            min(folds, key=len).extend(clip)
    else:
        for position, item in enumerate(ordered):
            folds[position * count // len(ordered)].append(item)
    val_names = {item.record.name for item in folds[index]}
    return (
        [item for item in ordered if item.record.name not in val_names],
        [item for item in ordered if item.record.name in val_names],
    )


def stratified(labeled: Sequence[Inspected], splitter: Splitter) -> TrainAndVal:
    """Splits each class of a classification data set by itself. A lone image stays in train."""
    by_class = collections.defaultdict(list)
    for item in labeled:
        by_class[np.argmax(item.record.pixels)].append(item)
    parts = [splitter(items) if len(items) > 1 else (items, []) for items in by_class.values()]
    return (
        [item for train, _ in parts for item in train],
        [item for _, val in parts for item in val],
    )


def clip_count(labeled: Sequence[Inspected]) -> int:
    """Returns how many video clips the images seem to come from, by their names."""
    return len(set(map(_clip_name, labeled)))


def _clip_name(item: Inspected) -> str:
    """Drops the last number of an image's name, in which alone a clip's frames differ."""
    return re.sub(r"\d+(?=[^\d/]*$)", "", item.record.name)


def _cut_cost(first: Inspected, second: Inspected) -> int:
    """Rates how much would leak if two neighbours fell on different sides of the split."""
    if near_duplicates.alike(first.thumbnail, second.thumbnail, _DUPLICATE_THRESHOLD):
        return 10
    clips = {item.record.name.rstrip("0123456789") for item in (first, second)}
    return 1 if len(clips) == 1 else 0
