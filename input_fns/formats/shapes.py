"""Rasterises labels that are lists of shapes, such as the polygons of COCO, YOLO and labelme."""

import dataclasses
from pathlib import Path
from typing import Any, Callable, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from pycocotools import mask as coco_mask

from naive_student import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions

_BACKGROUND_NAMES = ("background", "_background_", "__background__")
_BACKGROUND_COLOR = (70, 70, 70)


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
      draw: Takes a geometry and an image size, and returns bool [H, W]. Its `__name__` is in the
        digests that runs store.
      uncovered: The class index of pixels outside every shape.
      declared_size: The image's size according to the file, if it says.
      largest_first: Draws by falling area, for formats whose order means nothing.
    """

    path: Path
    shapes: Tuple[Shape, ...]
    draw: Callable[[Any, spec.Size], np.ndarray]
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
        with text_files.parsing(self.path, "shape data"):
            classes = np.full(size, self.uncovered, np.int32)
            instances = np.zeros(size, np.int32)
            shapes = list(self.shapes)
            if self.largest_first:
                shapes.sort(key=lambda shape: -np.count_nonzero(self.draw(shape.geometry, size)))
            for shape in shapes:
                inside = self.draw(shape.geometry, size)
                classes[inside] = shape.class_index
                instances[inside] = shape.instance
        return spec.Annotation(classes, instances)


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
    background = next((name for name in class_names if name.lower() in _BACKGROUND_NAMES), None)
    uncovered = spec.NO_CLASS
    if options.uncovered == "background":
        if background is None:
            background = "background"
            class_names.insert(0, background)
        uncovered = class_names.index(background)
    classes = tuple(
        spec.Class(name, _BACKGROUND_COLOR)
        if name == background
        else spec.Class(name, spec.default_color(index), is_thing=True)
        for index, name in enumerate(class_names)
    )
    return classes, [class_names.index(name) for name in names], uncovered


def draw_polygons(polygons: Sequence[Sequence[float]], size: spec.Size) -> np.ndarray:
    """Fills polygons by COCO's rule.

    Args:
      polygons: Each is a flat [x, y, x, y, …], in pixels.
      size: The image's height and width.

    Returns:
      Their union, as bool [H, W].

    Raises:
      ValueError: If a polygon has an odd count of numbers, or lies far outside the image.
    """
    # Fewer than three points cover nothing, and pycocotools would take two for a box.
    outlines = [list(map(float, polygon)) for polygon in polygons if len(polygon) >= 6]
    for outline in outlines:
        # pycocotools allocates by the outline's length, without a check.
        if len(outline) % 2 or not np.abs(outline).max() <= 10 * max(size) + 1000:
            raise ValueError(
                f"the polygon {errors.short_list(map(str, outline))} has no place in the image"
            )
    if not outlines:
        return np.zeros(size, bool)
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(outlines, *size))).astype(bool)
