"""A simulated painter, who draws strokes one pixel wide on a model's mistakes."""

from typing import List, Optional, Tuple

import cv2
import numpy as np

VOID = 255
LENGTH = 100
_STEPS = [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]


def class_weights(truths: List[np.ndarray]) -> np.ndarray:
    """One over the root of each class's pixels, so that rare classes count for more."""
    pixels = sum(np.bincount(truth.ravel(), minlength=256) for truth in truths)
    return np.maximum(pixels, 1) ** -0.5


def next_stroke(
    truth: np.ndarray, guess: np.ndarray, painted: np.ndarray, weights: np.ndarray
) -> Optional[Tuple[int, np.ndarray]]:
    """Returns a class, and the flat indices of a stroke along the inside of the largest mistake."""
    is_wrong = (guess != truth) & (truth != VOID) & (painted == VOID)
    best, largest = None, 0.0
    for class_id in np.unique(truth[is_wrong]):
        _, regions, boxes, _ = cv2.connectedComponentsWithStats(
            np.uint8(is_wrong & (truth == class_id))
        )
        number = 1 + boxes[1:, cv2.CC_STAT_AREA].argmax()
        size = boxes[number, cv2.CC_STAT_AREA] * weights[class_id]
        if size > largest:
            best, largest = (int(class_id), regions == number), size
    if best is None:
        return None
    depth = cv2.distanceTransform(np.pad(np.uint8(best[1]), 1), cv2.DIST_L2, 5)
    start = np.unravel_index(depth.argmax(), depth.shape)
    walks = [_walk(depth, start, heading) for heading in range(8)]
    heading = np.argmax([sum(depth[point] for point in walk) for walk in walks])
    points = {start, *walks[heading], *walks[(heading + 4) % 8]}
    rows, columns = np.array(sorted(points)[:LENGTH]).T - 1
    return best[0], rows * truth.shape[1] + columns


def _walk(depth: np.ndarray, point: Tuple[int, int], heading: int) -> List[Tuple[int, int]]:
    """Follows the ridge of the depth, never turning by more than 45° from the first heading."""
    points = []
    for _ in range(LENGTH // 2):
        steps = (_STEPS[(heading + turn) % 8] for turn in (0, -1, 1))
        point = max(((point[0] + y, point[1] + x) for y, x in steps), key=depth.__getitem__)
        if not depth[point]:
            break
        points.append(point)
    return points
