"""Decodes mask files of any depth and mode without changing their values, a strip at a time."""

import contextlib
import struct
import zlib
from pathlib import Path
from typing import Any, Callable, Iterator, List, Optional, Tuple, cast

import numpy as np
import tifffile
from PIL import Image

from naive_student.base import errors, files
from naive_student.input_fns.media import image_files, images, tiff

_PHOTOMETRIC_TAG, _SAMPLE_FORMAT_TAG = 262, 339
_SIGNED = 2  # A sample format.
_OVERSHOOT = 0.25  # How far bicubic resizing may take a mask of 0.0 and 1.0 past 1.


class DecodedMask:
    """A mask file in memory. Its values are grey levels, palette indices, or colours as 0xRRGGBB.

    Attributes:
      kind: 'grey', 'palette' or 'rgb'.
      palette: A palette mask's colours, as a flat [R, G, B, R, …]. Empty for the other kinds.
      has_alpha: Whether the file has an alpha channel.
      in_alpha: Whether the values are that channel's.
      is_lossy: Whether its compression changes values, as JPEG's does.
      is_unit_range: Whether its type has 1 as white: booleans, and floats that are 0 or 1.
      has_fractions: Whether its values were rounded. Floats from 0 to 1 are first scaled to 255.
    """

    def __init__(self, path: Path, image: Image.Image, in_alpha: bool) -> None:
        _refuse_inexact(path, image)
        self.is_lossy = _is_lossy(path, image)
        self._is_inverted = _is_inverted_by_pillow(image)
        sample_format = getattr(image, "tag_v2", {}).get(_SAMPLE_FORMAT_TAG)
        self._is_signed_byte = image.mode == "L" and sample_format == (_SIGNED,)
        self._orientation = image_files.pending_orientation(image, upright=True)
        image.load()
        self._image = image
        self.has_alpha = image.mode in ("LA", "PA", "RGBA")
        self.in_alpha = in_alpha and self.has_alpha
        has_palette = image.mode in ("P", "PA") and not self.in_alpha
        self.palette: List[int] = (image.getpalette() or []) if has_palette else []
        is_rgb = image.mode in ("RGB", "RGBA") and not self.in_alpha
        self.kind = "rgb" if is_rgb else "palette" if self.palette else "grey"
        self.is_unit_range, self.has_fractions, self._scale = image.mode == "1", False, 1
        if image.mode == "F":
            self._measure_floats(path)

    def _measure_floats(self, path: Path) -> None:
        highest = 0.0
        for top, bottom in self.strips():
            pixels = self._pixels(top, bottom)
            if not np.isfinite(pixels).all() or np.abs(pixels).max() >= 2**31:
                raise errors.InputError(
                    f"{path} holds NaN, infinity or a huge number, which is no class. Write 255 "
                    "where pixels are void."
                )
            highest = max(highest, pixels.max())
            self.has_fractions |= bool((pixels != np.rint(pixels)).any())
        if highest <= 1 + _OVERSHOOT:
            self._scale = 255 if self.has_fractions else 1
            self.is_unit_range = not self.has_fractions

    @property
    def height(self) -> int:
        """The number of stored rows."""
        return self._image.height

    def strips(self) -> Iterator[Tuple[int, int]]:
        """Yields the top and bottom rows of strips of about a megapixel."""
        return ((rows.start, rows.stop) for rows in image_files.strips(self._image.size[::-1]))

    def _pixels(self, top: int, bottom: int) -> np.ndarray:
        return np.asarray(self._image.crop((0, top, self._image.width, bottom)))

    def alpha(self, top: int, bottom: int) -> np.ndarray:
        """Returns a strip of the alpha channel, as uint8 [rows, W]."""
        return self._pixels(top, bottom)[..., -1]

    def values(self, top: int, bottom: int) -> np.ndarray:
        """Returns a strip of the values, as integers [rows, W]."""
        if self.in_alpha:
            return self.alpha(top, bottom)
        pixels = self._pixels(top, bottom)
        if self.kind == "rgb":
            red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
            return red << 16 | green << 8 | blue
        if self.has_alpha:
            return pixels[..., 0]
        if self._image.mode == "1":
            return ((pixels.view(np.uint8) != 0) != self._is_inverted).view(np.uint8)
        if self._scale != 1:
            return np.rint(pixels.clip(0, 1) * self._scale).astype(np.uint8)
        if self._image.mode == "F":
            return np.rint(pixels).astype(np.int32)
        if self._is_signed_byte:
            return pixels.view(np.int8).astype(np.int32)
        return 255 - pixels if self._is_inverted else pixels

    def convert(self, upright: bool, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Applies a function to each strip of values, and joins the results.

        Args:
          upright: Whether to apply the file's EXIF orientation.
          function: Keeps a strip's shape, and always gives the same dtype.

        Returns:
          [H, W], which may be a view.
        """
        converted: Optional[np.ndarray] = None
        for top, bottom in self.strips():
            strip = function(self.values(top, bottom))
            if converted is None:
                converted = np.empty((self.height, self._image.width), strip.dtype)
            converted[top:bottom] = strip
        assert converted is not None
        return image_files.turned(converted, self._orientation) if upright else converted


@contextlib.contextmanager
def decoded(path: Path, in_alpha: bool = False) -> Iterator[DecodedMask]:
    """Decodes a mask file.

    Args:
      path: The file.
      in_alpha: Whether the values are the alpha channel's, if it has one.

    Raises:
      InputError: If the file cannot be decoded, or not exactly.
    """
    with contextlib.ExitStack() as stack:
        try:
            image = stack.enter_context(images.opened(path))
            if _is_byte_swapped_by_pillow(image):
                raise errors.InputError(f"{path} cannot be read exactly. Save the mask as PNG.")
        except errors.InputError:
            wide_image = _read_wide_tiff(path)
            if wide_image is None:
                raise
            image = wide_image
        yield DecodedMask(path, image, in_alpha)


def pixel_count(path: Path) -> int:
    """Returns a mask's size from its header, or the highest allowed if Pillow cannot read that."""
    try:
        with images.opened(path) as image:
            return image.width * image.height
    except errors.InputError:
        return images.MAX_PIXELS


def digest(path: Path) -> str:
    """Returns a mask file's digest. If its header cannot be read, an InputError names it."""
    try:
        with images.opened(path) as image:
            file_digest = files.digest_input(path)
            # A label that was cached from Pillow's inverted values must not be used.
            is_inverted = _is_inverted_by_pillow(image)
            return files.digest_of(file_digest, "as stored") if is_inverted else file_digest
    except errors.InputError:
        if not _is_tiff(path):
            raise
        return files.digest_input(path)  # `decoded` may yet read it.


def _is_tiff(path: Path) -> bool:
    if not path.is_file():
        return False
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        return tiff.is_tiff(stream)
    return False


def _read_wide_tiff(path: Path) -> Optional[Image.Image]:
    """Reads a TIFF of a type that Pillow lacks, such as numpy's int64. None if that fails too."""
    if not _is_tiff(path):
        return None
    try:
        with open(path, "rb") as stream, tifffile.TiffFile(stream) as file:
            page = file.pages[0]
            if len(page.shape) != 2 or page.dtype is None or page.dtype.kind not in "iuf":
                return None
            images.check_size(path, page.shape)
            orientation = page.tags.get(image_files.ORIENTATION_TAG)
            pixels = image_files.turned(
                page.asarray(), int(orientation.value) if orientation else 1
            )
    except (OSError, ValueError, RuntimeError, LookupError, TypeError, struct.error, zlib.error):
        return None
    except tifffile.TiffFileError:
        return None
    # float32 holds every whole number up to 16 million, which is far above any id.
    return Image.fromarray(pixels.astype(np.float32, order="C"))


def _is_inverted_by_pillow(image: Image.Image) -> bool:
    """Whether a TIFF says that 0 is white, as tifffile does for booleans and ImageJ for masks."""
    if image.format != "TIFF" or image.mode not in ("1", "L"):
        return False
    return getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG, 0) == 0


