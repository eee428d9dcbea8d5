"""Decodes one page of a TIFF file piece by piece, so that a large image is never held whole.

Pillow takes over where colours need converting, as from a palette or CMYK.
"""

import contextlib
import io
import struct
from pathlib import Path
from typing import IO, Any, Iterator, Tuple

import numpy as np
import tifffile
from PIL import Image

from naive_student.input_fns import spec
from naive_student.input_fns.media import image_files, tiff
from naive_student.input_fns.media.rasters import Block, PillowRaster, Raster

MAX_BANDS = 1024

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6  # Photometric.
_LAB = 8
_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA = 1, 2  # ExtraSamples.
_UNCOMPRESSED, _OLD_JPEG, _JPEG = 1, 6, 7  # Compression.
_PILLOW_COMPRESSIONS = (1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946)  # Those that every build has.
_FAX_COMPRESSIONS = (2, 3, 4)
_NODATA_TAG = 42113  # GDAL's.


class TiffRaster(Raster):
    """One page of a TIFF file, decoded by tifffile."""

    def __init__(self, file: tifffile.TiffFile, page: tiff.Page) -> None:
        self._file, self._page = file, page
        self._directory = directory = tiff.directory_of(file, page.planes[0])
        if directory.dtype is None or directory.dtype.kind not in "buif":
            raise ValueError("its values are complex numbers, or of no known type")
        if directory.imagedepth > 1:
            raise ValueError("it holds a volume in a single page; save it as a stack")
        self.size = directory.imagelength, directory.imagewidth
        self.band_count = directory.samplesperpixel * len(page.planes)
        if page.planes_are_rows:
            self.size, self.band_count = (len(page.planes), self.size[0]), self.size[1]
        if not 0 < self.band_count <= MAX_BANDS or min(self.size) < 1:
            raise ValueError(f"it has no pixels, or more bands than the limit of {MAX_BANDS}")
        self.is_float = directory.dtype.kind == "f"
        self.is_deep = directory.dtype not in (np.uint8, np.bool_)
        self.is_inverted = directory.photometric == _WHITE_IS_ZERO
        is_one_plane = len(page.planes) == 1
        last_extra = directory.extrasamples[-1] if directory.extrasamples else None
        self.has_alpha = is_one_plane and last_extra in (_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA)
        is_grey = directory.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
        picture_bands = 1 if is_grey or not is_one_plane else 3 + (directory.photometric == _CMYK)
        self.has_free_bands = self.band_count - self.has_alpha > picture_bands
        with contextlib.suppress(KeyError, ValueError):
            self.nodata = float(directory.tags[_NODATA_TAG].value.replace(",", "."))
        self._is_first = page.planes == (tiff.Plane(file.pages[0].offset),)
        # Pillow scrambles raw deep planes, keeps one band of several grey ones, and takes deep
        # values as stored even where zero is white.
        is_raw_planar = directory.shaped[0] > 1 and directory.compression == _UNCOMPRESSED
        is_misread = self.is_deep and (is_raw_planar or self.is_inverted)
        self.is_as_pillow_reads = (
            self._is_first and not is_misread and not (is_grey and self.has_free_bands)
        )

    @property
    def is_for_pillow(self) -> bool:
        """Whether its values must be converted to RGB, or are lossy."""
        directory = self._directory
        if len(self._page.planes) > 1:
            return False
        if directory.photometric in (_CMYK, _LAB) or directory.bitspersample in (1, 2, 4):
            return True
        is_premultiplied = self.band_count == 4 and _PREMULTIPLIED_ALPHA in directory.extrasamples
        if self.is_deep or self.has_free_bands:
            is_rgb_16 = directory.photometric == _RGB and directory.dtype == np.uint16
            return is_premultiplied and is_rgb_16
        is_lossy = self._is_first and directory.compression in (_OLD_JPEG, _JPEG)
        return is_premultiplied or is_lossy or directory.photometric in (_PALETTE, _YCBCR)

    @property
    def needs_copy_for_pillow(self) -> bool:
        """Whether Pillow cannot decode it where it lies."""
        is_known = self._directory.compression in _PILLOW_COMPRESSIONS
        return not (self._is_first and is_known and self.is_as_pillow_reads)

    def has_exif_rotation(self) -> bool:
        return self.orientation(True) != 1

    def orientation(self, upright: bool) -> int:
        # Pillow turns every TIFF that it decodes, masks among them, so `upright` has no say.
        tag = self._directory.tags.get(image_files.ORIENTATION_TAG)
        return int(tag.value) if tag and tag.value in range(2, 9) else 1

    def decode(self) -> Tuple[spec.Size, Iterator[Block]]:
        return self.size, _decode_page(self._file, self._page)

    def as_file(self) -> bytes:
        """Returns an uncompressed TIFF of this page alone, which is read as the page is."""
        directory = self._directory
        if (
            directory.compression in _FAX_COMPRESSIONS
            or (directory.photometric == _YCBCR and directory.compression != _JPEG)
            or (directory.photometric == _PALETTE and self.has_alpha)
        ):
            return self._as_file_by_pillow()
        values = np.zeros((*self.size, self.band_count), directory.dtype)
        for piece, top, left, band in _decode_page(self._file, self._page):
            rows, columns, bands = piece.shape
            values[top : top + rows, left : left + columns, band : band + bands] = piece
        options: Any = {"photometric": directory.photometric}
        if directory.bitspersample in (2, 4) and directory.photometric != _PALETTE:
            values *= 255 // (2**directory.bitspersample - 1)
        if len(self._page.planes) > 1:
            options["photometric"] = _BLACK_IS_ZERO
            options["extrasamples"] = [0] * (self.band_count - 1)
        elif directory.photometric == _PALETTE:
            missing_colors = (1 << 8 * values.itemsize) - directory.colormap.shape[1]
            options["colormap"] = np.pad(directory.colormap, [(0, 0), (0, missing_colors)])
        elif directory.photometric == _YCBCR and directory.compression == _JPEG:
            options["photometric"] = _RGB  # The JPEG decoder has converted it.
        elif directory.extrasamples:
            options["extrasamples"] = directory.extrasamples
        if self.band_count > 1:
            options["planarconfig"] = "contig"
        tags: Any = [(image_files.ORIENTATION_TAG, "H", 1, self.orientation(True), False)]
        if self.nodata is not None:
            tags.append((_NODATA_TAG, "s", 0, repr(self.nodata), False))
        copy = io.BytesIO()
        values = values if self.band_count > 1 else values[..., 0]
        tifffile.imwrite(copy, values, metadata=None, software=False, extratags=tags, **options)
        return copy.getvalue()

    def _as_file_by_pillow(self) -> bytes:
        """For what tifffile cannot decode. Pillow is shown the page as the file's first."""
        self._file.filehandle.seek(0)
        content, copy = bytearray(self._file.filehandle.read()), io.BytesIO()
        link_offset = 8 if self._file.is_bigtiff else 4
        struct.pack_into(self._file.tiff.offsetformat, content, link_offset, self._directory.offset)
        with Image.open(io.BytesIO(content), formats=["TIFF"]) as image:
            decoded = image.convert("1" if image.mode == "1" else "RGB")
        decoded.info.clear()
        decoded.save(copy, "TIFF")
        return copy.getvalue()


