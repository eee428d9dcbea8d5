"""The types that describe a data set as it lies on disk, which every reader returns."""

import abc
import colorsys
import dataclasses
from pathlib import Path
from typing import Dict, Iterable, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import serialization

# Stored labels are 8-bit, and the last value is void.
VOID = 255
MAX_CLASSES = 255
# A reader's void. It is not 255, as a source may have more classes before gin merges them.
NO_CLASS = -1
SPLITS = ("train", "val", "test")

Color = Tuple[int, int, int]
Size = Tuple[int, int]  # Height, width.


class Class(NamedTuple):
    """A semantic class.

    Attributes:
      name: Unique within the data set.
      color: RGB, from 0 to 255, for masks and overlays.
      is_thing: Whether it has instances, like 'car', or is stuff, like 'road'.
    """

    name: str
    color: Color
    is_thing: bool = False


# As a NamedTuple, a class would be stored as a list without its fields' names.
serialization.converter.register_unstructure_hook(Class, Class._asdict)
serialization.converter.register_structure_hook(
    Class, lambda fields, _: Class(**{**fields, "color": tuple(fields["color"])})
)

BACKGROUND = Class("background", (70, 70, 70))  # For data that leaves it implicit.


class Annotation(NamedTuple):
    """One image's label.

    Attributes:
      classes: Signed integers [H, W], with NO_CLASS for void.
      instances: Integers [H, W]: 0 for stuff and crowds, else 1…n. None if the format has none.
    """

    classes: np.ndarray
    instances: Optional[np.ndarray] = None


class Label(abc.ABC):
    """A label that is read on demand, from the file `path`.

    Attributes:
      is_joined: Whether separate objects share an instance number, so that it must be split.
    """

    path: Path
    is_joined = False

    def files(self) -> Tuple[Path, ...]:
        """Returns every file that the label is read from."""
        return (self.path,)

    def has_annotations(self) -> bool:
        """Whether anything is marked. A list of shapes may be empty, but a mask never is."""
        return True

    def is_blank(self, background: int) -> bool:
        """Whether nothing is marked, or every pixel has the class index `background`."""
        return not self.has_annotations()

    def as_drawn(self) -> Optional["Label"]:
        """If it may hold guesses that a person has only accepted, returns it without them."""
        return None

    @abc.abstractmethod
    def key(self) -> str:
        """Returns a digest of everything that `load` depends on, but for the size."""

    @abc.abstractmethod
    def load(self, size: Size) -> Annotation:
        """Reads the label.

        Args:
          size: Its image's height and width, at which shapes are drawn.

        Returns:
          The maps. A stored mask comes at its own size, which the caller checks.
        """


class Sample(NamedTuple):
    """An image file and its label.

    Attributes:
      name: The image's path within the split, without the extension.
      image: The file.
      label: None for an unlabelled image.
    """

    name: str
    image: Path
    label: Optional[Label] = None


class MaskTable(NamedTuple):
    """What the values in mask files may mean.

    Attributes:
      ids: The class index, or NO_CLASS, of each grey level or palette index.
      colors: The same for each colour.
      source: Where the user declares these, for messages.
      has_implied_ids: Whether the ids are only the positions in a list of names.
    """

    ids: Mapping[int, int]
    colors: Dict[Color, int]
    source: str
    has_implied_ids: bool = False


@dataclasses.dataclass(frozen=True)
class DatasetSpec:
    """A data set as it lies on disk.

    Attributes:
      classes: In id order.
      splits: Samples by split name; only 'train' is needed to train.
      unlabeled: Further folders of unlabelled images and videos.
      mask_table: How to read mask files, for formats that have them.
      format: The name of the reader.
      other_files: Files that were read and are no sample's image or label, such as a class list.
      skipped: Files and folders that were passed over on purpose, each with the reason, as a phrase
        such as 'it has only boxes'.
    """

    classes: Tuple[Class, ...]
    splits: Mapping[str, Tuple[Sample, ...]]
    unlabeled: Tuple[Path, ...] = ()
    mask_table: Optional[MaskTable] = None
    format: str = ""
    other_files: Tuple[Path, ...] = ()
    skipped: Mapping[Path, str] = dataclasses.field(default_factory=dict)

    def samples(self, *splits: str) -> List[Sample]:
        """Returns the samples of some splits, or by default of all."""
        return [sample for split in splits or self.splits for sample in self.splits.get(split, ())]

    def labeled(self, *splits: str) -> List[Sample]:
        """Returns those of `samples` that have a label."""
        return [sample for sample in self.samples(*splits) if sample.label]

    def labels(self, *splits: str) -> List[Label]:
        """Returns their labels."""
        return [sample.label for sample in self.samples(*splits) if sample.label]

    def without_labels(self, hidden: Iterable[Sample]) -> "DatasetSpec":
        """Returns the data set with some of its very samples unlabelled."""
        ids = set(map(id, hidden))
        splits = {
            split: tuple(each._replace(label=None) if id(each) in ids else each for each in samples)
            for split, samples in self.splits.items()
        }
        return dataclasses.replace(self, splits=splits)


def background_index(classes: Sequence[Class]) -> Optional[int]:
    """Returns the index of the first class that is named as the background, if there is one."""
    names = [class_.name.lower().strip("_") for class_ in classes]
    return next((index for index, name in enumerate(names) if name in ("background", "bg")), None)


def default_color(index: int) -> Color:
    """Returns a colour for a class that declares none. Neighbouring ids get distant hues."""
    hue = (0.58 + index * 0.618034) % 1
    saturation, brightness = (0.55, 0.85)[index % 2], (0.95, 0.7, 0.85)[index % 3]
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, brightness)
    return round(red * 255), round(green * 255), round(blue * 255)
