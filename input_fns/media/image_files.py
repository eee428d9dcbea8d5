"""Opens image files under our own limits, and turns each failure of a decoder into one message."""

import contextlib
import ctypes
import functools
import logging
import struct
import threading
import types
import warnings
from pathlib import Path
from typing import IO, Any, Iterator, Optional, Sequence

import numpy as np
import pillow_heif
from PIL import Image

from naive_student.base import errors
from naive_student.input_fns import spec

MAX_PIXELS = 250_000_000
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm"),
    *(".heic", ".heif", ".hif", ".avif"),
)
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "HEIF")
ORIENTATION_TAG = 0x0112
CUT_SHORT = "the file is cut short"

_STRIP_PIXELS = 1 << 20
# glibc returns blocks of over 32 MiB to the system at once. It may keep smaller ones for the thread
# that freed them, which adds up to gigabytes after a few very large images.
_PILLOW_BLOCK_BYTES = 64 << 20
# Decoders fail on a damaged file with whatever error the bad number happens to cause.
_DECODER_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError),
    *(LookupError, TypeError, ArithmeticError, struct.error),
)
_DECODER_LOGGERS = ("PIL.TiffImagePlugin", "tifffile", "tifffile.tifffile", "imagecodecs")
_TIFF_OFFSETS_AND_LENGTHS = ((273, 279), (324, 325))  # The tags for strips, and for tiles.

pillow_heif.register_heif_opener()
if hasattr(pillow_heif, "register_avif_opener"):  # Later releases leave AVIF to Pillow.
    pillow_heif.register_avif_opener()


@functools.lru_cache(maxsize=None)
def _libtiff_handler_setter() -> Any:
    """Returns `TIFFSetErrorHandler` of the libtiff that Pillow uses, or None if that is hidden."""
    try:
        setter = ctypes.CDLL(Image.core.__file__).TIFFSetErrorHandler
    except (OSError, AttributeError):
        return None
    setter.argtypes, setter.restype = [ctypes.c_void_p], ctypes.c_void_p
    return setter


class _DecoderOverride:
    """Turns off Pillow's pixel limit and the decoders' messages while any thread is inside.

    That limit is below ours. The messages are of flawed metadata that we never read, or of damage
    that we report ourselves. All these settings are global, so the first thread to enter saves the
    user's, and the last to leave restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_count = 0
        self._restore = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._open_count += 1
            if self._open_count > 1:
                return
            self._restore.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module=r"PIL\.|tifffile|imagecodecs")
            self._restore.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
            Image.MAX_IMAGE_PIXELS = None
            self._restore.callback(Image.core.set_block_size, Image.core.get_block_size())
            Image.core.set_block_size(_PILLOW_BLOCK_BYTES)
            for logger in map(logging.getLogger, _DECODER_LOGGERS):
                self._restore.callback(setattr, logger, "disabled", logger.disabled)
                logger.disabled = True
            set_handler = _libtiff_handler_setter()
            if set_handler:  # libtiff's own handler prints to standard error.
                self._restore.callback(set_handler, set_handler(None))

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._open_count -= 1
            if self._open_count == 0:
                self._restore.close()


_DECODER_OVERRIDE = _DecoderOverride()


@contextlib.contextmanager
def reading(path: Path, content: Optional[IO[bytes]] = None) -> Iterator[IO[bytes]]:
    """Opens an image's bytes for a decoder, from any thread.

    Args:
      path: The file. With `content`, it only names the image in messages.
      content: The encoded image, if it is not to be read from `path`.

    Raises:
      InputError: If the file cannot be opened, or a decoder fails in the block.
    """
    try:
        if content is None and path.stat().st_size == 0:
            raise ValueError("the file is empty")
        with contextlib.ExitStack() as stack, _DECODER_OVERRIDE:
            yield content or stack.enter_context(open(path, "rb"))
    except _DECODER_ERRORS as error:
        raise errors.InputError(
            f"{path} cannot be read as an image ({_cause_of(error)}). Replace or remove it."
        ) from error


def _cause_of(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, Image.UnidentifiedImageError):
        return "not a known image format, or its header is damaged or cut short"
    if "truncated" in text.lower() or "not enough image data" in text:
        return f"{CUT_SHORT}: {text}"
    is_telling = isinstance(error, (OSError, ValueError)) and "decoder error" not in text
    return text if is_telling and len(text) > 3 else f"it is damaged: {text}"


@contextlib.contextmanager
def opened(path: Path, content: Optional[IO[bytes]] = None) -> Iterator[Image.Image]:
    """Opens an image with Pillow under our own pixel limit, from any thread.

    Args:
      path: The file. With `content`, it only names the image in messages.
      content: The encoded image, if it is not to be read from `path`.

    Yields:
      The image, of which only the header has been read. Decode it inside the block.

    Raises:
      InputError: If it has over MAX_PIXELS, or cannot be decoded, whether here or in the block.
    """
    # Given a file name, recent Pillows memory-map uncompressed TIFFs and scramble rotated ones.
    with reading(path, content) as stream, Image.open(stream, formats=FORMATS) as image:
        check_size(path, (image.height, image.width))
        if image.format == "TIFF" and image.info.get("compression") != "raw":
            _check_tiff_is_whole(image, stream)
            # Pillow 9 closes a file's descriptor twice after libtiff, and the second time it may be
            # another thread's. A stream without one is read into memory instead.
            image.fp = types.SimpleNamespace(read=stream.read, seek=stream.seek, tell=stream.tell)
        yield image


def _check_tiff_is_whole(image: Any, stream: IO[bytes]) -> None:
    """libtiff, which decodes compressed files, would fail with only a number to say why."""
    file_length = length_of(stream)
    for offsets_tag, lengths_tag in _TIFF_OFFSETS_AND_LENGTHS:
        segments = zip(image.tag_v2.get(offsets_tag, ()), image.tag_v2.get(lengths_tag, ()))
        if any(offset + length > file_length for offset, length in segments):
            raise ValueError(CUT_SHORT)


def length_of(stream: IO[bytes]) -> int:
    """Returns a stream's length in bytes, and leaves its position alone."""
    position, length = stream.tell(), stream.seek(0, 2)
    stream.seek(position)
    return length


