"""What every reader returns: classes, and splits of samples."""

import abc
import colorsys
import dataclasses
from pathlib import Path
from typing import Mapping, NamedTuple, Optional, Tuple

import numpy as np

# Stored labels are 8-bit, and the last value is void.
VOID = 255
MAX_CLASSES = 255
# A reader's void. It is not 255, as a source may have more classes before gin merges them.
NO_CLASS = -1
SPLITS = ("train", "val", "test")

Color = Tuple[int, int, int]
Size = Tuple[int, int]  # Height, width.


class Class(NamedTuple):
    name: str
    color: Color
    is_thing: bool = False


class Annotation(NamedTuple):
    """One image's label.

    Attributes:
      classes: int32 [H, W], with NO_CLASS for void.
      instances: int32 [H, W]: 0 for stuff and crowds, else 1…n. None if the format has none.
    """

    classes: np.ndarray
    instances: Optional[np.ndarray] = None


class Label(abc.ABC):
    """A label that is read on demand, from the file `path`."""

    path: Path

    @abc.abstractmethod
    def key(self) -> str:
        """Returns a digest of everything that `load` depends on, but for the size."""

    @abc.abstractmethod
    def load(self, size: Size) -> Annotation:
        """Reads the label of an image of `size`. A stored mask comes at its own size."""


class Sample(NamedTuple):
    """An image, named by its path within the split, without the extension."""

    name: str
    image: Path
    label: Optional[Label] = None


class MaskTable(NamedTuple):
    """What the values in mask files may mean: each maps to a class index or NO_CLASS."""

    ids: Mapping[int, int]
    colors: Mapping[Color, int]
    source: str  # Where the user declares these, for messages.


@dataclasses.dataclass(frozen=True)
class DatasetSpec:
    """A data set as it lies on disk.

    Attributes:
      classes: In id order.
      splits: Samples by split name; only 'train' is needed to train.
      unlabeled: Further folders of unlabelled images and videos.
      mask_table: How to read mask files, for formats that have them.
      format: The name of the reader.
    """

    classes: Tuple[Class, ...]
    splits: Mapping[str, Tuple[Sample, ...]]
    unlabeled: Tuple[Path, ...] = ()
    mask_table: Optional[MaskTable] = None
    format: str = ""

    @property
    def thing_ids(self) -> Tuple[int, ...]:
        return tuple(index for index, entry in enumerate(self.classes) if entry.is_thing)


def default_color(index: int) -> Color:
    """Returns a colour for a class that declares none. Neighbouring ids get distant hues."""
    hue = (0.58 + index * 0.618034) % 1
    red, green, blue = colorsys.hsv_to_rgb(
        hue, (0.55, 0.85)[index % 2], (0.95, 0.7, 0.85)[index % 3]
    )
    return round(red * 255), round(green * 255), round(blue * 255)
