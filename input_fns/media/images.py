"""Reads, resizes and writes images and label maps.

Every command decodes images here, so all of them see the same pixels. A size is (height, width).
"""

import contextlib
from pathlib import Path
from typing import IO, Any, Callable, Iterator, Optional, Sequence, Union

import numpy as np
from PIL import Image, PngImagePlugin

from naive_student.base import files
from naive_student.input_fns import spec
from naive_student.input_fns.decoding import DEFAULT, Decoding
from naive_student.input_fns.media import image_files, rasters, rendering, tiff

# Callers that decode a file themselves, as the readers of masks do, find these here too.
MAX_PIXELS = image_files.MAX_PIXELS
SUFFIXES = image_files.SUFFIXES
opened = image_files.opened
check_size = image_files.check_size
format_size = image_files.format_size

_LARGEST_RESIZED_WHOLE = 1 << 24  # Pixels. Pillow's copy of an image takes four bytes for each.


def page_count(path: Path, content: Optional[IO[bytes]] = None) -> int:
    """Returns the number of images in a file, which is above 1 only for a TIFF stack.

    Args:
      path: The file. With `content`, it only names the image in messages.
      content: The encoded image, if it is not to be read from `path`.

    Raises:
      InputError: If the file cannot be opened, or is a TIFF that is cut short.
    """
    with image_files.reading(path, content) as stream:
        return len(tiff.list_pages(stream)) if tiff.is_tiff(stream) else 1


@contextlib.contextmanager
def opened_raster(
    path: Path, page: int = 0, content: Optional[IO[bytes]] = None
) -> Iterator[rasters.Raster]:
    """Opens an image of any format and depth, from any thread. The arguments are as for `read`.

    Yields:
      The image, of which only the header has been read. Decode it inside the block.

    Raises:
      InputError: If it has over MAX_PIXELS, or cannot be decoded, whether here or in the block.
    """
    with image_files.reading(path, content) as stream, contextlib.ExitStack() as stack:
        pages = tiff.list_pages(stream) if tiff.is_tiff(stream) else []
        count = max(len(pages), 1)
        if not 0 <= page < count:
            raise ValueError(f"it has no page {page}")
        if pages:
            raster = stack.enter_context(tiff.opened(path, stream, pages[page]))
        else:
            raster = rasters.from_pillow(stack.enter_context(opened(path, stream)), stream)
        raster.path, raster.page_count = path, count
        yield raster


def read(
    path: Path,
    decoding: Decoding = DEFAULT,
    page: int = 0,
    content: Optional[IO[bytes]] = None,
    warn: Optional[Callable[[str], None]] = None,
) -> np.ndarray:
    """Reads an image file.

    Args:
      path: The file. With `content`, it only names the image in messages.
      decoding: How its values become RGB.
      page: Of a stack, from 0.
      content: The encoded image, if it is not to be read from `path`.
      warn: Is given a sentence if the image does not suit a model's `decoding`.

    Returns:
      uint8 RGB [H, W, 3].

    Raises:
      InputError: If it cannot be decoded, lacks one of the bands, or has over MAX_PIXELS.
    """
    with opened_raster(path, page, content) as raster:
        rendered = rendering.render(raster, decoding)
    if warn:
        for mismatch in rendering.mismatches(raster, rendered, decoding):
            warn(f"{path} {mismatch}")
    return rendered.pixels


def working_shape(size: Sequence[int], working_size: Optional[int]) -> spec.Size:
    """Returns the size at which the network sees an image. Images are never enlarged.

    Args:
      size: The image's size, or its array's shape.
      working_size: The longest that the shorter side may be, in pixels. None for no limit.
    """
    if working_size is None or min(size[:2]) <= working_size:
        return size[0], size[1]
    return with_shorter_side(size, working_size)


def with_shorter_side(size: Sequence[int], side: int) -> spec.Size:
    """Scales a size so that its shorter side is `side` pixels, rounding the other."""
    shorter = min(size[:2])
    return (size[0] * side + shorter // 2) // shorter, (size[1] * side + shorter // 2) // shorter


def resize(image: np.ndarray, size: spec.Size) -> np.ndarray:
    """Resizes uint8 [H, W, 3] bilinearly, with antialiasing when it shrinks."""
    if image.shape[:2] == tuple(size):
        return image
    height, width = image.shape[:2]
    if height * width > _LARGEST_RESIZED_WHOLE and size[1] < width:
        # Pillow also resizes along the rows first, so doing that in strips changes no pixel.
        narrowed = np.empty((height, size[1], *image.shape[2:]), np.uint8)
        for rows in image_files.strips((height, width)):
            narrowed[rows] = _resize_whole(image[rows], (rows.stop - rows.start, size[1]))
        image = narrowed
    return _resize_whole(image, size)


def _resize_whole(image: np.ndarray, size: spec.Size) -> np.ndarray:
    return np.asarray(Image.fromarray(image).resize(size[::-1], Image.Resampling.BILINEAR))


def resize_labels(labels: np.ndarray, size: spec.Size) -> np.ndarray:
    """Resizes [H, W] or [H, W, channels] of any dtype by the nearest pixel centre."""
    if labels.shape[:2] == tuple(size):
        return labels
    rows = labels[_nearest_indices(labels.shape[0], size[0])]
    return rows[:, _nearest_indices(labels.shape[1], size[1])]


def _nearest_indices(old_length: int, new_length: int) -> np.ndarray:
    # Ties go towards the middle, not always to one side, so that this commutes with a flip.
    new_indices = np.arange(new_length)
    ties_up = (2 * new_indices + 1) * old_length // (2 * new_length)
    return np.where(new_indices < new_length / 2, ties_up, old_length - 1 - ties_up[::-1])


def palette(classes: Sequence[spec.Class]) -> np.ndarray:
    """Returns uint8 [256, 3]: each class's colour, and black for void."""
    colors = np.zeros((256, 3), np.uint8)
    colors[: len(classes)] = [class_.color for class_ in classes]
    return colors


def with_palette(labels: np.ndarray, classes: Sequence[spec.Class]) -> Image.Image:
    """Wraps class ids [H, W] as a palette image in the classes' colours."""
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette(palette(classes).tobytes())
    return image


def write_labels(
    path: Path, labels: np.ndarray, classes: Sequence[spec.Class], **text_chunks: str
) -> None:
    """Writes class ids as a palette PNG, which viewers show in the classes' colours.

    Args:
      path: The file to write.
      labels: Class ids [H, W], from 0 to 255.
      classes: Give the palette.
      **text_chunks: Metadata to store in the PNG.
    """
    png_info = PngImagePlugin.PngInfo()
    for name, text in text_chunks.items():
        png_info.add_text(name, text)
    write(path, with_palette(labels, classes), "PNG", compress_level=3, pnginfo=png_info)


def read_labels(path: Path) -> np.ndarray:
    """Reads the stored ids of a palette or grey PNG that we wrote, as [H, W]."""
    with opened(path) as image:
        return np.asarray(image)


def write(
    path: Path, image: Union[np.ndarray, Image.Image], file_format: str, **options: Any
) -> None:
    """Writes an image file atomically, but does not force it to disk.

    Args:
      path: The file to write. Its suffix is not looked at.
      image: uint8 [H, W, 3], uint8 or uint16 [H, W], or a Pillow image.
      file_format: Pillow's name for it, such as 'PNG'.
      **options: For `Image.save`.
    """
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    with files.replacing(path, durable=False) as temporary:
        image.save(temporary, file_format, **options)
