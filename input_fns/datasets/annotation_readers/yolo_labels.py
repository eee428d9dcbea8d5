"""Parses YOLO's label files, and tells polygons from the boxes and keypoints of its other tasks."""

from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.formats import drawing, shapes
from naive_student.input_fns.formats.odd_shapes import OddShapes, Outcome
from naive_student.input_fns.media import text_files

_BOX_NUMBERS = 4  # The centre's x and y, the width and the height.
_CORNER_TOLERANCE = 0.002  # Of the image's side, for rounded coordinates.


class Row(NamedTuple):
    """One line of a label file.

    Attributes:
      location: The file and line number, for messages.
      class_index: Into the data set's classes.
      numbers: What follows the class. Coordinates are fractions of the image's sides.
    """

    location: str
    class_index: int
    numbers: List[float]


def read_rows(path: Path, index_by_id: Dict[int, int]) -> List[Row]:
    """Parses a label file.

    Raises:
      InputError: If a line holds more than numbers, or has a class that `index_by_id` lacks.
    """
    rows = []
    for location, line in text_files.lines(path):
        with text_files.parsing(location, "as 'class x y x y x y …'"):
            class_id, *numbers = map(float, line.split())
        if class_id not in index_by_id:
            raise errors.InputError(
                f"{location} has the unknown class {class_id:g}. Correct it, or add it to the "
                "list of class names."
            )
        rows.append(Row(location, index_by_id[int(class_id)], numbers))
    return rows


def check_task(
    source: Path, rows: Sequence[Row], keypoint_numbers: Optional[int], confirmation: str
) -> None:
    """Looks for the labels of other tasks, whose lines could pass for polygons.

    Args:
      source: The file that describes the data set, for messages.
      rows: All of the data set's.
      keypoint_numbers: How many numbers the keypoints take, if `source` has a `kpt_shape`.
      confirmation: The step by which to say that turned rectangles are outlines. Empty if it has
        been taken.

    Raises:
      InputError: If the rows are boxes with keypoints, or may be oriented boxes.
    """
    lengths = {len(row.numbers) for row in rows}
    is_declared = keypoint_numbers and lengths == {_BOX_NUMBERS + keypoint_numbers}
    if rows and (is_declared or all(_has_visibility_flags(row.numbers) for row in rows)):
        raise errors.InputError(
            f"{source} is a pose data set: its lines hold a box and keypoints ({rows[0].location})"
            ", which are no polygons. Outline the objects, and export them for segmentation."
        )
    if lengths == {8} and confirmation:
        corners = np.reshape([row.numbers for row in rows], (-1, 4, 2))
        sides = np.roll(corners, -1, axis=1) - corners
        # In fractions of the sides, a turned rectangle becomes a parallelogram.
        is_box = np.abs(sides[:, 0] + sides[:, 2]).max(axis=1) < _CORNER_TOLERANCE
        is_turned = np.abs(sides[:, 0]).min(axis=1) > _CORNER_TOLERANCE
        if is_box.mean() > 0.5 and (is_box & is_turned).any():
            raise errors.InputError(
                f"The labels of {source} look like oriented boxes (OBB): each is a turned "
                "rectangle. Outline the objects, and export them for segmentation. If these are "
                f"their outlines, {confirmation}."
            )


def _has_visibility_flags(numbers: List[float]) -> bool:
    """Whether a box is followed by 'x y visibility' triples, with a visibility of 0, 1 or 2."""
    flags = numbers[_BOX_NUMBERS + 2 :: 3]
    are_triples = (len(numbers) - _BOX_NUMBERS) % 3 == 0
    # A polygon along the image's edges has coordinates of 0 and 1 too, but never 2.
    return are_triples and set(flags) <= {0, 1, 2} and (2 in flags or len(flags) > 4)


def to_label(
    path: Path, rows: Sequence[Row], uncovered: int, odd_shapes: OddShapes
) -> Optional[shapes.Shapes]:
    """Makes one image's label. An odd row's box becomes void, or else all that is uncovered.

    Args:
      path: The label file.
      rows: Its lines.
      uncovered: The class index of pixels outside every shape.
      odd_shapes: Counts the rows.

    Returns:
      The label, or None if there were rows and all of them had to be left out.
    """
    outlines, instance_count = [], 0
    for location, class_index, numbers in rows:
        fault, box = None, None
        # A last odd number is a prediction's confidence or a track's id, or a lost coordinate.
        coordinates = numbers[: len(numbers) // 2 * 2]
        if not all(-0.5 <= number <= 1.5 for number in coordinates):
            fault = "lines whose coordinates are not fractions of the image's width and height"
        elif len(coordinates) < _BOX_NUMBERS:
            fault = "lines of fewer than four coordinates"
        elif len(coordinates) == _BOX_NUMBERS:
            centre, half = np.array(coordinates[:2]), np.array(coordinates[2:]) / 2
            fault, box = "boxes without an outline", _box_around([centre - half, centre + half])
        elif len(numbers) % 2:
            fault, box = "polygons with an odd count of numbers", _box_around(coordinates)
        if fault is None:
            odd_shapes.sound_count += 1
            instance_count += 1
            outlines.append(shapes.Shape(class_index, instance_count, numbers))
        else:
            odd_shapes.add(location, fault, Outcome.of(box is not None, is_stray=False))
            uncovered = uncovered if box else spec.NO_CLASS
            outlines += [shapes.Shape(spec.NO_CLASS, 0, box)] if box else []
    if rows and not outlines:
        return None
    return shapes.Shapes(path, tuple(outlines), _draw_yolo, uncovered, largest_first=True)


def _box_around(coordinates: Sequence) -> List[float]:
    points = np.reshape(coordinates, (-1, 2))
    (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return [left, top, right, top, right, bottom, left, bottom]


def _draw_yolo(points: Sequence[float], size: spec.Size) -> drawing.Patch:
    return drawing.polygons([(np.reshape(points, (-1, 2)) * size[::-1]).ravel().tolist()], size)
