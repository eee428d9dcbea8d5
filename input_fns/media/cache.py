"""Entries of the shared cache. Each is named by the content that it was made from."""

import contextlib
import json
from pathlib import Path
from typing import Any, Callable, Dict

import numpy as np

from naive_student import files
from naive_student.input_fns.media import images, tiles


def remembered(kind: str, key: str, compute: Callable[[], Dict[str, Any]]) -> Dict[str, Any]:
    """Returns the JSON entry for `key`, computing it if it is absent or damaged."""
    path = files.cache_path(kind, key, ".json")
    with contextlib.suppress(FileNotFoundError, ValueError):
        return json.loads(path.read_text())
    content = compute()
    files.write_text(path, json.dumps(content), durable=False)
    return content


def present(path: Path) -> bool:
    """Whether an entry is there. A power cut can leave one that is empty."""
    return path.exists() and path.stat().st_size > 0


def pixels_path(key: str, size: Any, is_label: bool) -> Path:
    """Returns where pixels are kept.

    Very large ones are raw, so that a crop reads only its part.
    """
    suffix = ".npy" if size[0] * size[1] > tiles.MAX_PIXELS else ".png" if is_label else ".jpg"
    return files.cache_path("pixels", files.digest_of(key, tuple(size)), suffix)


def write_pixels(path: Path, pixels: np.ndarray) -> None:
    if path.suffix == ".npy":
        with files.replacing(path, durable=False) as temporary, open(temporary, "wb") as stream:
            np.save(stream, pixels)
    elif path.suffix == ".png":
        images.write(path, pixels, "PNG", compress_level=3)
    else:
        images.write(path, pixels, "JPEG", quality=95, subsampling=0)


def read_image(path: Path, upright: bool) -> np.ndarray:
    return np.load(path, mmap_mode="r") if path.suffix == ".npy" else images.read(path, upright)


def read_labels(path: Path) -> np.ndarray:
    return np.load(path, mmap_mode="r") if path.suffix == ".npy" else images.read_labels(path)
