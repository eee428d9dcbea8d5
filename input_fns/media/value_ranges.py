"""Measures the range of values in deep images, and maps such a range to 8 bits."""

import dataclasses
import math
from typing import Optional, Sequence, Tuple

import numpy as np

from naive_student.input_fns.decoding import FULL_16_BITS

_OUTLIER_SHARE = 0.001  # Of an image's values at each end, such as hot pixels.
_FEW_OUTLIERS = 16  # A small image may have this many, if they are under 1% of it.
_ODD_IMAGE_SHARE = 0.1  # Of the images at each end, such as an overexposed one.
# Unsigned data that spans more than 14 bits has contrast enough in its high byte.
_SPAN_THAT_FILLS_16_BITS = 1 << 14
_HIGHEST_INTEGERS = (2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)


@dataclasses.dataclass(frozen=True)
class Spread:
    """How one image's values are spread.

    Attributes:
      lowest: Of all its values.
      low: The lowest but for outliers.
      high: The highest but for outliers.
      highest: Of all its values.
      is_float: Whether they are stored as floating-point.
    """

    lowest: float
    low: float
    high: float
    highest: float
    is_float: bool


def spread_of(values: np.ndarray, nodata: Optional[float] = None) -> Optional[Spread]:
    """Measures a sample of an image's values, leaving out those that mark missing pixels.

    Args:
      values: Of any shape, in the type that the file stores.
      nodata: The file's own mark. NaN and infinity always count as such.

    Returns:
      None if no value is left.
    """
    is_float = values.dtype.kind == "f"
    with np.errstate(all="ignore"):
        values = values[np.isfinite(values)]
        if nodata is not None:
            values = values[values != (values.dtype.type(nodata) if is_float else nodata)]
    if not values.size:
        return None
    ordered = _without_fill_values(np.sort(values.astype(np.float64)))
    outliers = max(int(len(ordered) * _OUTLIER_SHARE), min(_FEW_OUTLIERS, len(ordered) // 100))
    lowest, low, high, highest = ordered[[0, outliers, -1 - outliers, -1]].tolist()
    if low == high:  # All that the image shows is a few specks.
        low, high = lowest, highest
    return Spread(lowest, low, high, highest, is_float)


def _without_fill_values(ordered: np.ndarray) -> np.ndarray:
    """Drops an undeclared mark of missing pixels, such as -9999, which lies far from the rest."""
    above = ordered[np.searchsorted(ordered, ordered[0], "right") :]
    if ordered[0] < 0 and len(above):
        # CT's -1000 for air may lie a few spans below the tissue, and is no such mark.
        spans_apart = 1 if ordered[0] <= -9999 else 20
        if above[0] - ordered[0] > spans_apart * (above[-1] - above[0]) > 0:
            ordered = above
    below = ordered[: np.searchsorted(ordered, ordered[-1])]
    if (ordered[-1] in _HIGHEST_INTEGERS or ordered[-1] > 1e30) and len(below):
        has_levels = np.count_nonzero(np.diff(below)) > 2
        if has_levels and ordered[-1] - below[-1] > 3 * (below[-1] - below[0]):
            ordered = below
    return ordered


def choose(spreads: Sequence[Spread]) -> Tuple[float, float]:
    """Returns the values that should become black and white, for one or more images together."""
    # A blank image, such as an empty tile, says nothing about the others.
    spreads = [spread for spread in spreads if spread.low < spread.high] or spreads
    odd_count = int(len(spreads) * _ODD_IMAGE_SHARE)
    low = sorted(spread.low for spread in spreads)[odd_count]
    high = sorted(spread.high for spread in spreads)[-1 - odd_count]
    lowest = min(spread.lowest for spread in spreads)
    highest = max(spread.highest for spread in spreads)
    is_float = any(spread.is_float for spread in spreads)
    fits_16_bits = not is_float and low >= 0 and high <= FULL_16_BITS[1]
    if fits_16_bits and (high - low > _SPAN_THAT_FILLS_16_BITS or low == high):
        return FULL_16_BITS
    # Some room is left for the outliers, so that small bright objects stand out from the rest.
    room = (high - low) / 4
    low, high = max(lowest, low - room), min(highest, high + room)
    if not 0 < high - low < math.inf:
        return min(low, 0.0), max(high, 1.0)
    # Round numbers are easier to read and to copy, and often survive the adding of an image.
    digits = 2 - math.floor(math.log10(high - low))
    step = 10.0**-digits
    return (
        round(math.floor(round(low / step, 6)) * step, digits),
        round(math.ceil(round(high / step, 6)) * step, digits),
    )


def to_8_bits(values: np.ndarray, value_range: Sequence[float]) -> np.ndarray:
    """Cuts a range into 256 equal steps. Values beyond it are clipped, and NaN becomes 0."""
    low, high = value_range
    with np.errstate(all="ignore"):
        levels = values.astype(np.float64)
        levels -= low
        levels *= 256
        levels /= high - low
        return np.minimum(np.fmax(levels, 0, out=levels), 255, out=levels).astype(np.uint8)
