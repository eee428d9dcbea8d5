"""Finds pretrained weights, and converts them once into a checkpoint to warm-start from."""

import contextlib
import re
from pathlib import Path
from typing import Dict, Optional

import huggingface_hub
import huggingface_hub.utils
import numpy as np
import safetensors.numpy

from naive_student import errors, files
from naive_student.estimators import checkpoints
from naive_student.estimators.networks import base, network

_HUB_FILE = "model.safetensors"


def is_hub_name(source: str) -> bool:
    looks_like_one = re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not source.endswith(
        ".safetensors"
    )
    return bool(looks_like_one) and not Path(source).exists()


def find(source: str) -> Optional[Path]:
    """Returns the weights' file, or None for a hub model that is not downloaded yet."""
    if is_hub_name(source):
        cached = huggingface_hub.try_to_load_from_cache(source, _HUB_FILE)
        return Path(cached) if isinstance(cached, str) else None
    path = errors.existing(Path(source).expanduser(), "Pretrained weights")
    return errors.existing(path / _HUB_FILE, "Pretrained weights") if path.is_dir() else path


def download(name: str) -> Path:
    huggingface_hub.utils.disable_progress_bars()
    try:
        return Path(huggingface_hub.hf_hub_download(name, _HUB_FILE))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise errors.InputError(
            f"Could not download {_HUB_FILE} of '{name}' from Hugging Face ({cause}). Check the "
            "name and the connection. Offline, bring the file and set ResNet.weights to its "
            "path, or set Round.warm_start_from = None to start from random weights."
        ) from error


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
    with contextlib.suppress(checkpoints.Damaged):
        checkpoints.read(prefix)
        return prefix
    with files.replacing(prefix.parent) as folder:
        folder.mkdir()
        checkpoints.write(folder / prefix.name, read(backbone, path))
    return prefix
