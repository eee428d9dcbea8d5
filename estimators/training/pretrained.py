"""Converts pretrained weights, once, into a checkpoint to warm-start from."""

import contextlib
from pathlib import Path
from typing import Dict

import numpy as np
import safetensors.numpy

from naive_student import errors, files
from naive_student.estimators.networks import base, network
from naive_student.estimators.training import checkpoints


def read(backbone: base.Backbone, path: Path) -> Dict[str, np.ndarray]:
    """Returns a file's weights under the names of the network's variables."""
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
    """Returns the prefix of a cached checkpoint with the file's weights."""
    key = files.digest_of(files.digest_input(path), type(backbone).__qualname__)
    prefix = files.cache_path("weights", key, "") / "weights"
    with contextlib.suppress(checkpoints.DamagedCheckpoint):
        checkpoints.read(prefix)
        return prefix
    with files.replacing(prefix.parent) as folder:
        folder.mkdir()
        checkpoints.write(folder / prefix.name, read(backbone, path))
    return prefix
