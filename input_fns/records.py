"""The index of a checked data set: a record of each image, with its files, size and statistics.

`preparation` makes it, the run directory stores it, and every stage of a run reads its data by it.
"""

import dataclasses
import statistics
from typing import Dict, Iterator, List, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import serialization
from naive_student.input_fns import spec
from naive_student.input_fns.decoding import Decoding

PARTS = ("train", "val", "test", "unlabeled")


@dataclasses.dataclass(frozen=True)
class Record:
    """One image that is known to be readable.

    Attributes:
      name: Unique within its part.
      image: The user's file, or a cached copy at the working size.
      size: The height and width of `image` and of `label`.
      digest: Of the original image's content and the label's.
      label: A file of class ids, with 255 for void. None for an unlabelled image.
      pixels: The label's pixel count for each class.
      instances: A file of instance numbers, if the label has any.
      instance_counts: How many instances each class has.
      instance_shares: The fraction of the image that each class's instances cover.
      source: For a labelled image, a digest of what the label was drawn from.
      picture: For a labelled image, a digest of its pixels, whatever its file and its label.
      drawn: For a label of the label page, a file like `label` without the accepted guesses.
      drawn_pixels: That file's pixel counts.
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
    picture: Optional[str] = None
    drawn: Optional[str] = None
    drawn_pixels: Sequence[int] = ()

    def as_drawn(self) -> "Record":
        """Returns the record without accepted guesses, which are never scored.

        Nor does a model train on them if it is scored on the strokes that they were guessed from.
        """
        if not self.drawn:
            return self
        return dataclasses.replace(self, label=self.drawn, pixels=self.drawn_pixels)


@dataclasses.dataclass(frozen=True)
class Data(serialization.StoredRecord):
    """A checked data set.

    Attributes:
      classes: In id order.
      working_size: The longest shorter side that the network sees, in pixels. None for no limit.
      upright: Whether images are rotated by their EXIF orientation when they are read.
      train: The labelled training images, at the working size.
      val: The validation images, at their own sizes.
      test: The test images, at their own sizes.
      unlabeled: The unlabelled images and video frames, at the working size.
      void_mask: An image that is white where pseudo-labels are to be void.
      bands: As in `Decoding`, like the next.
      value_range: The values of deep images that become black and white.
      folds: In place of a validation split, the names of the training images that each fold
        model leaves out and is scored on.
      side: Stands in for `typical_side`, so that a fold model has its round's network.
      first_scored: In a run that goes on from another, the names of the images that the first of
        those runs could be scored on.
      earlier_frames: In such a run, the digests of the frames that the earlier teachers labelled.
      gaps: For each fold, or for a held-out `val`, the names of the images that are too close to it
        for its model to train on. Empty if there are none.
      val_fraction: `dataset.val_fraction`, if that chose `val`.
      inherited_pictures: The `Record.picture` of each image that the warm starts from outside the
        run have seen.
      is_sparse: Whether the labels are strokes or clicks, with most pixels void.
    """

    FORMAT = "data"
    FORMAT_VERSION = 5

    classes: Sequence[spec.Class]
    working_size: Optional[int]
    upright: bool
    train: Sequence[Record]
    val: Sequence[Record]
    test: Sequence[Record] = ()
    unlabeled: Sequence[Record] = ()
    void_mask: Optional[Record] = None
    bands: Optional[Sequence[int]] = None
    value_range: Optional[Sequence[float]] = None
    folds: Sequence[Sequence[str]] = ()
    side: Optional[int] = None
    first_scored: Sequence[str] = ()
    earlier_frames: Sequence[str] = ()
    gaps: Sequence[Sequence[str]] = ()
    val_fraction: Optional[float] = None
    inherited_pictures: Sequence[str] = ()
    is_sparse: bool = False

    @property
    def decoding(self) -> Decoding:
        """How the users' image files are read."""
        return Decoding(self.upright, self.bands, self.value_range)

    @property
    def class_names(self) -> List[str]:
        """The classes' names, in id order."""
        return [class_.name for class_ in self.classes]

    @property
    def thing_names(self) -> List[str]:
        """The names of the classes that have instances."""
        return [class_.name for class_ in self.classes if class_.is_thing]

    @property
    def typical_side(self) -> int:
        """The median of the training images' shorter sides, in pixels."""
        return self.side or statistics.median_low(min(record.size) for record in self.train)

    @property
    def scored(self) -> Sequence[Record]:
        """The images that validation scores can come from: val, or else those of the folds."""
        in_folds = {name for fold in self.folds for name in fold}
        return self.val or [record for record in self.train if record.name in in_folds]

    def of_fold(self, fold: int) -> "Data":
        """Returns a fold model's data, which validates on that fold, and has no test split."""
        held_out = set(self.folds[fold])
        unseen = held_out.union(self.gaps[fold] if self.gaps else ())
        return dataclasses.replace(
            self,
            train=[record.as_drawn() for record in self.train if record.name not in unseen],
            val=[record.as_drawn() for record in self.train if record.name in held_out],
            test=(),
            folds=(),
            gaps=(),
            side=self.typical_side,
        )

    def instance_count(self, record: Record) -> int:
        """Returns the number of the things' instances in one image."""
        per_class = zip(self.classes, record.instance_counts)
        return sum(count for class_, count in per_class if class_.is_thing)

    def instance_area(self) -> float:
        """Returns the mean area in pixels of the things' training instances, or 0 without any."""
        groups = list(self._instance_groups())
        return sum(area for _, area in groups) / max(sum(count for count, _ in groups), 1)

    def least_instance_area(self) -> float:
        """Returns the least mean area that a thing's instances have in one training image."""
        return min((area / count for count, area in self._instance_groups() if count), default=0.0)

    def _instance_groups(self) -> Iterator[Tuple[int, float]]:
        """Yields the number and the summed area of each thing's instances in each train image."""
        for record in self.train:
            per_class = zip(self.classes, record.instance_counts, record.instance_shares)
            for class_, count, share in per_class:
                if class_.is_thing:
                    yield count, share * record.size[0] * record.size[1]

    def class_pixels(self, part: str) -> np.ndarray:
        """Returns each class's count of labelled pixels in one of PARTS, as int64 [classes]."""
        counts = [record.pixels for record in getattr(self, part)]
        return np.array(counts, np.int64).reshape(-1, len(self.classes)).sum(axis=0)

    def digests(self, part: str) -> Dict[str, str]:
        """Returns the digests of one of PARTS by name, which identify it wherever its files lie."""
        return {record.name: record.digest for record in getattr(self, part)}

    def with_digests_from(self, earlier: "Data") -> "Data":
        """Returns this data with the earlier digest for each sample whose source is unchanged.

        Another release of a library, as on the other runtime, may draw a shape a pixel differently,
        and that must not stop a run from resuming.

        Args:
          earlier: The data that the run stored when it started.
        """
        digest_by_source = {
            record.source: record.digest for part in PARTS for record in getattr(earlier, part)
        }
        digest_by_source.pop(None, None)

        def with_earlier_digest(record: Record) -> Record:
            digest = digest_by_source.get(record.source, record.digest)
            return dataclasses.replace(record, digest=digest)

        parts: Dict = {part: list(map(with_earlier_digest, getattr(self, part))) for part in PARTS}
        return dataclasses.replace(self, **parts)


