"""Labels that are lists of shapes: polygons, clicks and scribbles, and how they are drawn."""

import collections
import dataclasses
import enum
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from PIL import ImageDraw

from naive_student.base import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import drawing
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions

_BACKGROUND_NAMES = ("background", "_background_", "__background__")
_MAX_KEPT_PIXELS = 1 << 25  # Of patches that wait for their turn. Others are drawn a second time.

_RADII_PER_SIDE = 120  # Of the shorter one. So a mark survives the shrinking to the working size.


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


class OddShapes:
    """The odd shapes of one annotation file or split.

    Attributes:
      sound_count: How many shapes have no fault. The reader adds to it.
    """

    def __init__(self) -> None:
        self.sound_count = 0
        self._locations: Dict[Tuple[str, Outcome], List[str]] = collections.defaultdict(list)

    def add(self, location: str, description: str, outcome: Outcome) -> None:
        """Counts one odd shape.

        Args:
          location: Its file, and its place there.
          description: Names such shapes in the plural: 'polygons of fewer than three points'.
          outcome: What the reader did about it.
        """
        self._locations[description, outcome].append(location)

    def report(self, source: Path, findings: Findings) -> None:
        """Adds a warning for each kind of fault, or a problem if `source` has no sound shape."""
        if self._locations and not self.sound_count:
            (description, _), locations = next(iter(self._locations.items()))
            findings.problems.append(
                f"{source} has no shape that can be drawn. It has {description}: "
                f"{errors.counted_list(locations, 2)}. Outline the objects, and export the labels "
                "for segmentation."
            )
            return
        for (description, outcome), locations in self._locations.items():
            findings.warnings.append(
                f"{description[0].upper()}{description[1:]}, {outcome.value}: "
                f"{errors.counted_list(locations, 3)}. Draw them again, or remove them."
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


class Mark(NamedTuple):
    """Clicks, or with `is_scribble` a line through the points. Its `repr` is in stored digests."""

    points: Tuple[drawing.Point, ...]
    is_scribble: bool

    def draw(self, size: spec.Size) -> drawing.Patch:
        """Returns its pixels, or raises ValueError if it lies far outside the image."""
        if not drawing.is_near_image(self.points, size):
            raise ValueError("a click or a scribble lies far outside the image")
        radius = max(1, round(min(size) / _RADII_PER_SIDE))

        def fill(pen: ImageDraw.ImageDraw, points: List[drawing.Point]) -> None:
            for x, y in points:
                pen.ellipse([x - radius, y - radius, x + radius, y + radius], fill=1)
            if self.is_scribble and len(points) > 1:
                pen.line(points, fill=1, width=2 * radius)

        return drawing.with_pillow(fill, self.points, size, radius)


def mark(points: Sequence[Sequence[float]], is_scribble: bool) -> Mark:
    """Returns the mark of some (x, y), or raises ValueError unless there are any."""
    pairs = tuple((float(x), float(y)) for x, y in points)
    if not pairs or not np.isfinite(pairs).all():
        raise ValueError("a mark needs a point")
    return Mark(pairs, is_scribble)


# An image's shapes, each as its class name and its mark, which is None for a shape with an area.
ImageShapes = Sequence[Tuple[str, Optional[Mark]]]


class Sparseness(NamedTuple):
    """Which of a data set's images are labelled sparsely, so that all else in them is void.

    Attributes:
      by_image: For each image.
      is_total: Whether all images with shapes are. One without any is then unlabelled.
      options: The settings by which to make the classes: such data has no implicit background.
    """

    by_image: List[bool]
    is_total: bool
    options: DatasetOptions


def find_sparse(
    images: Sequence[ImageShapes], options: DatasetOptions, findings: Findings
) -> Sparseness:
    """Applies `dataset.sparse`, or without it decides from the images that have only marks.

    Lines alone may well be the things themselves, such as cracks or lanes, and clicks on one class
    may count objects. So the marks must show two classes, and hold a click or mark the background.

    Raises:
      InputError: If there are only lines, of several classes, which could be either.
    """
    by_image = [bool(image) and all(mark for _, mark in image) for image in images]
    marked = [shape for image, is_marked in zip(images, by_image) if is_marked for shape in image]
    names = {name for name, _ in marked}
    has_click = any(mark and not mark.is_scribble for _, mark in marked)
    outlined = {name for image in images for name, mark in image if not mark}
    # A click on a class that is outlined elsewhere is no whole object.
    is_partial = any(mark and not mark.is_scribble and name in outlined for name, mark in marked)
    if options.sparse is not None:
        by_image = [options.sparse and bool(image) for image in images]
    elif is_partial or (len(names) > 1 and (has_click or any(map(is_background_name, names)))):
        findings.notes.append(
            f"Images with only clicks or scribbles: {sum(by_image)}. They are sparse labels, in "
            "which every other pixel is void. dataset.sparse = False turns that off."
        )
    elif len(names) > 1 and not outlined and options.uncovered != "void":
        raise errors.InputError(
            f"The labels are only lines, of {errors.short_list(sorted(names))}. If those are "
            "scribbles, which say nothing of the other pixels, set dataset.sparse = True. If they "
            "are the things themselves, such as cracks drawn in labelme, set it to False."
        )
    else:
        if marked and options.uncovered != "void":
            findings.notes.append(
                f"Images with only points or lines: {sum(by_image)}. If those are clicks or "
                "scribbles, which say nothing of the other pixels, set dataset.sparse = True."
            )
        by_image = [False] * len(images)
    is_total = any(by_image) and sum(by_image) == sum(map(bool, images))
    if is_total:
        options = dataclasses.replace(options, uncovered="void")
    return Sparseness(by_image, is_total, options)
