"""Tells a change in a scene, such as a part before a fixed camera, from the marks of copying.

Copying changes an image all over: its tones, its noise, and all of its edges. Each of these is
measured on the whole picture and allowed for, so that what is left is a change in one spot.
"""

from typing import Tuple

import numpy as np
from PIL import Image

# A spot has changed if it is this many levels beyond what is allowed for. Above the given
# threshold, the number grows with it.
_SPOT_LEVELS, _SPOT_THRESHOLD = 10, 0.2
_MIN_SIDE = 8
_EDGE_CONTRAST = 24
# The difference allowed at an edge, as a share of its contrast: always, and at most.
_MIN_EDGE_SHARE, _MAX_EDGE_SHARE = 0.08, 0.7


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
    padded, extremes = np.pad(plane, 1, "edge"), []
    for pick in (np.maximum, np.minimum):
        extreme = padded
        for step in (1, 2):
            extreme = pick(extreme[step:], extreme[:-step])
            extreme = pick(extreme[:, step:], extreme[:, :-step])
        extremes.append(extreme)
    return extremes[0] - extremes[1]
