"""Detects near-duplicate images by their thumbnails, in two steps.

First the whole pictures must be alike. Their distance is the root mean square of the difference of
their grey grids, once each has mean 0 and deviation 1. On CamVid, recompressing, brightening or
shifting by a pixel gives up to 0.08, consecutive validation frames mostly up to 0.2, and frames of
different splits 0.33 or more.

All of a fixed camera's frames pass that test. So, second, no spot of the colour previews may differ
by more than the light, noise and blur in the rest of the picture explain.
"""

import functools
import hashlib
import io
from typing import Optional, Sequence, Tuple

import numpy as np
from PIL import Image

from naive_student.input_fns.preparation.similarity import local_changes

_GRID_SIDE = 32
_PREVIEW_SIDE = 128
_CELLS = _GRID_SIDE**2
_DIGEST_END = _CELLS + hashlib.sha1().digest_size
_STRIP_PIXELS = 1 << 22
# One changed cell, such as a person before a fixed camera, makes a different image.
_PEAK_OVER_THRESHOLD = 5
# In grey levels: less contrast than this is noise, and more change of light is another image.
_MIN_DEVIATION = 4
_MAX_LIGHT_CHANGE = 30
# A search compares short sketches of all the images, the grids of the nearest few, and the
# previews of fewer still.
_SKETCH_LENGTH, _GRID_CANDIDATES, _PREVIEW_CANDIDATES = 48, 32, 3


def thumbnail(image: np.ndarray) -> bytes:
    """Returns all that is kept of an image to compare it with others.

    Args:
      image: uint8 RGB [H, W, 3].

    Returns:
      Three parts, packed one after another: 32×32 grey levels to search by, a digest of the
      pixels, and a small colour JPEG for a closer look.
    """
    height, width = image.shape[:2]
    preview_size = min(width, _PREVIEW_SIDE), min(height, _PREVIEW_SIDE)
    digest = hashlib.sha1(f"{height}x{width}".encode())
    # Strips are narrowed one by one, so that a very large image is never copied whole.
    grid, preview = (
        Image.new("L", (_GRID_SIDE, height)),
        Image.new("RGB", (preview_size[0], height)),
    )
    strip_height = max(1, _STRIP_PIXELS // width)
    for top in range(0, height, strip_height):
        rows = np.ascontiguousarray(image[top : top + strip_height])
        digest.update(rows.data)
        strip = Image.fromarray(rows)
        grid.paste(_shrunk(strip.convert("L"), _GRID_SIDE, strip.height), (0, top))
        preview.paste(_shrunk(strip, preview.width, strip.height), (0, top))
    jpeg = io.BytesIO()
    _shrunk(preview, *preview_size).save(jpeg, "JPEG", quality=95, subsampling=0)
    return _shrunk(grid, _GRID_SIDE, _GRID_SIDE).tobytes() + digest.digest() + jpeg.getvalue()


def _shrunk(image: Image.Image, width: int, height: int) -> Image.Image:
    return image.resize((width, height), Image.Resampling.BOX)


def grid_of(packed: bytes) -> np.ndarray:
    """Returns a thumbnail's grey levels, uint8 [32, 32]."""
    return np.frombuffer(packed, np.uint8, _CELLS).reshape(_GRID_SIDE, _GRID_SIDE)


def pixel_digest_of(packed: bytes) -> bytes:
    """Returns what two images share only if all their pixels are equal, whatever their files."""
    return packed[_CELLS:_DIGEST_END]


def preview_of(packed: bytes) -> np.ndarray:
    """Returns the image with each side shrunk to at most 128 pixels, as uint8 YCbCr [H, W, 3]."""
    with Image.open(io.BytesIO(packed[_DIGEST_END:])) as image:
        image.draft("YCbCr", image.size)  # As it is stored, with no conversion.
        return np.asarray(image)


def normalised(grids: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """Returns the patterns [N, cells] and the mean grey levels [N] of grids [N, 32, 32]."""
    levels = grids.reshape(-1, _CELLS).astype(np.float32)
    means, deviations = levels.mean(axis=1), np.maximum(levels.std(axis=1), _MIN_DEVIATION)
    return (levels - means[:, None]) / deviations[:, None], means


@functools.lru_cache(maxsize=1)
def _projection() -> np.ndarray:
    return np.random.RandomState(0).randn(_CELLS, _SKETCH_LENGTH).astype(np.float32)


def sketches(patterns: np.ndarray) -> np.ndarray:
    """Shortens patterns [N, cells] by a random projection, which keeps near ones near."""
    return patterns @ _projection()


def max_sketch_distance(threshold: float) -> float:
    """Returns a safe bound on how far apart the sketches of two alike patterns are."""
    return float(1.5 * threshold * np.sqrt(_CELLS * _SKETCH_LENGTH))


def rank_alike(grid: np.ndarray, candidates: np.ndarray, threshold: float) -> np.ndarray:
    """Returns the indices of the grids [N, 32, 32] that are alike to one, the nearest first."""
    (pattern, mean), (patterns, means) = normalised(grid), normalised(candidates)
    differences = np.abs(patterns - pattern)
    distances = np.sqrt(np.square(differences).mean(axis=1))
    is_alike = (
        (distances <= threshold)
        & (differences.max(axis=1) <= _PEAK_OVER_THRESHOLD * threshold)
        & (np.abs(means - mean) <= _MAX_LIGHT_CHANGE)
    )
    return np.flatnonzero(is_alike)[distances[is_alike].argsort(kind="stable")]


def same_scene(first: bytes, second: bytes, threshold: float) -> bool:
    """Whether two thumbnails are alike as wholes, though a small part may differ."""
    return len(rank_alike(grid_of(first), grid_of(second), threshold)) > 0


def alike(first: bytes, second: bytes, threshold: float) -> bool:
    """Whether two thumbnails are near-duplicates, at a distance of up to `threshold`."""
    return same_scene(first, second, threshold) and not local_changes.has_changed_spot(
        preview_of(first), preview_of(second), threshold
    )


class Gallery:
    """A set of thumbnails to search for near-duplicates, at a distance of up to `threshold`."""

    def __init__(self, members: Sequence[bytes], threshold: float) -> None:
        self._members = members
        self._grids = np.array([grid_of(member) for member in members], np.uint8)
        self._sketches = sketches(normalised(self._grids)[0])
        self._half_squares = np.square(self._sketches).sum(axis=1) / 2
        self._threshold = threshold

    def find(self, query: bytes) -> Optional[int]:
        """Returns the index of the closest near-duplicate of a thumbnail, or None."""
        grid, indices = grid_of(query), np.arange(len(self._members))
        if len(indices) > _GRID_CANDIDATES:
            # These are in the order of the distances between the sketches.
            remoteness = self._half_squares - self._sketches @ sketches(normalised(grid)[0])[0]
            indices = np.sort(remoteness.argpartition(_GRID_CANDIDATES)[:_GRID_CANDIDATES])
        ranked = indices[rank_alike(grid, self._grids[indices], self._threshold)]
        for index in ranked[:_PREVIEW_CANDIDATES]:
            if alike(self._members[index], query, self._threshold):
                return int(index)
        return None
