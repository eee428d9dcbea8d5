"""Explains a mask's values by a few *anchors*: the values that were meant to stand for classes.

Any other value is rounded if it is a soft edge, JPEG noise or one of a few stray pixels. If it
fills a region or draws a line, it may be a class of its own, and the anchors do not fit the mask.
"""

import functools
from typing import Dict, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.input_fns import spec
from naive_student.input_fns.labels.mask_values.census import Census

STRAY_PIXELS = 8  # The most that one mask may have of values that fit nothing.
WHITES = (255, 65535)

# Distances between values, in levels out of 255.
NEAR = 8
JPEG_ERROR = 40
MIN_LOSSY_GAP = 32

_MANY_VALUES = 6  # Antialiasing leaves at least so many, even around a line too thin to have ramps.

Anchors = Mapping[spec.Color, int]


class Interpretation(NamedTuple):
    """One mask under one reading.

    Attributes:
      class_by_value: The class index, or NO_CLASS, of each of its values.
      is_rounded: Whether some of the values are no anchors.
    """

    class_by_value: Dict[int, int]
    is_rounded: bool = False


def exactly(mask: Census, anchors: Anchors) -> Optional[Interpretation]:
    """Gives each of a mask's values its anchor's class, or gives None if one is no anchor."""
    points = mask.points()
    if not mask.is_exact or not all(point in anchors for point in points):
        return None
    return Interpretation({value: anchors[point] for value, point in zip(mask.values, points)})


def distances_between(points: Sequence[spec.Color], others: Sequence[spec.Color]) -> np.ndarray:
    """Returns [points, others], scaled so that two greys lie their difference apart."""
    differences = np.array(points, float)[:, None] - np.array(others, float)
    return np.sqrt(np.square(differences).mean(axis=-1))


@functools.lru_cache(maxsize=16)
def _smallest_gap(anchors: Tuple[Tuple[spec.Color, int], ...]) -> float:
    """Returns the least distance between two (point, class index) pairs of different classes."""
    points, indices = zip(*anchors)
    differ = np.not_equal.outer(indices, indices)
    return float(distances_between(points, points)[differ].min(initial=np.inf))


def to_anchors(
    mask: Census, anchors: Anchors, cuts_anything: bool = False
) -> Optional[Interpretation]:
    """Gives each of a mask's values the class of an anchor.

    Between two classes, a soft edge is cut at half. Among more it is void, as a blend of two of
    them may look like a third.

    Args:
      mask: Its values are compared as `Census.points`.
      anchors: The class index, or NO_CLASS, of each value that was meant.
      cuts_anything: Whether to round values that fill regions too.

    Returns:
      None if the other values are more than soft edges, noise or stray pixels.
    """
    exact = exactly(mask, anchors)
    if exact:
        return exact
    gap = _smallest_gap(tuple(anchors.items()))
    distances = distances_between(mask.points(), list(anchors))
    distances /= 257 if np.max(list(anchors)) > WHITES[0] else 1
    errors, nearest = distances.min(axis=1), distances.argmin(axis=1)
    indices = np.array(list(anchors.values()))[nearest]
    pixels, inner, ramp = map(np.array, (mask.pixels, mask.inner_pixels, mask.ramp_pixels))
    tolerance = min(JPEG_ERROR, gap / 3) if mask.is_lossy else 0
    is_off = errors > tolerance
    is_stray = not mask.is_lossy and pixels[is_off].sum() + mask.unlisted_pixels <= STRAY_PIXELS
    if not is_stray:
        if len(set(indices)) == 1 and len(indices) > 1 and errors.max() <= JPEG_ERROR:
            return None  # Small ids, which all look black.
        if mask.is_lossy and gap < MIN_LOSSY_GAP:
            return None
        if not cuts_anything and not _is_on_edges(mask, errors, nearest, is_off):
            return None
    if len(anchors) > 2:
        is_void = is_off.copy()
        for index in set() if is_stray else set(indices):
            is_class = ~is_off & (indices == index)
            if not inner[is_class].any() and 2 * ramp[is_class].sum() > pixels[is_class].sum():
                is_void |= is_class  # A blend that happens to hit this anchor.
        indices[is_void] = spec.NO_CLASS
    is_rounded = bool(errors.any()) or mask.is_lossy or mask.unlisted_pixels > 0
    return Interpretation(dict(zip(mask.values, indices.tolist())), is_rounded)


def _is_on_edges(mask: Census, errors: np.ndarray, nearest: np.ndarray, is_off: np.ndarray) -> bool:
    """Whether the values that are no anchors belong to edges, and so to no class of their own.

    Args:
      mask: The values, with which the arrays run in step.
      errors: Each one's distance from its nearest anchor.
      nearest: Which anchor that is.
      is_off: Whether that is more than the file's compression explains.
    """
    pixels, inner, ramp = map(np.array, (mask.pixels, mask.inner_pixels, mask.ramp_pixels))
    is_near = ~is_off | (errors <= NEAR)
    if 2 * pixels[is_near].sum() < pixels.sum() + mask.unlisted_pixels:
        return False  # A photo.
    if mask.is_lossy:
        return inner[is_off].sum() <= max(STRAY_PIXELS, pixels[is_off].sum() / 5)
    fills_region = is_off & (inner >= 4) & (4 * inner >= pixels)
    is_spread = not is_near.all() or len(set(nearest[is_off])) > 1
    if is_off.sum() >= _MANY_VALUES and is_spread:
        return not (fills_region & ~is_near).any()
    return not fills_region.any() and 2 * ramp[is_off].sum() >= pixels[is_off].sum()
