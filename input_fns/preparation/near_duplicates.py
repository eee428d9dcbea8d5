"""Detects near-duplicate images by their thumbnails, in two steps.

First the whole pictures must be alike. Their distance is the root mean square of the difference of
their grey grids, once each has mean 0 and deviation 1. On CamVid, recompressing, brightening or
shifting by a pixel gives up to 0.08, consecutive validation frames mostly up to 0.2, and frames of
different splits 0.33 or more.

All of a fixed camera's frames pass that test. So, second, no spot of the colour previews may differ
by more than the light, noise and blur in the rest of the picture explain. Copying changes an image
all over, so each of those is measured on the whole picture and allowed for.
"""

import functools
import hashlib
import io
from typing import Iterator, Optional, Sequence, Tuple

import cv2
import numpy as np
from PIL import Image

from naive_student.input_fns.media import image_files

# A spot has changed if it is this many levels beyond what is allowed for. Above the given
# threshold, the number grows with it.
_SPOT_LEVELS, _SPOT_THRESHOLD = 10, 0.2
_MIN_SIDE = 8
_EDGE_CONTRAST = 24
# The difference allowed at an edge, as a share of its contrast: always, and at most.
_MIN_EDGE_SHARE, _MAX_EDGE_SHARE = 0.08, 0.7

_GRID_SIDE = 32
_PREVIEW_SIDE = 128
_CELLS = _GRID_SIDE**2
_DIGEST_END = _CELLS + hashlib.sha1().digest_size
# One changed cell, such as a person before a fixed camera, makes a different image.
_PEAK_OVER_THRESHOLD = 5
# In grey levels: less contrast than this is noise, and more change of light is another image.
_MIN_DEVIATION = 4
_MAX_LIGHT_CHANGE = 30
# A search compares short sketches of all the images, the grids of the nearest few, and the
# previews of fewer still.
_SKETCH_LENGTH, _GRID_CANDIDATES, _PREVIEW_CANDIDATES = 48, 32, 3
_PROJECTION = np.random.RandomState(0).randn(_CELLS, _SKETCH_LENGTH).astype(np.float32)
ORIENTATIONS = 8
# A mirrored copy differs from its original in at least this share of the grid, by these levels.
_MIN_MOVED_SHARE, _MOVED_LEVELS = 0.1, 8


def has_changed_spot(first: np.ndarray, second: np.ndarray, threshold: float) -> bool:
    """Whether something has come, gone or moved between two previews of one scene.

    Args:
      first: uint8 YCbCr [H, W, 3].
      second: The same, of any size.
      threshold: The distance up to which images are near-duplicates.
    """
    size = min(first.shape[1], second.shape[1]), min(first.shape[0], second.shape[0])
    if min(size) < _MIN_SIDE:
        return False
    before, after = _planes(first, size), _planes(second, size)
    curve = _tone_curve(before[0], after[0])
    # A curve cannot follow the highlights and shadows that a change of light has clipped.
    light_change = np.abs(curve - np.arange(256))[before[0].min() : before[0].max() + 1].max()
    levels = _SPOT_LEVELS * max(1.0, threshold / _SPOT_THRESHOLD) + light_change
    if _unexplained(curve[before[0]], after[0].astype(np.float32)) > levels:
        return True
    # Codecs keep colour at half the resolution, and less exactly.
    colors = (_averaged(planes[1:].astype(np.float32))[:, ::2, ::2] for planes in (before, after))
    return any(_unexplained(*_equally_saturated(*planes)) > 1.6 * levels for planes in zip(*colors))


def _planes(preview: np.ndarray, size: Tuple[int, int]) -> np.ndarray:
    """Returns a preview at this width and height, as uint8 [3, H, W]."""
    if preview.shape[1::-1] != size:
        preview = np.asarray(Image.fromarray(preview).resize(size, Image.Resampling.LANCZOS))
    return np.ascontiguousarray(np.moveaxis(preview, -1, 0))


