"""Cuts groups of labelled images into parts: a share to hold out, or the folds. See `splitting`."""

import collections
import itertools
from typing import List, NamedTuple, Sequence

import numpy as np

from naive_student.input_fns.preparation import clips
from naive_student.input_fns.preparation.inspection import Inspected
from naive_student.input_fns.preparation.similarity import near_duplicates

_SAME_SCENE_THRESHOLD = 0.2
# Of the images. Without a larger fold, or clip, too few would be left to train on.
MAX_PART_SHARE = 0.8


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
    if clips.Timeline(members_of(groups)).near(names):  # Each cut through a video costs a gap.
        in_blocks = _blocks(groups, fraction, max_blocks=1)
    whole_clips = [Group(clip[0].name, members_of(clip)) for clip in _clips(groups)]
    in_clips = _blocks(whole_clips, fraction)
    ratio = len(members_of(in_clips)) / (fraction * len(members_of(groups)))
    if 0.5 <= ratio <= 2 and classes_left_by(in_clips) >= classes_left_by(in_blocks):
        return in_clips
    return in_blocks


def _blocks(groups: Sequence[Group], fraction: float, max_blocks: int = 3) -> List[Group]:
    """Chooses a few unbroken blocks of groups.

    Each is placed so that, in this order of importance, training keeps every class, it has no
    outsize group, validation gains classes, and its ends fall between clips.
    """
    ordered = sorted(groups, key=lambda group: clips.natural_order(group.name))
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


def folds(groups: Sequence[Group], count: int) -> List[List[Group]]:
    """Cuts the groups into the folds of a cross-validation, as equal in size as the clips allow.

    A clip's frames stay together. With fewer clips than folds, the longest ones are cut into
    unbroken blocks.

    Args:
      groups: Each is in exactly one fold.
      count: The number of folds. None is empty if there are as many groups.

    Returns:
      Each fold's groups.
    """
    whole_clips, total = _clips(groups), len(members_of(groups))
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


def stratified_share(groups: Sequence[Group], fraction: float) -> List[Group]:
    """Calls `share` on each class of a classification data set."""
    return [group for of_class in _by_class(groups) for group in share(of_class, fraction)]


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


def _by_class(groups: Sequence[Group]) -> List[List[Group]]:
    by_class = collections.defaultdict(list)
    for group in groups:
        by_class[class_of(group.members[0])].append(group)
    return list(by_class.values())


def _image_count(groups: Sequence[Group]) -> int:
    return sum(len(group.members) for group in groups)


def _class_counts(groups: Sequence[Group]) -> np.ndarray:
    """Returns how many of the images have each class."""
    return np.sum([np.sign(item.record.pixels) for item in members_of(groups)], axis=0)


def _clips(groups: Sequence[Group]) -> List[List[Group]]:
    """Sorts the groups into clips, in order. Two clips that share a picture are one."""
    ordered = sorted(groups, key=lambda group: clips.natural_order(group.name))
    linked = clips.linked([[item.record.name for item in group.members] for group in ordered])
    return [[ordered[index] for index in indices] for indices in linked]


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
    return int(clips.clip_of(first.name) == clips.clip_of(second.name))
