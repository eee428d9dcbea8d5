"""Keeps prepared data in the on-disk cache that runs share, and makes damaged entries again.

An entry is a JSON record, named by a digest of what it was made from, and the files that the record
refers to. Nothing is forced to disk, so a power cut can leave any of them cut short or full of
zeros. Each entry therefore holds one checksum of its record and files, which is compared at every
look-up. That reads the files' bytes, but decodes no pixels.
"""

import contextlib
import json
import struct
import zlib
from pathlib import Path
from typing import Any, Callable, Iterable, Type, TypeVar, cast

import numpy as np

from naive_student.base import files, serialization
from naive_student.input_fns import spec
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.media import images, tiles

# Part of every entry's name. Raise it when the same input would give another record or file.
_VERSION = 3

_Record = TypeVar("_Record")


def load_or_make(
    kind: str,
    key: str,
    record_type: Type[_Record],
    make: Callable[[], _Record],
    files_of: Callable[[_Record], Iterable[Path]] = lambda record: (),
) -> _Record:
    """Returns a cached record, making it first if it or any of its files is absent or damaged.

    Args:
      kind: Names the cache's folder for such entries.
      key: Stands for everything that `make` depends on.
      record_type: A frozen dataclass.
      make: Writes the record's files, if it has any, and returns the record.
      files_of: Lists a record's files.
    """

    def checksum(record: _Record) -> str:
        return files.digest_of(serialization.encode(record), files.digest_files(files_of(record)))

    path = files.cache_path(kind, files.digest_of(key, _VERSION), ".json")
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        stored_checksum, fields = json.loads(path.read_bytes())
        record = serialization.converter.structure(fields, record_type)
        if checksum(record) == stored_checksum:
            return record
    record = make()
    files.write_text(path, serialization.encode([checksum(record), record]), durable=False)
    return record


def ensure_files(
    kind: str, key: str, write: Callable[[], None], list_files: Callable[[], Iterable[Path]]
) -> None:
    """Calls `write` unless the files are as it last left them.

    Args:
      kind: Names the cache's folder for their checksum.
      key: Stands for everything that `write` depends on.
      write: Writes all of the files.
      list_files: Returns their paths, always in the same order.
    """
    load_or_make(kind, key, cast(Type[None], Any), write, lambda _: list_files())


def pixels_path(key: str, size: spec.Size, is_label: bool) -> Path:
    """Returns the cache's file for an image or a label map.

    Args:
      key: Stands for the content.
      size: Its height and width.
      is_label: Whether it must be stored without loss.

    Returns:
      A .png for a label and a .jpg for an image. For a very large one of either it is a .npy, so
      that a crop reads only its own part.
    """
    compressed = ".png" if is_label else ".jpg"
    suffix = ".npy" if size[0] * size[1] > tiles.MAX_PIXELS else compressed
    return files.cache_path("pixels", files.digest_of(key, size), suffix)


def write_pixels(path: Path, pixels: np.ndarray) -> None:
    """Writes uint8 [H, W, 3], or uint8 or uint16 [H, W], in the format of the path's suffix."""
    if path.suffix == ".npy":
        with files.replacing(path, durable=False) as temporary, open(temporary, "wb") as stream:
            np.save(stream, pixels)
    elif path.suffix == ".png" and pixels.ndim == 3:
        images.write(path, pixels, "PNG", compress_level=3)
    elif path.suffix == ".png":
        with files.replacing(path, durable=False) as temporary:
            temporary.write_bytes(_grey_png(pixels))
    else:
        images.write(path, pixels, "JPEG", quality=95, subsampling=0)


def _grey_png(ids: np.ndarray) -> bytes:
    """Encodes [H, W] in 8 or 16 bits. Pillow is slower, as it tries filters on each row."""
    # Older Pillows read 16 bits as int32, so a resized copy may come in that type.
    stored, (height, width) = ids.astype("u1" if ids.itemsize == 1 else ">u2", "C"), ids.shape
    rows = np.zeros((height, 1 + width * stored.itemsize), np.uint8)  # Each starts with filter 0.
    rows[:, 1:] = stored.view(np.uint8)
    header = struct.pack(">IIB4x", width, height, 8 * stored.itemsize)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.data, 1), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def read_image(path: Path, decoding: Decoding) -> np.ndarray:
    """Reads a record's image, the user's file or a cached copy, as uint8 RGB [H, W, 3].

    Args:
      path: A .npy is memory-mapped.
      decoding: How a user's file is read.
    """
    return np.load(path, mmap_mode="r") if path.suffix == ".npy" else images.read(path, decoding)


def read_labels(path: Path) -> np.ndarray:
    """Reads a record's class ids or instance numbers as [H, W]. A .npy is memory-mapped."""
    return np.load(path, mmap_mode="r") if path.suffix == ".npy" else images.read_labels(path)
