"""Stores a teacher's class probabilities (soft labels) on disk, for distillation.

They are quantised to 8-bit negative logarithms, which keep the small probabilities apart.
"""

import zipfile
import zlib
from pathlib import Path
from typing import Optional

import numpy as np

from naive_student.base import files
from naive_student.input_fns import spec

KEY = "scores"  # In an example and in the Estimator's features.
LEVELS_PER_NAT = 16  # A stored level is -log(probability) times this.


def write(path: Path, probabilities: np.ndarray) -> None:
    """Writes one image's soft labels.

    Args:
      path: The .npz file.
      probabilities: float [H, W, classes], or [classes] for a whole image.
    """
    levels = -LEVELS_PER_NAT * np.log(np.maximum(probabilities, 1e-30))
    with files.replacing(path, durable=False) as temporary, open(temporary, "wb") as stream:
        np.savez_compressed(stream, levels=levels.round().clip(0, 255).astype(np.uint8))


def read(path: Path, size: spec.Size) -> Optional[np.ndarray]:
    """Reads one image's soft labels.

    Args:
      path: The .npz file.
      size: The image's height and width. A whole image's probabilities are repeated over it.

    Returns:
      The levels as uint8 [H, W, classes], or None if the file is absent or damaged.
    """
    try:
        with np.load(path) as stored:
            return np.broadcast_to(stored["levels"], (*size, stored["levels"].shape[-1]))
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error):
        return None