def check_size(path: Path, size: spec.Size) -> None:
    """Raises an InputError that names `path` if `size` has over MAX_PIXELS."""
    if size[0] * size[1] > MAX_PIXELS:
        raise errors.InputError(
            f"{path} is {format_size(size)} pixels, over the limit of {MAX_PIXELS // 10**6} "
            "megapixels. Shrink it, or cut it into pieces."
        )


def format_size(size: Sequence[int]) -> str:
    """Writes (height, width) the way that people do, width first: '640x480'."""
    return f"{size[1]}x{size[0]}"


def strips(size: Sequence[int]) -> Iterator[slice]:
    """Cuts an image's rows into runs of about a megapixel, so that working copies stay small."""
    step = max(1, _STRIP_PIXELS // max(size[1], 1))
    return (slice(top, min(top + step, size[0])) for top in range(0, size[0], step))


def has_exif_rotation(image: Image.Image) -> bool:
    """Whether an image's EXIF tag rotates or mirrors it. Ask before decoding, which may drop it."""
    # In AVIF, the tag is only some Pillows' way to pass on a rotation that is part of the format.
    return image.format != "AVIF" and image.getexif().get(ORIENTATION_TAG) in range(2, 9)


def pending_orientation(image: Image.Image, upright: bool) -> int:
    """Returns the EXIF orientation that is left to apply after decoding, which is 1 for none.

    Args:
      image: From `opened`, and not yet decoded.
      upright: Whether EXIF tags are obeyed. TIFF, HEIC and AVIF files are turned in any case.
    """
    # Pillow applies a TIFF's orientation as it decodes, but older releases leave the tag in place.
    if image.format == "TIFF" or not (upright or image.format == "AVIF"):
        return 1
    orientation = image.getexif().get(ORIENTATION_TAG)
    return int(orientation) if orientation in range(2, 9) else 1


def turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation to [H, W, ...], without a copy."""
    if orientation in (3, 4, 6, 7):
        pixels = pixels[::-1]
    if orientation in (2, 3, 7, 8):
        pixels = pixels[:, ::-1]
    return pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
