"""Converts a safetensors file of pretrained weights into a checkpoint to warm-start from."""

import hashlib
from pathlib import Path
from typing import Dict

import numpy as np
import safetensors.numpy

from naive_student.base import errors, files
from naive_student.estimators.networks import base, network
from naive_student.estimators.training import checkpoints


def read(backbone: base.Backbone, path: Path) -> Dict[str, np.ndarray]:
    """Reads a safetensors file and converts it for a backbone.

    Returns:
      float32 weights, by the names of the network's variables.

    Raises:
      InputError: If the file cannot be read.
    """
    try:
        tensors = safetensors.numpy.load_file(str(path))
    except Exception as error:  # safetensors raises several kinds, bare ones too.
        raise errors.InputError(
            f"{path} cannot be read as weights ({error}). Use a whole .safetensors file of "
            "float32 or float16."
        ) from error
    converted = backbone.convert(tensors)
    return {
        f"{network.BACKBONE}/{name}": value.astype(np.float32) for name, value in converted.items()
    }


def as_checkpoint(backbone: base.Backbone, path: Path) -> Path:
    """Returns the prefix of a checkpoint in the cache that holds what `read` gives.

    The checkpoint is named by the converted weights themselves, so no change to the file or to
    the converter can go unnoticed. A damaged one is written again.
    """
    weights = read(backbone, path)
    digests = [
        (name, value.shape, hashlib.sha256(value.tobytes()).hexdigest())
        for name, value in sorted(weights.items())
    ]
    prefix = files.cache_path("weights", files.digest_of(digests), "") / "weights"
    try:
        checkpoints.read(prefix)
    except checkpoints.DamagedCheckpoint:
        with files.replacing(prefix.parent) as folder:
            folder.mkdir()
            checkpoints.write(folder / prefix.name, weights)
    return prefix
