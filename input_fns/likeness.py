"""Tells whether two images are nearly the same picture, from small grey thumbnails."""

from typing import Optional, Sequence

import numpy as np
from PIL import Image

_SIDE = 32
# One changed cell, such as a person before a fixed camera, makes a different picture.
_PEAK_OVER_THRESHOLD = 8
# Dull pictures, such as fog or microscope slides, all lie close together in absolute terms.
_SHARE_OF_CONTRAST = 0.15


def thumbnail(image: np.ndarray) -> bytes:
    return (
        Image.fromarray(image).convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX).tobytes()
    )


def _levels(thumbnails: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, _SIDE**2).astype(np.float32)


def alike(first: bytes, second: bytes, threshold: float) -> bool:
    return Gallery([first], threshold).find(second) is not None


class Gallery:
    """Thumbnails to look new ones up in."""

    def __init__(self, thumbnails: Sequence[bytes], threshold: float) -> None:
        self._levels = _levels(thumbnails)
        self._means = self._levels.mean(axis=1)
        self._limits = np.minimum(threshold, _SHARE_OF_CONTRAST * self._levels.std(axis=1))
        self._peak = _PEAK_OVER_THRESHOLD * threshold

    def find(self, thumbnail: bytes) -> Optional[int]:
        """Returns the index of the closest picture that is nearly the same, if there is one."""
        levels = _levels([thumbnail])
        # The difference of two means never exceeds the root mean square of the differences.
        near = np.flatnonzero(np.abs(self._means - levels.mean()) <= self._limits + 1e-3)
        differences = np.abs(self._levels[near] - levels)
        distances = np.sqrt(np.square(differences).mean(axis=1))
        fits = (distances <= self._limits[near]) & (
            differences.max(axis=1, initial=0) <= self._peak
        )
        return int(near[fits][distances[fits].argmin()]) if fits.any() else None
