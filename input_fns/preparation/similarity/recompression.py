"""Tells, at full size, whether one image file is another that was only saved again."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, JpegImagePlugin

from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.media import images
from naive_student.input_fns.preparation.similarity import near_duplicates

_DECODER_LEVELS = 2  # By how much two decoders of one file may differ.
_JPEG_BLOCK = 16  # Pixels, with the colours at half the resolution.


def explains(first: Path, second: Path, decoding: Decoding, orientation: int = 0) -> bool:
    """Whether resizing or compression accounts for all that differs between two alike images.

    Args:
      first: An image file.
      second: One with a like thumbnail.
      decoding: How both are read.
      orientation: Turns the second to match the first, as in `near_duplicates.oriented`.
    """
    one, other = images.read(first, decoding), images.read(second, decoding)
    turned = near_duplicates.oriented(other, orientation)
    if one.shape != turned.shape:  # One camera's photos would have one size.
        return True
    # A mirroring undoes itself, and a turn takes the opposite one.
    undone = orientation if orientation >= 4 else -orientation % 4
    return bool(
        _difference(one, turned).max() <= _DECODER_LEVELS
        or _is_jpeg_of(second, other, near_duplicates.oriented(one, undone))
        or _is_jpeg_of(first, one, turned)
    )


def _is_jpeg_of(path: Path, pixels: np.ndarray, source: np.ndarray) -> bool:
    """Compresses `source` with the tables of the file at `path`, and compares with its `pixels`.

    Another encoder gives other pixels, but in each block they differ by no more than the loss.
    """
    if path.suffix.lower() not in (".jpg", ".jpeg"):
        return False
    with images.opened(path) as image:
        if not isinstance(image, JpegImagePlugin.JpegImageFile):
            return False
        options = {
            "qtables": image.quantization,
            "subsampling": JpegImagePlugin.get_sampling(image),
        }
        mode = "L" if image.mode == "L" else "RGB"
    stream = io.BytesIO()
    Image.fromarray(source).convert(mode).save(stream, "JPEG", **options)
    expected = np.asarray(Image.open(stream).convert("RGB"))
    loss, unexplained = (_block_maxima(_difference(expected, each)) for each in (source, pixels))
    return bool(np.all(unexplained <= loss + _DECODER_LEVELS))


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the absolute difference of two uint8 images, in the same type."""
    return np.maximum(first, second) - np.minimum(first, second)


def _block_maxima(values: np.ndarray) -> np.ndarray:
    for axis in (0, 1):
        values = np.maximum.reduceat(values, range(0, values.shape[axis], _JPEG_BLOCK), axis)
    return values.max(axis=-1).astype(int)
