"""Cuts a large image into overlapping tiles, so that the network's memory is bounded."""

import itertools
from typing import List, NamedTuple, Optional, Sequence, Tuple

from naive_student.input_fns import spec
from naive_student.input_fns.media import images

MAX_PIXELS = 2048 * 2048  # An image with more is tiled.
_TILE_SIDE = 1536
_MARGIN = 128  # The pixels of context on each side of a tile's core.

Window = Tuple[slice, slice]  # Rows, columns.


class Tile(NamedTuple):
    """One piece of an image.

    Attributes:
      window: The part of the image that the network sees.
      core: The part of the image whose prediction is kept. The rest of the window is context.
      core_in_window: The same part, counted from the window's corner.
    """

    window: Window
    core: Window
    core_in_window: Window


def input_shape(size: Sequence[int], working_size: Optional[int]) -> spec.Size:
    """Returns the size at which an image is handed to a model, which shrinks it further itself.

    Args:
      size: The image's height and width, or its array's shape.
      working_size: The shorter side that the model shrinks images to, or None.

    Returns:
      The image's own size if it has up to MAX_PIXELS. A larger one is shrunk to fit in one tile,
      but never below the working size.
    """
    if size[0] * size[1] <= MAX_PIXELS or not working_size:
        return size[0], size[1]
    one_tile_side = int(min(size[:2]) * (0.99 * MAX_PIXELS / (size[0] * size[1])) ** 0.5)
    return images.working_shape(size, max(working_size, one_tile_side))


def cover(size: Sequence[int]) -> List[Tile]:
    """Returns tiles, row by row, whose cores cover each pixel once. A small image is one tile.

    Args:
      size: The image's height and width, or its array's shape.
    """
    side = max(size[:2]) if size[0] * size[1] <= MAX_PIXELS else _TILE_SIDE
    grid = itertools.product(_split_axis(size[0], side), _split_axis(size[1], side))
    return [Tile(*zip(rows, columns)) for rows, columns in grid]


def _split_axis(length: int, side: int) -> List[Tuple[slice, slice, slice]]:
    """Returns the tiles' (window, core, core_in_window) along one axis."""
    if length <= side:
        return [(slice(0, length),) * 3]
    spans = []
    for start in range(0, length, side - 2 * _MARGIN):
        stop = min(start + side - 2 * _MARGIN, length)
        window = slice(max(start - _MARGIN, 0), min(stop + _MARGIN, length))
        spans.append((window, slice(start, stop), slice(start - window.start, stop - window.start)))
    return spans
