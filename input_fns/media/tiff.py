"""Finds the images in a TIFF file, and decodes one piece by piece, so that it is never held whole.

A TIFF file is a chain of directories, each of which describes one *plane* of pixels. A plane may be
a slice of a stack, one channel of such a slice, or only a preview. A *page* is one image as a user
counts them, with all of its channels. Pillow takes over where colours need converting, as from a
palette or CMYK.
"""

import contextlib
import io
import os
import struct
import threading
from pathlib import Path
from typing import IO, Any, Dict, Iterator, List, NamedTuple, Sequence, Tuple

import cachetools
import numpy as np
import tifffile
from PIL import Image

from naive_student.input_fns import spec
from naive_student.input_fns.media import image_files
from naive_student.input_fns.media.rasters import Block, PillowRaster, Raster

MAX_BANDS = 1024

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6  # Photometric.
_LAB = 8
_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA = 1, 2  # ExtraSamples.
_UNCOMPRESSED, _OLD_JPEG, _JPEG = 1, 6, 7  # Compression.
_PILLOW_COMPRESSIONS = (1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946)  # Those that every build has.
_FAX_COMPRESSIONS = (2, 3, 4)
_NODATA_TAG = 42113  # GDAL's.

MAX_PLANES = 100_000
_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PREVIEW_OR_MASK = 0b101  # Bits of NewSubfileType.
_MAX_IMAGEJ_CHANNELS = 7  # The most that ImageJ shows as one image.
_MAX_BANDS_AS_COLUMNS = 16
# `predict` asks for a stack's pages one by one, and must not walk the whole chain for each.
_RECENT_FILES: cachetools.LRUCache = cachetools.LRUCache(16)
_RECENT_FILES_LOCK = threading.Lock()


class Plane(NamedTuple):
    """Where a plane is.

    Attributes:
      directory: The offset of its directory in the file.
      skip: How many planes lie before it. Large ImageJ files have one directory for all of them.
    """

    directory: int
    skip: int = 0


class Page(NamedTuple):
    """One image in a file.

    Attributes:
      planes: One, or one for each channel.
      planes_are_rows: Whether each plane is a row of the image instead, with the bands as its
        columns. That is how tifffile stores an array [H, W, bands] unless it is told better.
    """

    planes: Tuple[Plane, ...]
    planes_are_rows: bool = False


def is_tiff(stream: IO[bytes]) -> bool:
    """Whether a file starts as a TIFF or BigTIFF does."""
    stream.seek(0)
    return stream.read(4) in _SIGNATURES


def open_file(stream: IO[bytes]) -> tifffile.TiffFile:
    """Opens a TIFF, but none of the other files that its OME metadata may name."""
    stream.seek(0)
    try:
        return tifffile.TiffFile(stream, _multifile=False)
    except (tifffile.TiffFileError, struct.error) as error:
        raise ValueError("its header is damaged or cut short") from error


def directory_of(file: tifffile.TiffFile, plane: Plane) -> Any:
    """Reads a plane's directory, which tifffile calls a TiffPage."""
    if plane.directory == file.pages[0].offset:
        return file.pages[0]
    file.filehandle.seek(plane.directory)
    return tifffile.TiffPage(file, index=1)


