"""Finds the images in a TIFF file: the slices of a stack, with their channels, and no previews.

A TIFF file is a chain of directories, each of which describes one *plane* of pixels. A plane may be
a slice of a stack, one channel of such a slice, or only a preview. A *page* is one image as a user
counts them, with all of its channels.
"""

import contextlib
import io
import os
import struct
import threading
from typing import IO, Any, Dict, List, NamedTuple, Sequence, Tuple

import cachetools
import numpy as np
import tifffile

from naive_student.input_fns.media import image_files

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
