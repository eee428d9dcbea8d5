"""Cuts a large image into overlapping tiles, so that the network's memory is bounded."""

from typing import List, NamedTuple, Optional, Sequence, Tuple

from naive_student.input_fns import spec
from naive_student.input_fns.media import images

MAX_PIXELS = 2048 * 2048
_SIDE = 1536
_MARGIN = 128

Window = Tuple[slice, slice]


class Tile(NamedTuple):
    """The network sees `window`. Only `core`, at `core_in_window`, is kept: the rest is context."""

    window: Window
    core: Window
    core_in_window: Window


def input_shape(size: Sequence[int], working_size: Optional[int]) -> spec.Size:
    """Returns the size at which an image is handed to a model, which shrinks it further itself."""
    if size[0] * size[1] <= MAX_PIXELS:
        return size[0], size[1]
    fitting = int(min(size[:2]) * (0.99 * MAX_PIXELS / (size[0] * size[1])) ** 0.5)
    return images.working_shape(size, working_size and max(working_size, fitting))


def cover(size: Sequence[int]) -> List[Tile]:
    """Returns tiles whose cores cover each pixel once. A small image is one tile."""
    side = max(size[:2]) if size[0] * size[1] <= MAX_PIXELS else _SIDE
    return [
        Tile((rows[0], columns[0]), (rows[1], columns[1]), (rows[2], columns[2]))
        for rows in _spans(size[0], side)
        for columns in _spans(size[1], side)
    ]


def _spans(length: int, side: int) -> List[Tuple[slice, slice, slice]]:
    if length <= side:
        return [(slice(0, length),) * 3]
    spans = []
    for start in range(0, length, side - 2 * _MARGIN):
        stop = min(start + side - 2 * _MARGIN, length)
        first = max(start - _MARGIN, 0)
        window = slice(first, min(stop + _MARGIN, length))
        spans.append((window, slice(start, stop), slice(start - first, stop - first)))
    return spans
