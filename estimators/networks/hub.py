"""Finds a pretrained model's files on disk, or downloads them from the Hugging Face Hub."""

import re
from pathlib import Path
from typing import Optional

import huggingface_hub
import huggingface_hub.utils

from naive_student import errors

WEIGHTS = "model.safetensors"
CONFIG = "config.json"


def is_name(source: str) -> bool:
    """Whether `source` is a model's name on the Hub, such as 'owner/model', and not a path."""
    has_owner = bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source))
    return has_owner and not source.endswith(".safetensors") and not Path(source).exists()


def find(source: str, file: str = WEIGHTS) -> Optional[Path]:
    """Finds one of a model's files, without the network.

    Args:
      source: A name on the Hub, a folder, or a weights file with the model's other files beside it.
      file: WEIGHTS or CONFIG.

    Returns:
      Its path, or None for a model on the Hub that is not downloaded yet.

    Raises:
      InputError: If `source` is a path, and the file does not exist.
    """
    if is_name(source):
        cached = huggingface_hub.try_to_load_from_cache(source, file)
        return Path(cached) if isinstance(cached, str) else None
    path = errors.existing_path(Path(source).expanduser(), "Pretrained weights")
    if not path.is_dir() and file == WEIGHTS:
        return path
    folder = path if path.is_dir() else path.parent
    return errors.existing_path(folder / file, "Pretrained weights")


def download(name: str, file: str = WEIGHTS) -> Path:
    """Downloads one of a model's files into the Hub's cache, or raises InputError."""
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
