"""Detects near-duplicate images by comparing small grey thumbnails.

Their distance is the root mean square of the difference, once each has mean 0 and deviation 1. On
CamVid, recompressing, brightening or shifting by a pixel gives up to 0.08, consecutive validation
frames mostly up to 0.2, and frames of different splits 0.33 or more.
"""

from typing import Optional, Sequence, Tuple

import numpy as np
from PIL import Image

_SIDE = 32
# One changed cell, such as a person before a fixed camera, makes a different image.
_PEAK_OVER_THRESHOLD = 5
# In grey levels: less contrast than this is noise, and more change of light is another image.
_MIN_DEVIATION = 4
_MAX_LIGHT_CHANGE = 30


def thumbnail(image: np.ndarray) -> bytes:
    """Shrinks uint8 RGB [H, W, 3] to 32×32 grey levels, one byte each."""
    return (
        Image.fromarray(image).convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX).tobytes()
    )


def _normalised(thumbnails: Sequence[bytes]) -> Tuple[np.ndarray, np.ndarray]:
    """Returns the patterns [N, cells] and the mean grey levels [N]."""
    levels = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, _SIDE**2).astype(np.float32)
    means, deviations = levels.mean(axis=1), np.maximum(levels.std(axis=1), _MIN_DEVIATION)
    return (levels - means[:, None]) / deviations[:, None], means


def alike(first: bytes, second: bytes, threshold: float) -> bool:
    """Whether two thumbnails are near-duplicates, at a distance of up to `threshold`."""
    return Gallery([first], threshold).find(second) is not None


class Gallery:
    """A set of thumbnails to search for near-duplicates, at a distance of up to `threshold`."""

    def __init__(self, thumbnails: Sequence[bytes], threshold: float) -> None:
        self._patterns, self._means = _normalised(thumbnails)
        self._threshold = threshold

    def find(self, thumbnail: bytes) -> Optional[int]:
        """Returns the index of the closest near-duplicate of a thumbnail, or None."""
        pattern, mean = _normalised([thumbnail])
        max_difference = _PEAK_OVER_THRESHOLD * self._threshold
        # A few cells rule out nearly all of a large gallery.
        close = np.abs(self._patterns[:, ::37] - pattern[:, ::37]).max(axis=1) <= max_difference
        candidates = np.flatnonzero(close & (np.abs(self._means - mean) <= _MAX_LIGHT_CHANGE))
        differences = np.abs(self._patterns[candidates] - pattern)
        distances = np.sqrt(np.square(differences).mean(axis=1))
        is_match = (distances <= self._threshold) & (differences.max(axis=1) <= max_difference)
        return int(candidates[is_match][distances[is_match].argmin()]) if is_match.any() else None
