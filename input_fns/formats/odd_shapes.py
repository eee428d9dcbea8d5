"""Counts the shapes that cannot be drawn as they are, so that one of them does not end a run."""

import collections
import enum
from pathlib import Path
from typing import Dict, List, NamedTuple

from naive_student import errors
from naive_student.input_fns.findings import Findings


class Outcome(enum.Enum):
    """What becomes of an odd shape, whose object must not be learnt as background."""

    BOX_IS_VOID = "whose area is void"
    REST_IS_VOID = "which make all that is not outlined in their image void"
    LEFT_OUT = "which are left out"  # For a stray click, which hides no object.

    @staticmethod
    def of(has_box: bool, is_stray: bool) -> "Outcome":
        """Chooses by whether the shape's bounding box is known, and whether it covers nothing."""
        return (
            Outcome.BOX_IS_VOID
            if has_box
            else Outcome.LEFT_OUT
            if is_stray
            else Outcome.REST_IS_VOID
        )


class _Fault(NamedTuple):
    description: str
    outcome: Outcome


class OddShapes:
    """The odd shapes of one annotation file or split.

    Attributes:
      sound_count: How many shapes have no fault. The reader adds to it.
    """

    def __init__(self) -> None:
        self.sound_count = 0
        self._locations: Dict[_Fault, List[str]] = collections.defaultdict(list)

    def add(self, location: str, description: str, outcome: Outcome) -> None:
        """Counts one odd shape.

        Args:
          location: Its file, and its place there.
          description: Names such shapes in the plural: 'polygons of fewer than three points'.
          outcome: What the reader did about it.
        """
        self._locations[_Fault(description, outcome)].append(location)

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
            findings.warnings.append(
                f"{fault.description[0].upper()}{fault.description[1:]}, {fault.outcome.value}: "
                f"{len(locations)} ({errors.short_list(locations, 3)}). Draw them again, or "
                "remove them."
            )