def _tone_curve(plane: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Returns the reference's level for each of a plane's, as float32 [256].

    The curve joins the two planes' quantiles, which a small part hardly moves.
    """
    ranks = np.linspace(0.1, 0.9, 5) * plane.size
    old, new = (
        np.searchsorted(np.bincount(levels.ravel()).cumsum(), ranks)
        for levels in (plane, reference)
    )
    old, positions = np.unique(old, return_index=True)
    all_levels = np.arange(256)
    curve = all_levels + np.interp(all_levels, old, new[positions] - old)
    return curve.clip(0, 255).astype(np.float32)


def _equally_saturated(first: np.ndarray, second: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """Centres two colour planes, and weakens the stronger to the other, which may be all grey."""
    weak, strong = sorted((plane - _quantile(plane, 0.5) for plane in (first, second)), key=_spread)
    if weak.min() == weak.max() and _spread(strong) > 0:
        return weak, weak
    return weak, strong * (_spread(weak) + 2) / (_spread(strong) + 2)


def _spread(plane: np.ndarray) -> float:
    return _quantile(np.abs(plane), 0.9)


def _unexplained(first: np.ndarray, second: np.ndarray) -> float:
    """Returns by how much two planes differ, beyond their noise and the shift of their edges."""
    difference = np.abs(_averaged(first - second))
    contrast = np.minimum(_local_contrast(first), _local_contrast(second))
    is_edge = contrast > _EDGE_CONTRAST
    usual_share = _quantile(difference[is_edge] / contrast[is_edge], 0.75) if is_edge.any() else 0
    allowed_share = np.clip(4 * usual_share, _MIN_EDGE_SHARE, _MAX_EDGE_SHARE)
    noise = _quantile(difference[::2, ::2], 0.85)
    return float((difference - allowed_share * contrast).max() - 2.5 * noise)


def _quantile(values: np.ndarray, share: float) -> float:
    """Like `np.quantile` without interpolation, and several times as fast on small arrays."""
    rank = int(share * values.size)
    return float(np.partition(values, rank, axis=None)[rank])


def _averaged(planes: np.ndarray) -> np.ndarray:
    """Averages each 2×2 pixels of [..., H, W], into [..., H - 1, W - 1]."""
    rows = planes[..., 1:, :] + planes[..., :-1, :]
    return (rows[..., 1:] + rows[..., :-1]) / 4


def _local_contrast(plane: np.ndarray) -> np.ndarray:
    """Returns the range of the 4×4 pixels around each value of `_averaged`."""
    window = np.ones((4, 4), np.uint8)
    return cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, window, anchor=(1, 1))[:-1, :-1]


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
    grid = Image.new("L", (_GRID_SIDE, height))
    preview = Image.new("RGB", (preview_size[0], height))
    for rows in image_files.strips(image.shape):
        pixels = np.ascontiguousarray(image[rows])
        digest.update(pixels.data)
        strip = Image.fromarray(pixels)
        grid.paste(_shrunk(strip.convert("L"), _GRID_SIDE, strip.height), (0, rows.start))
        preview.paste(_shrunk(strip, preview.width, strip.height), (0, rows.start))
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


def is_blank(packed: bytes) -> bool:
    """Whether an image is of one even tone, as a placeholder is."""
    return not np.ptp(grid_of(packed))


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


def sketches(patterns: np.ndarray) -> np.ndarray:
    """Shortens patterns [N, cells] by a random projection, which keeps near ones near."""
    return patterns @ _PROJECTION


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


def distance(first: bytes, second: bytes) -> float:
    """Returns how far apart two thumbnails are as wholes. Unrelated photos lie above 0.85."""
    patterns, _ = normalised(np.array([grid_of(first), grid_of(second)]))
    return float(np.sqrt(np.square(patterns[0] - patterns[1]).mean()))


def oriented(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Returns [H, W, ...] turned and mirrored in one of ORIENTATIONS ways, of which 0 is none."""
    return np.rot90(pixels[:, ::-1] if orientation >= 4 else pixels, orientation % 4)


@functools.lru_cache(maxsize=1)
def source_cells() -> np.ndarray:
    """Returns, as [ORIENTATIONS, cells], where each cell of an oriented grid comes from."""
    cells = np.arange(_CELLS).reshape(_GRID_SIDE, _GRID_SIDE)
    return np.array([oriented(cells, way).ravel() for way in range(ORIENTATIONS)])


def alike(first: bytes, second: bytes, threshold: float, orientation: int = 0) -> bool:
    """Whether two thumbnails are near-duplicates, once the second is given an orientation."""
    grid, other = grid_of(first), grid_of(second)
    if not len(rank_alike(grid, oriented(other, orientation), threshold)):
        return False
    previews = preview_of(first), oriented(preview_of(second), orientation)
    return not has_changed_spot(*previews, threshold)


def is_symmetric_scene(first: bytes, mirrored: bytes) -> bool:
    """Whether a thumbnail and its mirror image hardly differ, so that one need not be a copy.

    Before an even backdrop, a photo of a part on the left mirrors another with it on the right.
    """
    moved = np.abs(grid_of(first).astype(int) - grid_of(mirrored)) >= _MOVED_LEVELS
    return bool(moved.mean() < _MIN_MOVED_SHARE)


class Gallery:
    """A set of thumbnails to search for near-duplicates, at a distance of up to `threshold`."""

    def __init__(self, members: Sequence[bytes], threshold: float) -> None:
        self._members = members
        self._grids = np.array([grid_of(member) for member in members], np.uint8)
        self._sketches = sketches(normalised(self._grids)[0])
        self._squares = np.square(self._sketches).sum(axis=1)
        self._threshold = threshold

    def find(self, query: bytes) -> Optional[int]:
        """Returns the index of the closest near-duplicate of a thumbnail, or None."""
        for index, orientation in self.matches(query):
            if not (orientation and is_symmetric_scene(self._members[index], query)):
                return index
        return None

    def matches(self, query: bytes) -> Iterator[Tuple[int, int]]:
        """Yields the few closest near-duplicates: each one's index, and the query's orientation."""
        grid = grid_of(query)
        turned = sketches(normalised(grid)[0][0][source_cells()])
        # [ORIENTATIONS, members]
        squares = self._squares - 2 * turned @ self._sketches.T + np.square(turned).sum(1)[:, None]
        # The 1 allows for float32's rounding, which matters at a threshold of 0.
        is_near = squares <= max_sketch_distance(self._threshold) ** 2 + 1
        for way in np.flatnonzero(is_near.any(axis=1)).tolist():
            near = np.flatnonzero(is_near[way])
            near = np.sort(near[squares[way, near].argsort(kind="stable")[:_GRID_CANDIDATES]])
            ranked = near[rank_alike(oriented(grid, way), self._grids[near], self._threshold)]
            for index in ranked[:_PREVIEW_CANDIDATES].tolist():
                if alike(self._members[index], query, self._threshold, way):
                    yield index, way
