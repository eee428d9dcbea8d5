"""Finds what happens in footage: blank frames, what moves before a fixed camera, and its events."""

import collections
from typing import Dict, Hashable, List, Optional, Sequence

import cv2
import numpy as np

from naive_student.input_fns.media import images

_PREVIEW_SIDE = 96
_BLANK_RANGE = 6  # In grey levels, once noise is averaged away.
_BLANK_SHARE = 0.15  # Of the contrast that the same camera's frames usually have.
_MIN_FRAMES, _FRAMES_FOR_USUAL_LOOK = 5, 64
_CHANGE_LEVELS = 20
_MAX_CHANGED_SHARE = 0.15  # Of a fixed camera's typical frame.
_NEAR_SECONDS, _SAME_EVENT = 2.0, 0.3


def preview(image: np.ndarray) -> np.ndarray:
    """Shrinks uint8 RGB [H, W, 3] to all that `Survey` needs of it."""
    side = min(_PREVIEW_SIDE, max(min(image.shape[:2]) // 4, 1))
    return images.resize(image, images.with_shorter_side(image.shape, side))


class Survey:
    """Looks at all frames together.

    Attributes:
      is_blank: bool [frames]: of one colour, or as in a fade or behind a lens cap.
      weights: For each frame of a fixed camera, float32 [h, w]: above 0 where it differs from the
        scene's usual look, and on average 1 in the frames that do. None for any other frame.
    """

    def __init__(
        self,
        previews: Sequence[np.ndarray],
        clips: Sequence[Hashable],
        seconds: Sequence[Optional[float]],
    ) -> None:
        """Takes for each frame, in the order of time, its video or folder, and any time in it."""
        self.is_blank = np.array([_range(each, 0) <= _BLANK_RANGE for each in previews], bool)
        self.weights: List[Optional[np.ndarray]] = [None] * len(previews)
        self._seconds = np.array(seconds, float)
        self._clips, self._events = np.zeros(len(previews)), np.full(len(previews), np.nan)
        by_clip: Dict[Hashable, List[int]] = collections.defaultdict(list)
        for position, (clip, each) in enumerate(zip(clips, previews)):
            by_clip[clip, each.shape].append(position)
        for number, positions in enumerate(by_clip.values()):
            self._clips[positions] = number
            if len(positions) < _MIN_FRAMES:
                continue
            # Without the extremes, a time stamp cannot lend a black frame its contrast.
            contrasts = np.array([_range(previews[position], 3) for position in positions])
            if np.median(contrasts) > _BLANK_RANGE / _BLANK_SHARE:
                self.is_blank[positions] |= contrasts < _BLANK_SHARE * np.median(contrasts)
            shown = [position for position in positions if not self.is_blank[position]]
            changes = _changes([previews[position] for position in shown]) if shown else None
            if changes is not None and changes.any():
                is_active = changes.any(axis=(1, 2))
                self._events[shown] = np.where(is_active, np.cumsum(~is_active), np.nan)
                for position, own in zip(shown, changes / np.float32(changes[is_active].mean())):
                    self.weights[position] = own

    def novelty(self, position: int) -> np.ndarray:
        """Returns a factor from 0 to 1 for each frame's worth, once that one has been picked."""
        apart = (self._seconds - self._seconds[position]) / _NEAR_SECONDS
        factors = 1 - 0.95 * np.nan_to_num(np.exp(-(apart**2)))
        factors[self._events == self._events[position]] *= _SAME_EVENT
        return np.where(self._clips == self._clips[position], factors, 1)


def _range(image: np.ndarray, percent: float) -> float:
    low, high = np.percentile(image, [percent, 100 - percent], axis=(0, 1))
    return float((high - low).max())


def _changes(previews: Sequence[np.ndarray]) -> Optional[np.ndarray]:
    """Returns bool [frames, h, w] for where each differs from the usual, or None if all moves."""
    sample = np.array(previews[:: len(previews) // _FRAMES_FOR_USUAL_LOOK + 1])
    usual, square = np.median(sample, axis=0).astype(np.float32), np.ones((3, 3), np.uint8)
    differences = np.abs(sample - usual)
    changed_shares = np.mean(differences.max(axis=3) > _CHANGE_LEVELS, axis=(1, 2))
    if np.median(changed_shares) > _MAX_CHANGED_SHARE:
        return None
    # The camera may shake by a pixel, and leaves or water never keep still.
    allowed = _CHANGE_LEVELS + 3 * np.median(differences, axis=0)
    low, high = cv2.erode(usual, square) - allowed, cv2.dilate(usual, square) + allowed
    changes = []
    for each in previews:
        lit = each - np.median((each - usual)[::4, ::4], axis=(0, 1))
        changes.append(((lit < low) | (lit > high)).any(axis=2))
    return np.array(changes)
