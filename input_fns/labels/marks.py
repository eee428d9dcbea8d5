"""Clicks and scribbles: how they are drawn, and when they make a data set's labels sparse."""

import dataclasses
from typing import List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from PIL import ImageDraw

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import drawing, shapes
from naive_student.input_fns.options import DatasetOptions

_RADII_PER_SIDE = 120  # Of the shorter one. So a mark survives the shrinking to the working size.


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
    elif is_partial or (
        len(names) > 1 and (has_click or any(map(shapes.is_background_name, names)))
    ):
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
