"""Tells whether two images are nearly the same picture, from small grey thumbnails.

Their distance is the root mean square of the difference, once each has mean 0 and deviation 1. On
CamVid, recompressing, brightening or shifting by a pixel gives up to 0.08, consecutive validation
frames mostly up to 0.2, and frames of different splits 0.33 or more.
"""

from typing import Optional, Sequence, Tuple

import numpy as np
from PIL import Image

_SIDE = 32
# One changed cell, such as a person before a fixed camera, makes a different picture.
_PEAK_OVER_THRESHOLD = 5
# In grey levels: less contrast than this is noise, and more change of light is another picture.
_LEAST_DEVIATION = 4
_MOST_LIGHT_CHANGE = 30


def thumbnail(image: np.ndarray) -> bytes:
    return (
        Image.fromarray(image).convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX).tobytes()
    )


def _normalised(thumbnails: Sequence[bytes]) -> Tuple[np.ndarray, np.ndarray]:
    """Returns the patterns [N, cells] and the mean grey levels [N]."""
    levels = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, _SIDE**2).astype(np.float32)
    means, deviations = levels.mean(axis=1), np.maximum(levels.std(axis=1), _LEAST_DEVIATION)
    return (levels - means[:, None]) / deviations[:, None], means


def alike(first: bytes, second: bytes, threshold: float) -> bool:
    return Gallery([first], threshold).find(second) is not None


class Gallery:
    """Thumbnails to look new ones up in."""

    def __init__(self, thumbnails: Sequence[bytes], threshold: float) -> None:
        self._patterns, self._means = _normalised(thumbnails)
        self._threshold = threshold

    def find(self, thumbnail: bytes) -> Optional[int]:
        """Returns the index of the closest picture that is nearly the same, if there is one."""
        pattern, mean = _normalised([thumbnail])
        peak = _PEAK_OVER_THRESHOLD * self._threshold
        # A few cells rule out nearly all of a large gallery.
        close = np.abs(self._patterns[:, ::37] - pattern[:, ::37]).max(axis=1) <= peak
        near = np.flatnonzero(close & (np.abs(self._means - mean) <= _MOST_LIGHT_CHANGE))
        differences = np.abs(self._patterns[near] - pattern)
        distances = np.sqrt(np.square(differences).mean(axis=1))
        fits = (distances <= self._threshold) & (differences.max(axis=1) <= peak)
        return int(near[fits][distances[fits].argmin()]) if fits.any() else None
