"""Holds out part of the labelled images for validation: a share, or one of k folds."""

import collections
import re
from typing import Callable, Dict, List, Sequence, Tuple

import numpy as np

from naive_student.input_fns.preparation import inspection, near_duplicates

_MOST_BLOCKS = 3
# Not a setting: `evaluate` must find the same split from the `dataset.*` settings alone.
_ALIKE = 0.2


def natural_order(name: str) -> List:
    """A sort key that puts frame_9 before frame_10."""
    return [
        int(piece) if place % 2 else piece for place, piece in enumerate(re.split("([0-9]+)", name))
    ]


def split(
    labeled: Sequence[inspection.Inspected], fraction: float
) -> Tuple[List[inspection.Inspected], List[inspection.Inspected]]:
    """Returns (train, val), given two images or more.

    Neighbouring frames look alike, so scattered ones would flatter the score. Validation is
    therefore up to three unbroken blocks. Each is placed so that, in this order of importance,
    training keeps every class, validation gains classes, and its ends fall between clips.
    """
    ordered = sorted(labeled, key=lambda item: natural_order(item.record.name))
    total = len(ordered)
    count = min(max(1, round(total * fraction)), total - 1)
    has_class = np.array([item.record.pixels for item in ordered]) > 0
    before = np.concatenate([np.zeros_like(has_class[:1], int), has_class.cumsum(axis=0)])
    cut_costs = [0, *(_cut_cost(a, b) for a, b in zip(ordered, ordered[1:])), 0]
    held = np.zeros(total, bool)
    blocks = np.array_split(np.arange(count), min(_MOST_BLOCKS, max(1, count // 3)))
    for number, length in enumerate(len(block) for block in blocks):
        in_val = has_class[held].sum(axis=0)
        spread_out = (number + 1) * total / len(blocks) - length
        options = []
        for start in range(total - length + 1):
            if not held[start : start + length].any():
                taken = in_val + before[start + length] - before[start]
                cost = cut_costs[start] + cut_costs[start + length]
                kept, covered = np.count_nonzero(before[-1] - taken), np.count_nonzero(taken)
                options.append((-kept, -covered, cost, abs(start - spread_out), start))
        if options:
            start = min(options)[-1]
            held[start : start + length] = True
    return (
        [item for item, is_held in zip(ordered, held) if not is_held],
        [item for item, is_held in zip(ordered, held) if is_held],
    )


def fold(
    labeled: Sequence[inspection.Inspected], count: int, index: int
) -> Tuple[List[inspection.Inspected], List[inspection.Inspected]]:
    """Returns (train, val) for one of `count` folds, which together hold each image once.

    A clip's frames stay together. With fewer clips than folds, the folds are unbroken blocks.
    """
    ordered = sorted(labeled, key=lambda item: natural_order(item.record.name))
    clips: Dict[str, List[inspection.Inspected]] = collections.defaultdict(list)
    for item in ordered:
        clips[_clip(item)].append(item)
    folds: List[List[inspection.Inspected]] = [[] for _ in range(count)]
    if len(clips) >= count:
        for clip in sorted(clips.values(), key=len, reverse=True):
            min(folds, key=len).extend(clip)
    else:
        for place, item in enumerate(ordered):
            folds[place * count // len(ordered)].append(item)
    held = {item.record.name for item in folds[index]}
    return (
        [item for item in ordered if item.record.name not in held],
        [item for item in ordered if item.record.name in held],
    )


def by_class(
    labeled: Sequence[inspection.Inspected], cut: Callable
) -> Tuple[List[inspection.Inspected], List[inspection.Inspected]]:
    """Applies `split` or `fold` to each class of a classification data set."""
    members = collections.defaultdict(list)
    for item in labeled:
        members[np.argmax(item.record.pixels)].append(item)
    parts = [cut(items) if len(items) > 1 else (items, []) for items in members.values()]
    return [i for train, _ in parts for i in train], [i for _, val in parts for i in val]


def clip_count(labeled: Sequence[inspection.Inspected]) -> int:
    return len(set(map(_clip, labeled)))


def _clip(item: inspection.Inspected) -> str:
    """Frames of a clip differ only in the last number of their names."""
    return re.sub(r"\d+(?=[^\d/]*$)", "", item.record.name)


def _cut_cost(first: inspection.Inspected, second: inspection.Inspected) -> int:
    if near_duplicates.alike(first.thumbnail, second.thumbnail, _ALIKE):
        return 10
    clips = {item.record.name.rstrip("0123456789") for item in (first, second)}
    return 1 if len(clips) == 1 else 0
