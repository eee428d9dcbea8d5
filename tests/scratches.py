"""Photos of like parts before a fixed camera, each with a scratch too faint for a thumbnail."""

import numpy as np
from helpers import noise


def scratched(number):
    """Returns a picture and the mask of its scratch, which lies elsewhere for each number."""
    image = noise(0, (240, 320)) // 2 + 60
    mask = np.zeros(image.shape[:2], np.uint8)
    mask[20 + 25 * number, 100:180] = 1
    return image + 12 * mask[..., None], mask
