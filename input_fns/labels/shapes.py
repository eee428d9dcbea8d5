"""Rasterises labels that are lists of shapes, such as the polygons of COCO, YOLO and labelme."""

import collections
import dataclasses
import enum
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import drawing
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions

_BACKGROUND_NAMES = ("background", "_background_", "__background__")
_MAX_KEPT_PIXELS = 1 << 25  # Of patches that wait for their turn. Others are drawn a second time.


class Outcome(enum.Enum):
    """What becomes of an odd shape, whose object must not be learnt as background."""

    BOX_IS_VOID = "whose area is void"
    REST_IS_VOID = "which make all that is not outlined in their image void"
    LEFT_OUT = "which are left out"  # For a stray click, which hides no object.

    @staticmethod
    def of(has_box: bool, is_stray: bool) -> "Outcome":
        """Chooses by whether the shape's bounding box is known, and whether it covers nothing."""
        if has_box:
            return Outcome.BOX_IS_VOID
        return Outcome.LEFT_OUT if is_stray else Outcome.REST_IS_VOID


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
                f"{errors.counted_list(locations, 2)}. Outline the objects, and "
                "export the labels for segmentation."
            )
            return
        for fault, locations in self._locations.items():
            findings.warnings.append(
                f"{fault.description[0].upper()}{fault.description[1:]}, {fault.outcome.value}: "
                f"{errors.counted_list(locations, 3)}. Draw them again, or "
                "remove them."
            )


class Shape(NamedTuple):
    """One outlined object or region. Its `repr` is in the digests that runs store: do not rename.

    Attributes:
      class_index: Into the data set's classes, or NO_CLASS.
      instance: From 1, or 0 for none. Shapes may share one.
      geometry: Plain values, in the format's own terms.
    """

    class_index: int
    instance: int
    geometry: Any


@dataclasses.dataclass(frozen=True)
class Shapes(spec.Label):
    """A label that is one image's shapes.

    Attributes:
      path: The file that holds them.
      shapes: Later ones cover earlier ones.
      draw: Takes a geometry and an image size, and returns the shape's pixels. Its `__name__` is
        in the digests that runs store.
      uncovered: The class index of pixels outside every shape.
      declared_size: The image's size according to the file, if it says.
      largest_first: Draws by falling area, for formats whose order means nothing.
    """

    path: Path
    shapes: Tuple[Shape, ...]
    draw: Callable[[Any, spec.Size], drawing.Patch]
    uncovered: int
    declared_size: Optional[spec.Size] = None
    largest_first: bool = False

    def has_annotations(self) -> bool:
        return bool(self.shapes)

    def key(self) -> str:
        return files.digest_of(self.shapes, self.draw.__name__, self.uncovered, self.declared_size)

    def load(self, size: spec.Size) -> spec.Annotation:
        size = self.declared_size or size
        images.check_size(self.path, size)
        highest_class = max([self.uncovered, *(shape.class_index for shape in self.shapes)])
        highest_instance = max((shape.instance for shape in self.shapes), default=0)
        classes = np.full(size, self.uncovered, np.min_scalar_type(-2 - highest_class))
        instances = np.zeros(size, np.uint16 if highest_instance < 1 << 16 else np.int32)
        with text_files.parsing(self.path, "shape data"):
            for shape, patch in self._patches(size):
                np.copyto(classes[patch.box], shape.class_index, where=patch.inside)
                np.copyto(instances[patch.box], shape.instance, where=patch.inside)
        return spec.Annotation(classes, instances)

    def _patches(self, size: spec.Size) -> Iterator[Tuple[Shape, drawing.Patch]]:
        """Yields each shape with its pixels, from the bottom layer to the top."""
        order = list(range(len(self.shapes)))
        kept = {}
        if self.largest_first:
            areas, kept_pixels = [], 0
            for position, shape in enumerate(self.shapes):
                patch = self.draw(shape.geometry, size)
                areas.append(np.count_nonzero(patch.inside))
                if kept_pixels + patch.inside.size <= _MAX_KEPT_PIXELS:
                    kept[position] = patch
                    kept_pixels += patch.inside.size
                del patch  # Before the next one is made.
            order.sort(key=lambda position: -areas[position])
        for position in order:
            shape = self.shapes[position]
            yield shape, kept.pop(position) if position in kept else self.draw(shape.geometry, size)


def is_background_name(name: str) -> bool:
    """Whether a class of that name is what lies outside every shape."""
    return name.lower() in _BACKGROUND_NAMES


def classes_with_background(
    names: Sequence[str], options: DatasetOptions
) -> Tuple[Tuple[spec.Class, ...], List[int], int]:
    """Makes the classes of a format with shapes. All but the background are things.

    Args:
      names: The format's class names. Those that repeat become one class.
      options: If `uncovered` is 'background' and no name means that, such a class is put first.

    Returns:
      The classes, the class index of each of `names`, and that of pixels outside every shape.
    """
    class_names = list(dict.fromkeys(names))
    background = next(filter(is_background_name, class_names), None)
    uncovered = spec.NO_CLASS
    if options.uncovered == "background":
        if background is None:
            background = "background"
            class_names.insert(0, background)
        uncovered = class_names.index(background)
    classes = tuple(
        spec.Class(name, spec.BACKGROUND.color)
        if name == background
        else spec.Class(name, spec.default_color(index), is_thing=True)
        for index, name in enumerate(class_names)
    )
    return classes, [class_names.index(name) for name in names], uncovered


def declared_size(height: Any, width: Any) -> Optional[spec.Size]:
    """Reads the image size that a file states. Tools write null, 0 or -1 for an unknown one."""
    size = int(float(height or 0)), int(float(width or 0))
    return size if min(size) > 0 else None


def is_near_image(coordinates: np.ndarray, image: Path, size: Optional[spec.Size]) -> bool:
    """Applies `drawing.is_near_image`. Without a `size`, it opens the image only if it must."""
    if drawing.is_near_image(coordinates, size or (0, 0)):
        return True
    if size is not None:
        return False
    with images.opened(image) as header:
        return drawing.is_near_image(coordinates, (header.height, header.width))
