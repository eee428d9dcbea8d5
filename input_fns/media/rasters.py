"""Gives an image's stored values, of any depth and number of bands, whichever library decodes it.

Pillow's formats are here, and TIFF is in `tiff`.
"""

import abc
from pathlib import Path
from typing import IO, Any, Iterator, NamedTuple, Optional, Tuple

import imagecodecs
import numpy as np
from PIL import Image

from naive_student.input_fns import spec
from naive_student.input_fns.media import image_files

_BANDS_BY_PNG_COLOR_TYPE = {2: 3, 4: 2, 6: 4}
_PNG_DEPTH_OFFSET = 24


class Block(NamedTuple):
    """Stored values [rows, columns, bands], with the position of the first of them in the image."""

    values: np.ndarray
    top: int = 0
    left: int = 0
    first_band: int = 0


class Raster(abc.ABC):
    """An open image, of which only the header has been read.

    Attributes:
      path: Names it in messages.
      size: Height and width, perhaps the other way round if the image has an orientation.
      is_deep: Whether the values are anything but unsigned integers of up to 8 bits.
      is_float: Whether they are floating-point.
      band_count: With alpha.
      has_alpha: Whether the last band is alpha.
      has_free_bands: Whether the bands are other than a picture's grey or RGB, and alpha.
      is_inverted: Whether low values are white.
      nodata: The value that the file declares to mean a missing pixel.
      is_as_pillow_reads: Whether Pillow gives these pixels too, or their high bytes.
      page_count: Of the whole file.
    """

    path = Path("The image")
    size: spec.Size
    is_deep = False
    is_float = False
    band_count = 1
    has_alpha = False
    has_free_bands = False
    is_inverted = False
    nodata: Optional[float] = None
    is_as_pillow_reads = True
    page_count = 1

    @abc.abstractmethod
    def has_exif_rotation(self) -> bool:
        """Whether a tag rotates or mirrors the image. Ask before decoding, which may drop it."""

    @abc.abstractmethod
    def orientation(self, upright: bool) -> int:
        """Returns the EXIF orientation that is left to apply to what `decode` gives."""

    @abc.abstractmethod
    def decode(self) -> Tuple[spec.Size, Iterator[Block]]:
        """Returns the decoded image's height and width, and pieces that cover it once."""

    def as_8_bits(self) -> Optional["Raster"]:
        """Returns the decoder's own reduction of the full 16-bit range, if it makes one."""
        return None


class PillowRaster(Raster):
    """An image that Pillow decodes. Palettes, CMYK and the like become RGB."""

    def __init__(self, image: Image.Image) -> None:
        self._image = image
        self.size = image.height, image.width
        self.is_float = image.mode == "F"
        self.is_deep = self.is_float or image.mode.startswith("I")
        is_kept = self.is_deep or image.mode in ("L", "LA", "RGB", "RGBA", "RGBX")
        self._mode = image.mode if is_kept else "RGB"
        self.band_count = 1 if self.is_deep else len(self._mode)
        self.has_alpha = self.band_count in (2, 4)

    def has_exif_rotation(self) -> bool:
        return image_files.has_exif_rotation(self._image)

    def orientation(self, upright: bool) -> int:
        return image_files.pending_orientation(self._image, upright)

    def decode(self) -> Tuple[spec.Size, Iterator[Block]]:
        image = self._image
        image.load()
        image.info.pop("transparency", None)
        size = image.height, image.width

        def block_of(rows: slice) -> Block:
            is_whole = rows.stop - rows.start == image.height
            strip = image if is_whole else image.crop((0, rows.start, image.width, rows.stop))
            values = np.asarray(strip if strip.mode == self._mode else strip.convert(self._mode))
            return Block(np.atleast_3d(values), rows.start)

        return size, map(block_of, image_files.strips(size))


class _DeepColorRaster(PillowRaster):
    """A PNG or PPM with several bands of 16 bits, of which Pillow would keep only 8."""

    def __init__(self, image: Image.Image, stream: IO[bytes], band_count: int) -> None:
        super().__init__(image)
        self._stream = stream
        self._data_offset = image.tile[0][2]
        self.is_deep, self.band_count, self.has_alpha = True, band_count, band_count != 3

    def as_8_bits(self) -> Raster:
        return PillowRaster(self._image)

    def decode(self) -> Tuple[spec.Size, Iterator[Block]]:
        if self._image.format == "PNG":
            # This checks each chunk's length and checksum, which the decoder takes on trust.
            self._stream.seek(0)
            Image.open(self._stream, formats=["PNG"]).verify()
            self._stream.seek(0)
            values = imagecodecs.png_decode(self._stream.read())[..., : self.band_count]
        else:
            length = self.size[0] * self.size[1] * 6
            if self._data_offset + length > image_files.length_of(self._stream):
                raise ValueError(image_files.CUT_SHORT)
            self._stream.seek(self._data_offset)
            values = np.frombuffer(self._stream.read(length), ">u2").reshape(*self.size, 3)
        blocks = (Block(values[rows], rows.start) for rows in image_files.strips(self.size))
        return self.size, blocks


def from_pillow(image: Any, stream: IO[bytes]) -> Raster:
    """Wraps an image that `image_files.opened` has opened from `stream`."""
    if image.format == "PNG":
        stream.seek(_PNG_DEPTH_OFFSET)
        depth, color_type = stream.read(2)
        if depth == 16 and color_type in _BANDS_BY_PNG_COLOR_TYPE:
            return _DeepColorRaster(image, stream, _BANDS_BY_PNG_COLOR_TYPE[color_type])
    if image.format == "PPM" and image.mode == "RGB":
        decoder, _, _, arguments = image.tile[0]
        if decoder == "ppm" and arguments[-1] == 65535:  # The header's highest value.
            return _DeepColorRaster(image, stream, 3)
    return PillowRaster(image)
