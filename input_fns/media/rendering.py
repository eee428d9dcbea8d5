"""Turns an image's stored values into 8-bit RGB: picks its bands, scales it, and turns it."""

import math
from typing import Iterator, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors
from naive_student.input_fns.decoding import FULL_16_BITS, Decoding, format_range
from naive_student.input_fns.media import value_ranges
from naive_student.input_fns.media.rasters import Raster

_SAMPLED_PIXELS = 1 << 18
_MAX_FLAT_LEVELS = 16  # What 12 bits leave in the high byte.
# From the upright image to a view of it in the order that each EXIF orientation stores.
_AS_STORED = {
    1: lambda pixels: pixels,
    2: lambda pixels: pixels[:, ::-1],
    3: lambda pixels: pixels[::-1, ::-1],
    4: lambda pixels: pixels[::-1],
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: pixels.swapaxes(0, 1)[::-1],
    7: lambda pixels: pixels.swapaxes(0, 1)[::-1, ::-1],
    8: lambda pixels: pixels.swapaxes(0, 1)[:, ::-1],
}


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


def measure(raster: Raster, bands: Optional[Sequence[int]]) -> Optional[value_ranges.Spread]:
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
    return value_ranges.spread_of(np.concatenate(samples), raster.nodata)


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
    return value_ranges.choose([spread])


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
    as_stored = _AS_STORED[orientation](pixels)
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
        values = value_ranges.to_8_bits(values, value_range)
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
