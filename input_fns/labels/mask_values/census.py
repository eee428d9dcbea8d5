"""Counts the values in mask files, and measures whether each fills regions or lies on edges."""

import collections
import concurrent.futures
import dataclasses
import threading
from pathlib import Path
from typing import Counter, Dict, Iterable, List, Optional, Set, Tuple, Union

import numpy as np

from naive_student.base import cores, errors, files
from naive_student.input_fns import records, spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels.mask_values import mask_files
from naive_student.input_fns.media import cache

_MAX_VALUES = 4096  # Listed for one mask. More are a photo, or noise.
_MAX_LOSSY_VALUES = 1024
_JPEG_NOISE = 12  # Levels by which neighbours in a flat region of a lossy file may differ.
_LARGE_MASK_PIXELS = 1 << 25
_LARGE_MASK_LOCK = threading.Lock()  # Such masks are decoded one at a time, to bound memory.


@dataclasses.dataclass(frozen=True)
class Census:
    """The values that occur in one mask. The lists run in step with `values`.

    Attributes:
      kind: 'grey', 'palette' or 'rgb'.
      values: The stored values, in rising order. An RGB one is 0xRRGGBB.
      colors: The colour that a viewer shows, as 0xRRGGBB, or None for a grey level past 255.
      pixels: How many pixels have the value.
      inner_pixels: How many of those are like their four neighbours, and so lie inside a region.
      ramp_pixels: How many lie between a darker and a brighter neighbour, as on a soft edge.
      unlisted_pixels: Those whose values are too many and too rare to list.
      in_alpha: Whether the values are those of the file's alpha channel.
      is_lossy: Whether compression has changed them.
      is_unit_range: Whether 1 is white.
      has_fractions: Whether the values were rounded.
      alpha_range: The lowest and highest alpha.
      hidden_value: The commonest value under wholly transparent pixels, if there are any.
    """

    kind: str
    values: List[int]
    colors: List[Optional[int]]
    pixels: List[int]
    inner_pixels: List[int]
    ramp_pixels: List[int]
    unlisted_pixels: int
    in_alpha: bool
    is_lossy: bool
    is_unit_range: bool
    has_fractions: bool
    alpha_range: Tuple[int, int]
    hidden_value: Optional[int]

    @property
    def is_exact(self) -> bool:
        """Whether `values` are all that was drawn, unchanged."""
        is_blank = self.values == [0]
        return is_blank or not (self.is_lossy or self.has_fractions or self.unlisted_pixels)

    @property
    def has_varying_alpha(self) -> bool:
        """Whether some pixels are more transparent than others."""
        return self.alpha_range[0] != self.alpha_range[1]

    def points(self) -> List[spec.Color]:
        """Returns each value as a colour. A grey level or an index v is (v, v, v)."""
        if self.kind == "rgb":
            return [unpack(color or 0) for color in self.colors]
        return [(value, value, value) for value in self.values]

    def levels(self) -> List[Optional[int]]:
        """Returns each value as one number. A colour has one only if it is grey."""
        return [red if red == green == blue else None for red, green, blue in self.points()]

    def labels(self) -> Dict[int, str]:
        """Writes each value for a message, as a number or as '#RRGGBB'."""
        return {
            value: f"#{color:06X}" if level is None else str(level)
            for value, level, color in zip(self.values, self.levels(), self.colors)
        }

    def as_shown(self) -> "Census":
        """Returns a palette mask's census with its colours in the place of its indices."""
        return dataclasses.replace(self, kind="rgb") if self.kind == "palette" else self


def levels_in(masks: Iterable[Census]) -> Set[Optional[int]]:
    """Returns the `Census.levels` that any of the masks has."""
    return {level for mask in masks for level in mask.levels()}


def unpack(color: int) -> spec.Color:
    """Splits 0xRRGGBB into its channels."""
    return color >> 16, color >> 8 & 255, color & 255


def take_all(
    paths: Iterable[Path], findings: Findings, in_alpha: bool = False
) -> Dict[Path, Census]:
    """Calls `take` for many files, on all cores. An unreadable one is a problem in `findings`."""

    def attempt(path: Path) -> Union[Census, str]:
        try:
            return take(path, in_alpha)
        except errors.InputError as error:
            return error.text

    distinct_paths = list(dict.fromkeys(paths))
    with concurrent.futures.ThreadPoolExecutor(cores.available()) as pool:
        outcomes = dict(zip(distinct_paths, pool.map(attempt, distinct_paths)))
    findings.problems += [outcome for outcome in outcomes.values() if isinstance(outcome, str)]
    return {path: outcome for path, outcome in outcomes.items() if isinstance(outcome, Census)}


def take(path: Path, in_alpha: bool = False) -> Census:
    """Counts the values in a mask file. The answer is cached by the file's content.

    Args:
      path: The file.
      in_alpha: Whether to count the alpha channel's values, if it has one.

    Raises:
      InputError: If the file cannot be read as a mask.
    """

    def decode_and_count() -> Census:
        with mask_files.decoded(path, in_alpha) as mask:
            return _count(mask)

    def make() -> Census:
        if mask_files.pixel_count(path) <= _LARGE_MASK_PIXELS:
            return decode_and_count()
        with _LARGE_MASK_LOCK:
            return decode_and_count()

    key = files.digest_of(mask_files.digest(path), in_alpha)
    return cache.load_or_make("mask_census", key, Census, make)