def spread(items: Sequence[Record], count: int) -> List[Record]:
    """Returns the middle one of each of `count` equal stretches, or all if there are no more."""
    count = min(count, len(items))
    return [items[(2 * number + 1) * len(items) // (2 * count)] for number in range(count)]


def count_pixels(labels: np.ndarray, class_count: int) -> List[int]:
    """Counts each class's pixels.

    Args:
      labels: Class ids [H, W], from 0 to 255.
      class_count: The length of the result. Higher ids, such as void, are not counted.
    """
    # A band of rows at a time, as the runs of a noisy map take many times its memory.
    rows, counts = max(1, (1 << 20) // labels.shape[1]), np.zeros(256)
    for top in range(0, len(labels), rows):
        (ids,), lengths = runs(labels[top : top + rows])
        counts += np.bincount(ids, lengths, minlength=256)
    return counts[:class_count].astype(np.int64).tolist()


def runs(*maps: np.ndarray) -> Tuple[List[np.ndarray], np.ndarray]:
    """Finds the runs of pixels over which no map changes, which are far fewer to count.

    Args:
      *maps: Of one shape. They are read row by row.

    Returns:
      Each map's value in each run, and the runs' lengths.
    """
    flat_maps = [values.ravel() for values in maps]
    is_start = np.zeros(len(flat_maps[0]) + 1, bool)
    is_start[[0, -1]] = True
    for flat in flat_maps:
        is_start[1:-1] |= flat[1:] != flat[:-1]
    starts = np.flatnonzero(is_start)
    return [flat[starts[:-1]] for flat in flat_maps], np.diff(starts)


def names_now(earlier: Sequence[Record], current: Sequence[Record]) -> Dict[str, str]:
    """Maps the earlier name of each image that is still there to its current one.

    An image is known by its content and its label's, or else, as once it is corrected, by its name.
    """
    name_by_digest = {record.digest: record.name for record in current}
    digest_by_name = {record.name: record.digest for record in current}
    names = {}
    for record in earlier:
        if record.digest in name_by_digest and digest_by_name.get(record.name) != record.digest:
            names[record.name] = name_by_digest[record.digest]
        elif record.name in digest_by_name:
            names[record.name] = record.name
    return names
