"""Turns an image's stored values into 8-bit RGB: picks its bands, scales it, and turns it."""

import dataclasses
import math
from typing import Iterator, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors
from naive_student.input_fns.decoding import FULL_16_BITS, Decoding, format_range
from naive_student.input_fns.media import image_files
from naive_student.input_fns.media.rasters import Raster

_OUTLIER_SHARE = 0.001  # Of an image's values at each end, such as hot pixels.
_FEW_OUTLIERS = 16  # A small image may have this many, if they are under 1% of it.
_ODD_IMAGE_SHARE = 0.1  # Of the images at each end, such as an overexposed one.
# Unsigned data that spans more than 14 bits has contrast enough in its high byte.
_SPAN_THAT_FILLS_16_BITS = 1 << 14
_HIGHEST_INTEGERS = (2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)

_SAMPLED_PIXELS = 1 << 18
_MAX_FLAT_LEVELS = 16  # What 12 bits leave in the high byte.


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


def choose_range(spreads: Sequence[Spread]) -> Tuple[float, float]:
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


class Rendered(NamedTuple):
    """An image as the network sees it.

    Attributes:
      pixels: uint8 RGB [H, W, 3].
      bands: The stored bands that became red, green and blue.
      value_range: The stored values that became 0 and 255. None for an image that is not deep.
    """

    pixels: np.ndarray
    bands: Tuple[int, ...]
    value_range: Optional[Sequence[float]]

    def is_washed_out(self) -> bool:
        """Whether scaling has left hardly any contrast."""
        if self.value_range is None:
            return False
        step = _sampling_step(self.pixels.shape)
        low, high = np.percentile(self.pixels[::step, ::step], [0.1, 99.9])
        return bool(high - low < _MAX_FLAT_LEVELS)


def default_bands(raster: Raster) -> Tuple[int, ...]:
    """Returns the bands for red, green and blue if none are set. Two show as magenta and green."""
    count = raster.band_count - raster.has_alpha
    return {1: (0, 0, 0), 2: (0, 1, 0)}.get(count, (0, 1, 2))


def _bands_of(raster: Raster, bands: Optional[Sequence[int]]) -> Tuple[int, ...]:
    # Grey is its own red, green and blue, so a grey photo may lie among colour ones.
    if bands is None or (raster.band_count == 1 and max(bands) < 3):
        return default_bands(raster)
    if max(bands) >= raster.band_count:
        raise errors.InputError(
            f"{raster.path} has no band {max(bands)}: it has {raster.band_count}, counted from 0, "
            f"and dataset.bands is {list(bands)}. Change that setting for training, or use images "
            "with those bands."
        )
    return tuple(bands) if len(bands) == 3 else (bands[0],) * 3


def _sampling_step(size: Sequence[int]) -> int:
    return max(1, int(math.sqrt(size[0] * size[1] / _SAMPLED_PIXELS)))


def measure(raster: Raster, bands: Optional[Sequence[int]]) -> Optional[Spread]:
    """Measures the values in the bands that are used, on an even grid of the image's pixels.

    Args:
      raster: An open image.
      bands: As in `Decoding`.

    Returns:
      None if every pixel is missing.
    """
    used_bands = set(_bands_of(raster, bands))
    size, blocks = raster.decode()
    step = _sampling_step(size)
    samples = [
        values[-top % step :: step, -left % step :: step, band - first_band].flatten()
        for values, top, left, first_band in blocks
        for band in used_bands
        if 0 <= band - first_band < values.shape[2]
    ]
    return spread_of(np.concatenate(samples), raster.nodata)


def _range_for(raster: Raster, decoding: Decoding) -> Optional[Sequence[float]]:
    if not raster.is_deep:
        return None
    # A model of 16-bit integers knows no scale for fractions, all of which it would see as black.
    may_not_suit = raster.is_float and decoding.value_range == FULL_16_BITS
    if decoding.value_range is not None and not may_not_suit:
        return decoding.value_range
    spread = measure(raster, decoding.bands)
    if spread is None or (may_not_suit and spread.high >= 256):
        return FULL_16_BITS
    return choose_range([spread])


def render(raster: Raster, decoding: Decoding) -> Rendered:
    """Decodes an open image.

    Raises:
      InputError: If it lacks one of the decoding's bands.
    """
    orientation = raster.orientation(decoding.upright)
    bands, value_range = _bands_of(raster, decoding.bands), _range_for(raster, decoding)
    if value_range == FULL_16_BITS and decoding.bands is None:
        raster = raster.as_8_bits() or raster
    size, blocks = raster.decode()
    pixels = np.empty((*(size[::-1] if orientation >= 5 else size), 3), np.uint8)
    # Each orientation undoes itself, but for the two quarter turns.
    as_stored = image_files.turned(pixels, {6: 8, 8: 6}.get(orientation, orientation))
    for values, top, left, first_band in blocks:
        target = as_stored[top : top + values.shape[0], left : left + values.shape[1]]
        if bands == (0, 1, 2) and first_band == 0 and values.shape[2] >= 3:
            target[:] = _levels(values[..., :3], raster, value_range)
            continue
        for band in set(bands).intersection(range(first_band, first_band + values.shape[2])):
            levels = _levels(values[..., band - first_band], raster, value_range)
            for channel in np.flatnonzero(np.equal(bands, band)):
                target[..., channel] = levels
    return Rendered(pixels, bands, value_range)


def _levels(
    values: np.ndarray, raster: Raster, value_range: Optional[Sequence[float]]
) -> np.ndarray:
    if raster.is_deep and value_range:
        values = to_8_bits(values, value_range)
    elif values.dtype == bool:
        values = values * np.uint8(255)
    return 255 - values if raster.is_inverted else values


def mismatches(raster: Raster, rendered: Rendered, decoding: Decoding) -> Iterator[str]:
    """Says how an image differs from what a model was trained on, in words that follow its name."""
    if raster.has_free_bands and decoding.bands is None:
        yield (
            f"has {raster.band_count} bands or channels, unlike the model's training images. "
            f"Bands {list(rendered.bands)} are read as red, green and blue."
        )
    if rendered.value_range is None:
        return
    scale = format_range(rendered.value_range)
    if rendered.value_range != (decoding.value_range or FULL_16_BITS):
        yield (
            "holds a kind of values that the model was not trained on, so it is scaled by its own "
            f"range of {scale}. For one fixed scale, train with dataset.value_range."
        )
    elif rendered.is_washed_out():
        yield (
            f"has hardly any contrast in the model's range of {scale}. If it is not blank, convert "
            "it to the training images' scale, or train on images like it."
        )