def _is_byte_swapped_by_pillow(image: Image.Image) -> bool:
    """Whether a TIFF has compressed, big-endian floats or signed numbers, which come out wrong."""
    if image.format != "TIFF" or image.mode not in ("F", "I"):
        return False
    return cast(Any, image).tag_v2.prefix == b"MM" and image.info.get("compression") != "raw"


def _is_lossy(path: Path, image: Image.Image) -> bool:
    if image.format == "WEBP":
        with open(path, "rb") as stream:
            return b"VP8 " in stream.read(64)  # The lossless kind is 'VP8L'.
    is_jpeg_in_tiff = image.info.get("compression") in ("jpeg", "tiff_jpeg")
    return image.format in ("JPEG", "MPO", "HEIF", "AVIF") or is_jpeg_in_tiff


def _refuse_inexact(path: Path, image: Image.Image) -> None:
    # Pillow keeps only the high byte of 16-bit RGB, which would turn every small id into 0.
    is_16_bit = ";16" in str(getattr(image, "tile", ""))
    if image.mode in ("CMYK", "LAB", "YCbCr") or (image.mode[:3] == "RGB" and is_16_bit):
        raise errors.InputError(
            f"{path} is stored as {'16-bit ' if is_16_bit else ''}{image.mode}, which cannot be "
            "read exactly. Save the mask as grey (8 or 16 bits), palette or 8-bit RGB."
        )
