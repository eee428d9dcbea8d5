"""Chooses the frames that differ most from one another, to spend a budget of labelling on."""

from typing import Iterable, List

import numpy as np
from PIL import Image

_GRID_SIDE = 12


def choose(images: Iterable[np.ndarray], count: int) -> List[int]:
    """Picks one frame after another, each the farthest from all that are picked so far.

    Distances are between small colour thumbnails, and in integers, so every machine picks the same.

    Args:
      images: At least `count`, each uint8 RGB [H, W, 3].
      count: How many to pick.

    Returns:
      Their indices, in ascending order.
    """
    thumbnails = np.array([_thumbnail(image) for image in images], np.int32)
    picked, nearest = [0], np.full(len(thumbnails), np.iinfo(np.int32).max)
    while len(picked) < count:
        nearest = np.minimum(nearest, np.abs(thumbnails - thumbnails[picked[-1]]).sum(axis=1))
        nearest[picked[-1]] = -1
        picked.append(int(nearest.argmax()))
    return sorted(picked)


def _thumbnail(image: np.ndarray) -> np.ndarray:
    return np.ravel(Image.fromarray(image).resize((_GRID_SIDE, _GRID_SIDE), Image.Resampling.BOX))