def list_pages(stream: IO[bytes]) -> Sequence[Page]:
    """Lists a TIFF's images, without thumbnails, pyramid levels and transparency masks.

    Raises:
      ValueError: If the file is damaged or cut short, or has over MAX_PLANES.
    """
    if isinstance(stream, io.BytesIO):
        return _find_pages(stream)
    status = os.fstat(stream.fileno())
    key = (stream.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    with _RECENT_FILES_LOCK:
        pages = _RECENT_FILES.get(key)
    if pages is None:
        pages = _find_pages(stream)
        if len(pages) > 1:
            with _RECENT_FILES_LOCK:
                _RECENT_FILES[key] = pages
    return pages


def _find_pages(stream: IO[bytes]) -> List[Page]:
    with open_file(stream) as file:
        planes = _full_size_planes(file, _walk_directories(file))
        first = directory_of(file, planes[0])
        if file.is_imagej:
            return _imagej_pages(file, planes)
        if len(planes) == 1 and not file.is_shaped:
            return [Page((planes[0],))]
        all_series: Sequence[Any] = ()
        with contextlib.suppress(Exception):  # Without usable metadata, each plane is a page.
            all_series = file.series
        if file.is_shaped and len(all_series) == 1:
            shape, axes = all_series[0].shape, all_series[0].axes
            if len(planes) == 1:
                planes = _with_unlisted_planes(file, planes[0], int(np.prod(shape)) // first.size)
            has_few_columns = shape[-1] <= _MAX_BANDS_AS_COLUMNS and shape[-1] < min(shape[:2])
            if axes == "QYX" and has_few_columns and len(planes) == shape[0]:
                return [Page(tuple(planes), planes_are_rows=True)]
        return _grouped_by_channel(planes, all_series)


def _walk_directories(file: tifffile.TiffFile) -> List[int]:
    """Returns the directories' offsets. tifffile would take a cut chain for a shorter stack."""
    handle, layout = file.filehandle, file.tiff

    def number_at(offset: int, number_format: str) -> int:
        length = struct.calcsize(number_format)
        if offset + length > handle.size:
            raise ValueError(image_files.CUT_SHORT)
        handle.seek(offset)
        return struct.unpack(number_format, handle.read(length))[0]

    offsets: Dict[int, None] = {}
    offset = number_at(8 if file.is_bigtiff else 4, layout.offsetformat)
    while offset and offset not in offsets:
        if len(offsets) == MAX_PLANES:
            raise ValueError(f"it has more planes than the limit of {MAX_PLANES:,}")
        offsets[offset] = None
        tags_length = number_at(offset, layout.tagnoformat) * layout.tagsize
        offset = number_at(offset + layout.tagnosize + tags_length, layout.offsetformat)
    if not offsets:
        raise ValueError("it holds no image")
    return list(offsets)


def _full_size_planes(file: tifffile.TiffFile, offsets: Sequence[int]) -> List[Plane]:
    sizes, previews = {}, set()
    for plane in map(Plane, offsets):
        directory = directory_of(file, plane)
        sizes[plane] = directory.imagelength, directory.imagewidth
        if directory.subfiletype & _PREVIEW_OR_MASK:
            previews.add(plane)
        else:
            _check_is_whole(directory, file.filehandle.size)
    candidates = [plane for plane in sizes if plane not in previews] or list(sizes)[:1]
    height, width = max((sizes[plane] for plane in candidates), key=lambda size: size[0] * size[1])
    # Many writers do not flag their thumbnails and pyramid levels, which are at most half the size.
    return [
        plane
        for plane in candidates
        if sizes[plane] == (height, width)
        or sizes[plane][0] > (height + 1) // 2
        or sizes[plane][1] > (width + 1) // 2
    ]


def _check_is_whole(directory: Any, file_length: int) -> None:
    ends = [sum(segment) for segment in zip(directory.dataoffsets, directory.databytecounts)]
    if directory.is_final:  # Some writers overstate the last strip of raw pixels.
        ends = [directory.dataoffsets[0] + directory.nbytes]
    if max(ends, default=0) > file_length:
        raise ValueError(image_files.CUT_SHORT)


def _with_unlisted_planes(file: tifffile.TiffFile, first: Plane, count: int) -> List[Plane]:
    """Returns `count` planes whose raw pixels lie one after another, under a single directory."""
    directory = directory_of(file, first)
    if count <= 1 or not directory.is_final:
        return [first]
    if directory.dataoffsets[0] + count * directory.nbytes > file.filehandle.size:
        raise ValueError(f"{image_files.CUT_SHORT}: its header declares {count} planes")
    if count > MAX_PLANES:
        raise ValueError(f"it has more planes than the limit of {MAX_PLANES:,}")
    return [first._replace(skip=skip) for skip in range(count)]


def _imagej_pages(file: tifffile.TiffFile, planes: List[Plane]) -> List[Page]:
    metadata, first = file.imagej_metadata or {}, directory_of(file, planes[0])
    count = metadata.get("images", 1)
    # A slice that another program took from a stack keeps the stack's description, but is short.
    if len(planes) == 1 and file.filehandle.size >= 2 * first.nbytes + first.dataoffsets[0]:
        planes = _with_unlisted_planes(file, planes[0], count)
    channels = metadata.get("channels", 1) if len(planes) == count else 1
    # Scripts that do not name their axes save a stack's slices as "channels".
    is_plain_stack = channels == count > _MAX_IMAGEJ_CHANNELS
    if len(planes) % channels or (is_plain_stack and metadata.get("mode") != "composite"):
        channels = 1
    return [Page(tuple(planes[at : at + channels])) for at in range(0, len(planes), channels)]


def _grouped_by_channel(planes: Sequence[Plane], all_series: Sequence[Any]) -> List[Page]:
    """Joins the planes that metadata such as OME's declares to be the channels of one image."""
    pages = {plane: Page((plane,)) for plane in planes}
    for series in all_series:
        outer_axes = series.axes[: len(series.axes) - len(series.keyframe.axes)]
        if "C" not in outer_axes:
            continue
        offsets = [-1 if member is None else member.offset for member in series.pages]
        outer_shape = series.shape[: len(outer_axes)]
        if len(set(offsets)) == np.prod(outer_shape) and all(Plane(at) in pages for at in offsets):
            grid = np.moveaxis(np.reshape(offsets, outer_shape), outer_axes.index("C"), -1)
            for row in grid.reshape(-1, grid.shape[-1]).tolist():
                channels = tuple(pages.pop(Plane(offset)).planes[0] for offset in row)
                pages[channels[0]] = Page(channels)
    return [pages[plane] for plane in planes if plane in pages]


class TiffRaster(Raster):
    """One page of a TIFF file, decoded by tifffile."""

    def __init__(self, file: tifffile.TiffFile, page: Page) -> None:
        self._file, self._page = file, page
        self._directory = directory = directory_of(file, page.planes[0])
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
        self._is_first = page.planes == (Plane(file.pages[0].offset),)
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
def opened(path: Path, stream: IO[bytes], page: Page) -> Iterator[Raster]:
    """Opens one of `list_pages`, inside `image_files.reading`. `path` is for messages."""
    with open_file(stream) as file:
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


def _decode_page(file: tifffile.TiffFile, page: Page) -> Iterator[Block]:
    for number, plane in enumerate(page.planes):
        directory = directory_of(file, plane)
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
