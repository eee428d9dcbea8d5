"""Checks the shapes of labelme and X-AnyLabeling, and draws them as those tools' exports do."""

import base64
import io
import math
from pathlib import Path
from typing import Any, List, NamedTuple, Optional

import numpy as np

from naive_student.base import errors
from naive_student.base.migrations import JsonObject
from naive_student.input_fns import spec
from naive_student.input_fns.labels import drawing, marks, shapes
from naive_student.input_fns.media import images

# labelme's own export draws lines and points at these sizes, in pixels.
_LINE_WIDTH = 10
_POINT_RADIUS = 5
_ELLIPSE_VERTICES = 128  # As in X-AnyLabeling's exports.
_POLYGON_TYPES = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")
# The fewest points that each shape type needs.
_MIN_POINTS = {
    **dict.fromkeys(_POLYGON_TYPES, 3),
    **dict.fromkeys(("rectangle", "point", "line", "linestrip", "mask"), 1),
    "circle": 2,
    "ellipse": 4,
}


class Fault(NamedTuple):
    """Why a shape cannot be drawn.

    Attributes:
      description: Names such shapes in the plural.
      box: The geometry of its bounding box, if its points give one.
      is_stray: Whether it covers nothing, and so hides no object.
    """

    description: str
    box: Any = None
    is_stray: bool = False


def geometry_of(shape: JsonObject) -> Any:
    """Returns a shape's type, its [x, y] points, and a 'mask' shape's base64 picture."""
    return shape.get("shape_type") or "polygon", shape.get("points"), shape.get("mask")


def mark_of(shape: JsonObject) -> Optional[marks.Mark]:
    """Returns a sound point or line as a mark, and None for a shape with an area."""
    shape_type, points, _ = geometry_of(shape)
    if shape_type not in ("point", "line", "linestrip"):
        return None
    return marks.mark(points, is_scribble=shape_type != "point")


def find_fault(shape: JsonObject, image: Path, size: Optional[spec.Size]) -> Optional[Fault]:
    """Checks that a shape has a label and can be drawn.

    Args:
      shape: An entry of a file's 'shapes'.
      image: The image that it lies on.
      size: That image's size, if the file states it.
    """
    shape_type, coordinates, picture = geometry_of(shape)
    try:
        points = np.array([(float(x), float(y)) for x, y in coordinates or ()])
    except (TypeError, ValueError):
        return Fault("shapes whose points are not x y pairs")
    if len(points) < _MIN_POINTS.get(shape_type, 1):
        return Fault(f"'{shape_type}' shapes with too few points", is_stray=True)
    if not shapes.is_near_image(points, image, size):
        return Fault("shapes far outside their image")
    box = "rectangle", [points.min(axis=0).tolist(), points.max(axis=0).tolist()], None
    if shape_type not in _MIN_POINTS:
        # Such as X-AnyLabeling's cuboid, which holds its object and does not outline it.
        return Fault(f"shapes of the type '{shape_type}', which is no known outline", box)
    if shape.get("label") is None or not str(shape["label"]).strip():
        return Fault("shapes without a label", box)
    if shape_type == "mask":
        try:
            _decode_mask(picture)
        except ValueError:
            return Fault("'mask' shapes whose picture cannot be read", box)
    return None


def draw(geometry: Any, size: spec.Size) -> drawing.Patch:
    """Rasterises one shape.

    Args:
      geometry: From `geometry_of`, of a shape without a fault.
      size: The image's height and width.

    Raises:
      ValueError: If the shape lies far outside the image, or its picture cannot be read.
    """
    shape_type, coordinates, picture = geometry
    points = [(float(x), float(y)) for x, y in coordinates]
    if not drawing.is_near_image(points, size):
        raise ValueError(f"a {shape_type} lies far outside the image")
    x, y = points[0]
    if shape_type == "mask":
        return drawing.bitmap(_decode_mask(picture), int(y), int(x), size)
    if shape_type in ("line", "linestrip"):
        return drawing.with_pillow(
            lambda pen, path: pen.line(path, fill=1, width=_LINE_WIDTH), points, size, _LINE_WIDTH
        )
    if shape_type in ("circle", "point"):
        is_circle = shape_type == "circle"
        radius = math.hypot(points[1][0] - x, points[1][1] - y) if is_circle else _POINT_RADIUS
        corners = [(x - radius, y - radius), (x + radius, y + radius)]
        return drawing.with_pillow(
            lambda pen, box: pen.ellipse(box, fill=1, outline=1), corners, size
        )
    if shape_type == "rectangle" and len(points) != 4:
        xs, ys = zip(*points)
        corners = [(min(xs), min(ys)), (max(xs), max(ys))]
        return drawing.with_pillow(
            lambda pen, box: pen.rectangle(box, fill=1, outline=1), corners, size
        )
    vertices = _ellipse_vertices(points) if shape_type == "ellipse" else points
    return drawing.with_pillow(
        lambda pen, outline: pen.polygon(outline, fill=1, outline=1), vertices, size
    )


def _ellipse_vertices(frame: List[drawing.Point]) -> List[drawing.Point]:
    """Outlines the ellipse within a turned rectangle, which is given by its corners in order."""
    corners = np.array(frame[:4])
    half_axes = (corners[[1, 3]] - corners[0]) / 2
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTICES, endpoint=False)
    outline = corners.mean(axis=0) + np.column_stack([np.cos(angles), np.sin(angles)]) @ half_axes
    return [(x, y) for x, y in outline.tolist()]


def _decode_mask(picture: str) -> np.ndarray:
    """Returns a 'mask' shape's base64 picture as bool [h, w], or raises a ValueError."""
    try:
        with images.opened(Path("a mask shape"), io.BytesIO(base64.b64decode(picture))) as image:
            return np.asarray(image.convert("L")) > 0
    except (errors.InputError, TypeError) as error:
        raise ValueError("a mask shape's picture cannot be read") from error
