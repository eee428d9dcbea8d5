"""Finds a pretrained model's files, on Hugging Face or on disk."""

import re
from pathlib import Path
from typing import Optional

import huggingface_hub
import huggingface_hub.utils

from naive_student import errors

WEIGHTS = "model.safetensors"
CONFIG = "config.json"


def is_name(source: str) -> bool:
    looks_like_one = re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not source.endswith(
        ".safetensors"
    )
    return bool(looks_like_one) and not Path(source).exists()


def find(source: str, file: str = WEIGHTS) -> Optional[Path]:
    """Returns one of a model's files, or None for a hub model that is not downloaded yet."""
    if is_name(source):
        cached = huggingface_hub.try_to_load_from_cache(source, file)
        return Path(cached) if isinstance(cached, str) else None
    path = errors.existing_path(Path(source).expanduser(), "Pretrained weights")
    if not path.is_dir() and file == WEIGHTS:
        return path
    return errors.existing_path(
        (path if path.is_dir() else path.parent) / file, "Pretrained weights"
    )


def download(name: str, file: str = WEIGHTS) -> Path:
    huggingface_hub.utils.disable_progress_bars()
    try:
        return Path(huggingface_hub.hf_hub_download(name, file))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise errors.InputError(
            f"Could not download {file} of '{name}' from Hugging Face ({cause}). Check the name "
            "and the connection. Offline, bring the file and set ResNet.weights or DINOv2.weights "
            "to its path, or set Round.warm_start_from = None to start from random weights."
        ) from error
