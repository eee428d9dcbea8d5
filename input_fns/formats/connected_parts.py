"""Splits instances into their connected parts, for masks that give every object one value."""

import numpy as np
from scipy import ndimage

_WITH_DIAGONALS = np.ones((3, 3), bool)


def split(instances: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Numbers each part from 1, where a part is 8-connected and has one instance and one class.

    Args:
      instances: Integers [H, W], with 0 for no instance.
      classes: Class ids [H, W].
    """
    parts, count = np.zeros(instances.shape, np.int32), 0
    for number, box in enumerate(ndimage.find_objects(instances), 1):
        if box is None:
            continue
        inside = instances[box] == number
        for class_id in np.unique(classes[box][inside]):
            pieces, found = ndimage.label(inside & (classes[box] == class_id), _WITH_DIAGONALS)
            np.add(pieces, count, out=parts[box], where=pieces > 0)
            count += found
    return parts
