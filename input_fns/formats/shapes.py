"""Labels that are drawn shape by shape, as in COCO, YOLO and labelme."""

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


class Shape(NamedTuple):
    class_index: int
    instance: int  # 0 for none. Shapes may share one.
    geometry: Any  # Plain values, in the format's own terms.


@dataclasses.dataclass(frozen=True)
class Shapes(spec.Label):
    """One image's shapes.

    Attributes:
      path: The file that holds them.
      shapes: Later ones cover earlier ones.
      draw: Turns a geometry and an image size into a boolean mask.
      uncovered: The class of pixels outside every shape.
      declared_size: The image's size according to the file, if it says.
      largest_first: Draws by falling area, for formats whose order means nothing.
    """

    path: Path
    shapes: Tuple[Shape, ...]
    draw: Callable[[Any, spec.Size], np.ndarray]
    uncovered: int
    declared_size: Optional[spec.Size] = None
    largest_first: bool = False

    def key(self) -> str:
        return files.digest_of(self.shapes, self.draw.__name__, self.uncovered, self.declared_size)

    def load(self, size: spec.Size) -> spec.Annotation:
        size = self.declared_size or size
        images.check_size(self.path, size)
        with text_files.structure(self.path, "shape data"):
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
    """Returns the classes, the index of each of `names`, and the class of uncovered pixels."""
    listed = list(dict.fromkeys(names))
    background = next((name for name in listed if name.lower() in _BACKGROUND_NAMES), None)
    if background is None and options.uncovered == "background":
        background = "background"
        listed.insert(0, background)
    index_of = {name: index for index, name in enumerate(listed)}
    classes = tuple(
        spec.Class(
            name,
            (70, 70, 70) if name == background else spec.default_color(index),
            name != background,
        )
        for name, index in index_of.items()
    )
    uncovered = (
        index_of[background] if background and options.uncovered == "background" else spec.NO_CLASS
    )
    return classes, [index_of[name] for name in names], uncovered


def draw_polygons(polygons: Sequence[Sequence[float]], size: spec.Size) -> np.ndarray:
    """Fills flat [x, y, x, y, …] polygons in pixels, by COCO's rule."""
    # Fewer than three points cover nothing, and pycocotools would take two for a box.
    filled = [[float(number) for number in polygon] for polygon in polygons if len(polygon) >= 6]
    for polygon in filled:
        # pycocotools allocates by the outline's length, without a check.
        if len(polygon) % 2 or not np.abs(polygon).max() <= 10 * max(size) + 1000:
            raise ValueError(
                f"the polygon {errors.short_list(map(str, polygon))} has no place in the image"
            )
    if not filled:
        return np.zeros(size, bool)
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(filled, *size))).astype(bool)
