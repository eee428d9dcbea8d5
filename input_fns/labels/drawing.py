"""Draws one shape in its own bounding box, so that a small shape on a large image costs little.

The pixels are exactly those that pycocotools or Pillow give on the whole image.
"""

import math
from typing import Callable, List, NamedTuple, Sequence, Tuple, Union

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.media import images

Point = Tuple[float, float]  # x and y, in pixels.
_MAX_GROUPS_PER_RUN = 7  # Of 5 bits each, which hold any 32-bit length.


class Patch(NamedTuple):
    """The pixels of one shape, in a box that lies within the image.

    Attributes:
      top: The box's first row.
      left: Its first column.
      inside: bool [box height, box width].
    """

    top: int
    left: int
    inside: np.ndarray

    @property
    def box(self) -> Tuple[slice, slice]:
        """The rows and columns of the image that `inside` stands for."""
        height, width = self.inside.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


EMPTY = Patch(0, 0, np.zeros((0, 0), bool))


def is_near_image(coordinates: Union[np.ndarray, Sequence], size: spec.Size) -> bool:
    """Whether coordinates in pixels are finite, and near enough to the image to be drawn.

    Both libraries take time and memory by the length of an outline, wherever it lies.
    """
    return bool(np.abs(coordinates).max() <= 10 * max(size) + 1000)


def bitmap(inside: np.ndarray, top: int, left: int, size: spec.Size) -> Patch:
    """Places a bool [h, w] with its corner at `top` and `left`, and cuts it to the image."""
    rows = slice(max(-top, 0), max(size[0] - top, 0))
    columns = slice(max(-left, 0), max(size[1] - left, 0))
    visible = inside[rows, columns]
    return Patch(max(top, 0), max(left, 0), visible) if visible.size else EMPTY


def polygons(outlines: Sequence[Sequence[float]], size: spec.Size) -> Patch:
    """Fills polygons by COCO's rule.

    Args:
      outlines: Each is a flat [x, y, x, y, …], in pixels.
      size: The image's height and width.

    Returns:
      Their union.

    Raises:
      ValueError: If a polygon has an odd count of numbers, or lies far outside the image.
    """
    # Fewer than three points cover nothing, and pycocotools would take two for a box.
    closed = [list(map(float, outline)) for outline in outlines if len(outline) >= 6]
    for outline in closed:
        if len(outline) % 2 or not is_near_image(outline, size):
            raise ValueError(
                f"the polygon {errors.short_list(map(str, outline))} has no place in the image"
            )
    if not closed:
        return EMPTY
    # Run lengths cost only the outline's length, so they are taken on the whole image.
    encoded = coco_mask.merge(coco_mask.frPyObjects(closed, *size))
    return runs(decompress_runs(encoded["counts"]), size)


def decompress_runs(text: bytes) -> np.ndarray:
    """Reads COCO's compressed run lengths.

    Args:
      text: Signed numbers in 5-bit groups, low group first. From the fourth on, each number is the
        difference from the run two places back.

    Returns:
      int64 [runs].

    Raises:
      ValueError: If the text is not in that code.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    if not codes.size or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise ValueError("the run lengths are garbled")
    lasts = np.flatnonzero(codes < 32)  # The sixth bit says that another group follows.
    firsts = np.concatenate([[0], lasts[:-1] + 1])
    group_counts = lasts - firsts + 1
    if group_counts.max() > _MAX_GROUPS_PER_RUN:
        raise ValueError("the run lengths are garbled")
    groups = codes & 31
    groups[lasts] -= (groups[lasts] & 16) << 1  # The last group's fifth bit is the sign.
    shifts = 5 * (np.arange(len(codes)) - np.repeat(firsts, group_counts))
    lengths = np.add.reduceat(groups << shifts, firsts)
    lengths[1::2], lengths[2::2] = lengths[1::2].cumsum(), lengths[2::2].cumsum()
    return lengths


def runs(lengths: np.ndarray, size: spec.Size) -> Patch:
    """Decodes a run-length mask.

    Args:
      lengths: Integers [runs]. They go down the columns, outside and inside in turn.
      size: The image's height and width.

    Raises:
      ValueError: If the runs do not add up to the image. pycocotools would write past its buffer.
    """
    height, width = size
    if lengths.sum() != height * width or lengths.min() < 0:
        raise ValueError(f"a run-length mask does not fill its image of {images.format_size(size)}")
    is_marked = lengths[1::2] > 0
    if not is_marked.any():
        return EMPTY
    marked_lengths, ends = lengths[1::2][is_marked], lengths.cumsum()[1::2][is_marked]
    columns, rows = np.divmod(ends - marked_lengths, height)
    top, bottom = int(rows.min()), int((rows + marked_lengths).max())
    if bottom > height:  # A run goes on in the next column.
        top, bottom = 0, height
    left, right = int(columns[0]), int(ends[-1] - 1) // height + 1

    # The same runs, with the gaps between them shortened to the box.
    edges = np.zeros(2 * len(ends) + 2, np.int64)
    edges[1:-1:2] = (columns - left) * (bottom - top) + rows - top
    edges[2:-1:2] = edges[1:-1:2] + marked_lengths
    edges[-1] = (right - left) * (bottom - top)
    by_column = np.repeat(np.arange(len(edges) - 1) % 2 == 1, edges[1:] - edges[:-1])
    return Patch(top, left, by_column.reshape(right - left, bottom - top).T)


def with_pillow(
    draw: Callable[[ImageDraw.ImageDraw, List[Point]], None],
    points: Sequence[Point],
    size: spec.Size,
    reach: int = 0,
) -> Patch:
    """Draws a shape by Pillow's rules.

    Args:
      draw: Takes a pen and `points`, moved to its canvas, and draws with the colour 1.
      points: Their bounding box holds the shape.
      size: The image's height and width.
      reach: How far the shape goes beyond that box, in pixels, as a thick line does.
    """
    xs, ys = zip(*points)
    margin = reach + 2
    left, top = (max(math.floor(min(values)) - margin, 0) for values in (xs, ys))
    right = min(math.ceil(max(xs)) + margin, size[1])
    bottom = min(math.ceil(max(ys)) + margin, size[0])
    if right <= left or bottom <= top:
        return EMPTY
    # Pillow finds an edge's columns in 32-bit floats, which would round differently if x were
    # moved. So the canvas leaves out only the rows above the shape.
    canvas = Image.new("1", (right, bottom - top))
    draw(ImageDraw.Draw(canvas), [(x, y - top) for x, y in points])
    # Unlike `crop`, pasting does not apply Pillow's own limit on an image's pixels.
    box = Image.new("1", (right - left, bottom - top))
    box.paste(canvas, (-left, 0))
    packed = np.frombuffer(box.tobytes(), np.uint8).reshape(box.height, -1)
    del canvas, box  # On a very large image, each is as large as the result.
    return Patch(top, left, np.unpackbits(packed, axis=1, count=right - left).view(bool))
