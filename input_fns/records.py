"""Checked data, ready for a pipeline: what the parent process hands to each stage."""

import dataclasses
import statistics
from typing import Dict, List, Optional, Sequence

import numpy as np

from naive_student import serialization
from naive_student.input_fns import spec

PARTS = ("train", "val", "test", "unlabeled")


# As a NamedTuple, a class would be stored as a list without its fields' names.
serialization.converter.register_unstructure_hook(spec.Class, spec.Class._asdict)
serialization.converter.register_structure_hook(
    spec.Class, lambda fields, _: spec.Class(**{**fields, "color": tuple(fields["color"])})
)


@dataclasses.dataclass(frozen=True)
class Record:
    """One image that is known to be readable.

    Attributes:
      name: Unique within its part.
      image: The user's file, or a cached copy at the working size.
      size: The height and width of `image` and of `label`.
      digest: Of the source's content, the label's included.
      label: A file of class ids.
      pixels: The label's pixel count for each class.
      instances: A file of instance numbers, if the label has any.
      instance_counts: How many instances each class has.
      instance_shares: How much of the image they cover.
      source: For a labelled image, a digest of what the label was drawn from.
    """

    name: str
    image: str
    size: spec.Size
    digest: str
    label: Optional[str] = None
    pixels: Sequence[int] = ()
    instances: Optional[str] = None
    instance_counts: Sequence[int] = ()
    instance_shares: Sequence[float] = ()
    source: Optional[str] = None


@dataclasses.dataclass(frozen=True)
class Data(serialization.StoredRecord):
    """Training records are at the working size. Validation and test ones keep their own."""

    FORMAT = "data"
    FORMAT_VERSION = 3

    classes: Sequence[spec.Class]
    working_size: Optional[int]
    upright: bool
    train: Sequence[Record]
    val: Sequence[Record]
    test: Sequence[Record] = ()
    unlabeled: Sequence[Record] = ()
    void_mask: Optional[Record] = None

    @property
    def class_names(self) -> List[str]:
        return [entry.name for entry in self.classes]

    @property
    def thing_names(self) -> List[str]:
        return [entry.name for entry in self.classes if entry.is_thing]

    @property
    def typical_side(self) -> int:
        """The shorter side of a typical training image."""
        return statistics.median_low(min(record.size) for record in self.train)

    def instance_area(self) -> float:
        """Returns the mean area of the things' instances in training, or 0 if there are none."""
        count, area = 0, 0.0
        for record in self.train:
            for entry, number, share in zip(
                self.classes, record.instance_counts, record.instance_shares
            ):
                count += entry.is_thing * number
                area += entry.is_thing * share * record.size[0] * record.size[1]
        return area / max(count, 1)

    def class_pixels(self, part: str) -> np.ndarray:
        """Returns the labelled pixels of each class in one part, as int64."""
        counts = [record.pixels for record in getattr(self, part)]
        return np.array(counts, np.int64).reshape(-1, len(self.classes)).sum(axis=0)

    def digests(self, part: str) -> Dict[str, str]:
        """Returns each sample's digest by name: what a part is, wherever its files lie."""
        return {record.name: record.digest for record in getattr(self, part)}

    def with_digests_from(self, before: "Data") -> "Data":
        """Returns this data with the earlier digest for each sample whose source is unchanged.

        Another release of a library, as on the other runtime, may draw a shape a pixel differently.
        """
        known = {record.source: record.digest for part in PARTS for record in getattr(before, part)}
        known.pop(None, None)
        parts = {
            part: [
                dataclasses.replace(one, digest=known.get(one.source, one.digest)) for one in listed
            ]
            for part, listed in vars(self).items()
            if part in PARTS
        }
        return dataclasses.replace(self, **parts)


def count_pixels(labels: np.ndarray, class_count: int) -> List[int]:
    # Row by row, as bincount widens its whole input to 64 bits.
    rows = max(1, (1 << 22) // labels.shape[1])
    counts = sum(
        np.bincount(labels[top : top + rows].ravel(), minlength=256)
        for top in range(0, len(labels), rows)
    )
    return np.asarray(counts)[:class_count].tolist()
