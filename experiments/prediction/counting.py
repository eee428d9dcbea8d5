"""Counts the tracks that cross a line, by the centres of their boxes.

A crossing counts once the object has left the line behind, or when its track ends. So one that
trembles on the line counts once. An object that comes or goes over the picture's edge is taken to
have been on that edge, which lets a line near it work.
"""

import dataclasses
import math
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple, Union

import numpy as np

from naive_student.base import errors
from naive_student.experiments.prediction.tracking import Seen, Sighting

Point = Tuple[float, float]
_KEY = "{} {} {}"  # Of a count. It is text, so that it can be stored as JSON.


class Line(NamedTuple):
    """A segment, in the input's pixels."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def parse(cls, given: Union[str, Sequence[float]]) -> "Line":
        """Takes 'X1,Y1,X2,Y2', or those four numbers."""
        numbers: Sequence = given.split(",") if isinstance(given, str) else given
        try:
            line = cls(*map(float, numbers))
        except (TypeError, ValueError):
            line = cls(0, 0, 0, 0)
        if line[:2] == line[2:] or not all(abs(value) < 1e6 for value in line):
            raise errors.InputError(
                f"--line cannot be {given!r}. Give two different points in pixels, such as "
                "0,216,768,216."
            )
        return line

    def __str__(self) -> str:
        return ",".join(f"{value:g}" for value in self)

    @property
    def is_steep(self) -> bool:
        """Whether it is crossed to the left and the right."""
        return abs(self.y2 - self.y1) > abs(self.x2 - self.x1)

    @property
    def directions(self) -> Tuple[str, str]:
        """Names a crossing towards a negative `distance`, and one towards a positive."""
        return ("left", "right") if self.is_steep else ("up", "down")

    @property
    def normal(self) -> Point:
        """Of length 1, pointing right or down."""
        x, y = self.y2 - self.y1, self.x1 - self.x2
        length = math.copysign(math.hypot(x, y), x if self.is_steep else y)
        return x / length, y / length

    def distance(self, point: Sequence[float]) -> float:
        """Returns how far a point lies from the endless line, with a sign for its side."""
        return (point[0] - self.x1) * self.normal[0] + (point[1] - self.y1) * self.normal[1]

    def is_between(self, before: Sequence[float], after: Sequence[float]) -> bool:
        """Whether the way between two points on different sides leads through the segment."""
        share = self.distance(before) / (self.distance(before) - self.distance(after))
        x, y = (start + share * (end - start) for start, end in zip(before, after))
        dx, dy = self.x2 - self.x1, self.y2 - self.y1
        return 0 <= (x - self.x1) * dx + (y - self.y1) * dy <= dx * dx + dy * dy

    def check_is_within(self, size: Sequence[int], source: str) -> None:
        """Raises InputError if it misses a picture of this height and width."""
        for axis, length in enumerate(size[1::-1]):
            if min(self[axis::2]) > length or max(self[axis::2]) < 0:
                raise errors.InputError(
                    f"--line={self} lies outside {source}, which is {size[1]} pixels wide and "
                    f"{size[0]} high. Give X1,Y1,X2,Y2 in those pixels."
                )


class Crossing(NamedTuple):
    """One object's way over a line, which is given by its index."""

    line: int
    class_id: int
    direction: str
    frame: int
    seconds: float
    id: int


@dataclasses.dataclass
class _Path:
    """A track's state.

    Attributes:
      class_id: Its class.
      point: Where it last was.
      sides: For each line, whether the side that it has settled on is the positive one.
      passed: For each line, the frame and the time at which it last went through the segment. None
        if it went past an end.
      exit: Where it is taken to have gone if it is not seen again.
    """

    class_id: int
    point: List[float]
    sides: List[bool]
    passed: List[Optional[List[float]]]
    exit: List[float]


@dataclasses.dataclass
class Counter:
    """The state of all tracks, by id, and the counts so far, by line, class id and direction."""

    paths: Dict[int, _Path] = dataclasses.field(default_factory=dict)
    counts: Dict[str, int] = dataclasses.field(default_factory=dict)

    def count(self, line: int, class_id: int, direction: str) -> int:
        """Returns one of the counts."""
        return self.counts.get(_KEY.format(line, class_id, direction), 0)

    def see(self, seen: Seen, lines: Sequence[Line], size: Sequence[int]) -> List[Crossing]:
        """Takes a track's next sighting in a picture of this height and width."""
        box = seen.sighting
        point, on_edge = [box.left + box.width / 2, box.top + box.height / 2], _on_edge(box, size)
        if seen.id not in self.paths:
            sides = [line.distance(on_edge) > 0 for line in lines]
            self.paths[seen.id] = _Path(seen.class_id, on_edge, sides, [None] * len(lines), [])
        self.paths[seen.id].exit = [*on_edge, box.frame, box.seconds]
        return self._move(seen.id, point, box[:2], lines, (box.width, box.height))

    def end(self, track_id: int, lines: Sequence[Line], has_left: bool = True) -> List[Crossing]:
        """Settles a track that ends. Where the video ends, it `has_left` nothing."""
        path = self.paths[track_id]
        point = path.exit[:2] if has_left else path.point
        crossings = self._move(track_id, point, path.exit[2:], lines, (0, 0))
        del self.paths[track_id]
        return crossings

    def _move(
        self,
        track_id: int,
        point: List[float],
        when: Sequence[float],
        lines: Sequence[Line],
        extent: Point,
    ) -> List[Crossing]:
        path, crossings = self.paths[track_id], []
        for index, line in enumerate(lines):
            distance = line.distance(point)
            if (distance > 0) != (line.distance(path.point) > 0):
                path.passed[index] = list(when) if line.is_between(path.point, point) else None
            is_clear_of_it = abs(distance) >= np.abs(line.normal) @ extent / 2
            if (distance > 0) != path.sides[index] and is_clear_of_it:
                path.sides[index], passed = distance > 0, path.passed[index]
                if passed:
                    kind = index, path.class_id, line.directions[distance > 0]
                    crossings.append(Crossing(*kind, int(passed[0]), passed[1], track_id))
                    self.counts[_KEY.format(*kind)] = self.count(*kind) + 1
        path.point = point
        return crossings


def _on_edge(box: Sighting, size: Sequence[int]) -> List[float]:
    """Returns the box's centre, moved onto any edge of the picture that the box touches."""
    point = []
    for start, length, end in ((box.left, box.width, size[1]), (box.top, box.height, size[0])):
        at_start, at_end = start <= 1, start + length >= end - 1
        point.append(start + length / 2 if at_start == at_end else -1.0 if at_start else end + 1.0)
    return point
