"""Tells from images' names which are frames of one video clip, and which lie close in time.

A clip's frames differ only in the last number of their names: a frame's number, or its time, as in
the `drive_00012500ms` that `suggest` and `predict` write.
"""

import collections
import re
from typing import Dict, List, NamedTuple, Optional, Sequence, Set, Tuple, Union

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from naive_student.input_fns.preparation import copies, near_duplicates
from naive_student.input_fns.preparation.inspection import Inspected

_LAST_NUMBER = re.compile(r"[0-9]+(?=[^0-9/]*$)")
NEAR_SECONDS = 2.0
_USUAL_FRAME_RATE = 30
# Photos are numbered too. Frames of one shot have thumbnails within this distance, and within this
# share of the distance between frames that lie far apart. On CamVid, a second apart is about 0.5.
_SHOT_DISTANCE, _SHOT_SHARE = 0.8, 0.85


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