@contextlib.contextmanager
def opened(path: Path, stream: IO[bytes], page: tiff.Page) -> Iterator[Raster]:
    """Opens one of `tiff.list_pages`, inside `image_files.reading`. `path` is for messages."""
    with tiff.open_file(stream) as file:
        raster = TiffRaster(file, page)
        image_files.check_size(path, raster.size)
        if not raster.is_for_pillow:
            yield raster
            return
        source = io.BytesIO(raster.as_file()) if raster.needs_copy_for_pillow else stream
        with image_files.opened(path, source) as image:
            converted = PillowRaster(image)
            converted.is_as_pillow_reads = raster.is_as_pillow_reads
            yield converted


def _decode_page(file: tifffile.TiffFile, page: tiff.Page) -> Iterator[Block]:
    for number, plane in enumerate(page.planes):
        directory = tiff.directory_of(file, plane)
        for block in _decode_plane(file, directory, plane.skip):
            if page.planes_are_rows:
                yield Block(block.values.transpose(2, 0, 1), number, block.top, block.left)
            else:
                first_band = number * directory.samplesperpixel + block.first_band
                yield block._replace(first_band=first_band)


def _decode_plane(file: tifffile.TiffFile, directory: Any, skip: int) -> Iterator[Block]:
    separate_bands, _, height, width, interleaved_bands = directory.shaped
    if directory.is_final:  # Raw pixels, which often form a single strip.
        dtype = directory.dtype.newbyteorder(file.byteorder)
        row_length = width * interleaved_bands * dtype.itemsize
        start = directory.dataoffsets[0] + skip * directory.nbytes
        for band in range(separate_bands):
            for rows in image_files.strips((height, width * interleaved_bands)):
                file.filehandle.seek(start + (band * height + rows.start) * row_length)
                content = file.filehandle.read((rows.stop - rows.start) * row_length)
                values = np.frombuffer(content, dtype).reshape(-1, width, interleaved_bands)
                yield Block(values, rows.start, 0, band)
        return
    if len(directory.dataoffsets) != np.prod(directory.chunked):
        raise ValueError("it is damaged: strips or tiles are missing")
    for values, (band, _, top, left, _), shape in directory.segments(maxworkers=1):
        if values is None:  # A sparse file leaves out its empty tiles.
            values = np.broadcast_to(np.array(directory.nodata, directory.dtype), shape)
        values = values[0, : height - top, : width - left]  # Tiles at the edges are padded.
        for rows in image_files.strips(values.shape):
            yield Block(values[rows], top + rows.start, left, band)
