"""A teacher's probabilities on disk, as 8-bit negative logarithms, which keep the small ones."""

import zipfile
import zlib
from pathlib import Path
from typing import Optional

import numpy as np

from naive_student import files
from naive_student.input_fns import spec

KEY = "scores"
LEVELS_PER_NAT = 16


def write(path: Path, probabilities: np.ndarray) -> None:
    """Takes [H, W, classes], or [classes] for a whole image."""
    levels = -LEVELS_PER_NAT * np.log(np.maximum(probabilities, 1e-30))
    with files.replacing(path, durable=False) as temporary, open(temporary, "wb") as stream:
        np.savez_compressed(stream, levels=levels.round().clip(0, 255).astype(np.uint8))


def read(path: Path, size: spec.Size) -> Optional[np.ndarray]:
    """Returns uint8 [H, W, classes], or None if the file is absent or torn."""
    try:
        with np.load(path) as stored:
            return np.broadcast_to(stored["levels"], (*size, stored["levels"].shape[-1]))
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error):
        return None
