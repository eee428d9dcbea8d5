"""A reading that has been tried on all masks, and what was known before."""

import collections
import dataclasses
from pathlib import Path
from typing import Counter, Dict, List, Mapping, NamedTuple, Optional, Tuple

from naive_student.input_fns import spec
from naive_student.input_fns.formats.mask_values.census import Census
from naive_student.input_fns.formats.mask_values.rounding import Interpretation

Masks = Mapping[Path, Census]


class Question(NamedTuple):
    """What is known before the masks' values are looked at.

    Attributes:
      table: The ids and colours of the class list.
      class_count: Without void.
      setting: A reading's name, if the user chose one.
      binary_255: Whether white may be the second of two classes.
      any_levels: Whether even the levels 0 and 2 are two classes, and not ids.
    """

    table: spec.MaskTable
    class_count: int
    setting: Optional[str] = None
    binary_255: bool = True
    any_levels: bool = False


@dataclasses.dataclass
class Candidate:
    """One reading of one view of the masks.

    Attributes:
      reading: Its name.
      view: 'stored' for the values in the files, 'shown' for the colours of palettes in the place
        of their indices, or 'alpha'.
      masks: Each file's values in that view.
      interpretations: For each file that the reading explains.
      doubt: What speaks against it, as a sentence.
      is_last_resort: Whether it gives way to a reading that is otherwise as good.
    """

    reading: str
    view: str
    masks: Masks
    interpretations: Dict[Path, Interpretation]
    doubt: str = ""
    is_last_resort: bool = False

    @property
    def setting(self) -> str:
        """The value of `dataset.mask_values` that chooses it."""
        return {"shown": "colors", "alpha": "alpha"}.get(self.view, self.reading)

    @property
    def fits(self) -> bool:
        """Whether it explains every mask."""
        return len(self.interpretations) == len(self.masks)

    def rank(self) -> Tuple[bool, ...]:
        """Returns a key that sorts the likeliest candidate first."""
        is_rounded = any(entry.is_rounded for entry in self.interpretations.values())
        return bool(self.doubt), self.is_last_resort, is_rounded

    def class_pixels(self, path: Path) -> Counter[int]:
        """Counts one mask's pixels by class index."""
        mask = self.masks[path]
        counts: Counter[int] = collections.Counter()
        for value, pixels in zip(mask.values, mask.pixels):
            counts[self.interpretations[path].class_by_value[value]] += pixels
        return counts

    def disagreements(self, other: "Candidate") -> List[Path]:
        """Lists the masks that another candidate reads differently."""
        if "alpha" in (self.view, other.view):
            return [
                path for path in self.masks if self.class_pixels(path) != other.class_pixels(path)
            ]
        return [
            path
            for path, entry in self.interpretations.items()
            if entry.class_by_value != other.interpretations[path].class_by_value
        ]
