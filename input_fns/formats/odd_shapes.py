"""Counts the shapes that cannot be drawn as they are, so that one of them does not end a run."""

import collections
from pathlib import Path
from typing import Dict, List, NamedTuple

from naive_student import errors
from naive_student.input_fns.findings import Findings


class _Fault(NamedTuple):
    description: str
    is_void: bool


class OddShapes:
    """The odd shapes of one annotation file or split.

    A reader makes such a shape's bounding box void where it knows that box, as its object would
    otherwise count as background. Failing that, it leaves the shape out.

    Attributes:
      sound_count: How many shapes have no fault. The reader adds to it.
    """

    def __init__(self) -> None:
        self.sound_count = 0
        self._locations: Dict[_Fault, List[str]] = collections.defaultdict(list)

    def add(self, location: str, description: str, is_void: bool) -> None:
        """Counts one odd shape.

        Args:
          location: Its file, and its place there.
          description: Names such shapes in the plural: 'polygons of fewer than three points'.
          is_void: Whether its box was made void. Otherwise it was left out.
        """
        self._locations[_Fault(description, is_void)].append(location)

    def report(self, source: Path, findings: Findings) -> None:
        """Adds a warning for each kind of fault, or a problem if `source` has no sound shape."""
        if self._locations and not self.sound_count:
            fault, locations = next(iter(self._locations.items()))
            findings.problems.append(
                f"{source} has no shape that can be drawn. It has {fault.description}: "
                f"{len(locations)} ({errors.short_list(locations, 2)}). Outline the objects, and "
                "export the labels for segmentation."
            )
            return
        for fault, locations in self._locations.items():
            outcome = "whose area is void" if fault.is_void else "which are left out"
            findings.warnings.append(
                f"{fault.description[0].upper()}{fault.description[1:]}, {outcome}: "
                f"{len(locations)} ({errors.short_list(locations, 3)}). Draw them again, or "
                "remove them."
            )