def _count(mask: mask_files.DecodedMask) -> Census:
    pixels: Counter[int] = collections.Counter()
    inner: Counter[int] = collections.Counter()
    ramp: Counter[int] = collections.Counter()
    hidden: Counter[int] = collections.Counter()
    alphas, total = [], 0
    for top, bottom in mask.strips():
        # With a frame of one pixel: the neighbouring rows, or a copy of the mask's own border.
        above, below = min(top, 1), min(mask.height - bottom, 1)
        rows = mask.values(top - above, bottom + below)
        framed = np.pad(rows, ((1 - above, 1 - below), (1, 1)), "edge")
        values = framed[1:-1, 1:-1]
        total += values.size
        strip_pixels = _tally(values)
        pixels.update(strip_pixels)
        is_inner = _is_inner(framed, mask)
        inner.update(_tally(values[is_inner]))
        ramp.update(_tally(_ramp_values(framed, ~is_inner, mask.palette)))
        if mask.has_alpha:
            alpha = mask.alpha(top, bottom)
            alphas += [int(alpha.min()), int(alpha.max())]
            hidden.update(_tally(values[alpha == 0]))
    by_weight = sorted(pixels, key=lambda value: (-inner[value], -pixels[value], value))
    listed = sorted(by_weight[: _MAX_LOSSY_VALUES if mask.is_lossy else _MAX_VALUES])
    return Census(
        kind=mask.kind,
        values=listed,
        colors=[_color_of(mask, value) for value in listed],
        pixels=[pixels[value] for value in listed],
        inner_pixels=[inner[value] for value in listed],
        ramp_pixels=[ramp[value] for value in listed],
        unlisted_pixels=total - sum(pixels[value] for value in listed),
        in_alpha=mask.in_alpha,
        is_lossy=mask.is_lossy,
        is_unit_range=mask.is_unit_range,
        has_fractions=mask.has_fractions,
        alpha_range=(min(alphas, default=255), max(alphas, default=255)),
        hidden_value=hidden.most_common(1)[0][0] if hidden else None,
    )


def _tally(values: np.ndarray) -> Dict[int, int]:
    """Counts the commonest values, up to _MAX_VALUES of them."""
    (run_values,), lengths = records.runs(values)
    distinct, indices = np.unique(run_values, return_inverse=True)
    counts = np.bincount(indices, lengths).astype(np.int64)
    commonest = np.argsort(-counts, kind="stable")[:_MAX_VALUES]
    return dict(zip(distinct[commonest].tolist(), counts[commonest].tolist()))


def _neighbours(framed: np.ndarray) -> Tuple[np.ndarray, ...]:
    """Returns the pixels above, below, left and right of each one inside the frame."""
    return framed[:-2, 1:-1], framed[2:, 1:-1], framed[1:-1, :-2], framed[1:-1, 2:]


def _is_inner(framed: np.ndarray, mask: mask_files.DecodedMask) -> np.ndarray:
    is_inner = np.ones_like(framed[1:-1, 1:-1], bool)
    if not mask.is_lossy:
        for neighbours in _neighbours(framed):
            is_inner &= neighbours == framed[1:-1, 1:-1]
        return is_inner
    for shift in (16, 8, 0) if mask.kind == "rgb" else (0,):
        channel = (framed >> shift & 255).astype(np.int16)
        for neighbours in _neighbours(channel):
            is_inner &= np.abs(neighbours - channel[1:-1, 1:-1]) <= _JPEG_NOISE
    return is_inner


def _ramp_values(framed: np.ndarray, is_edge: np.ndarray, palette: List[int]) -> np.ndarray:
    """Returns the values of the pixels that lie strictly between two opposite neighbours."""
    where = np.divmod(np.flatnonzero(is_edge), is_edge.shape[1])
    values = framed[1:-1, 1:-1][where]
    samples = [values, *(neighbours[where] for neighbours in _neighbours(framed))]
    if palette:
        colors = np.reshape([*palette, *[0] * 768][:768], (256, 3)) @ [1 << 16, 1 << 8, 1]
        samples = [colors[indices] for indices in samples]
    centre, up, down, left, right = samples
    on_ramp = np.zeros(len(values), bool)
    for first, second in ((up, down), (left, right)):
        on_ramp |= (np.minimum(first, second) < centre) & (centre < np.maximum(first, second))
    return values[on_ramp]


def _color_of(mask: mask_files.DecodedMask, value: int) -> Optional[int]:
    if mask.kind == "rgb":
        return value
    if mask.kind == "palette":
        red, green, blue = mask.palette[3 * value : 3 * value + 3] or (0, 0, 0)
        return red << 16 | green << 8 | blue
    return value * 0x010101 if 0 <= value <= 255 else None
