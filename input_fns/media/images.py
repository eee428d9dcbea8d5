"""Reads, resizes and writes images and label maps.

Every command decodes images here, so all of them see the same pixels. A size is (height, width).
"""

import contextlib
import threading
import warnings
from pathlib import Path
from typing import IO, Any, Iterator, Optional, Sequence, Union

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from naive_student import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.decoding import DEFAULT, Decoding

MAX_PIXELS = 250_000_000
SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".gif",
    ".ppm",
    ".pgm",
)
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_ORIENTATION_TAG = 0x0112


class _PillowOverride:
    """Turns off Pillow's pixel limit and warnings while any thread is inside this context.

    Its limit is below ours, and it warns of flawed metadata that we never read. Both settings are
    global, so the first thread to enter saves the user's, and the last to leave restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_count = 0
        self._restore = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._open_count += 1
            if self._open_count == 1:
                self._restore.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module=r"PIL\.")
                self._restore.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
                Image.MAX_IMAGE_PIXELS = None

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._open_count -= 1
            if self._open_count == 0:
                self._restore.close()


_PILLOW_OVERRIDE = _PillowOverride()


@contextlib.contextmanager
def opened(path: Path, content: Optional[IO[bytes]] = None) -> Iterator[Image.Image]:
    """Opens an image under our own pixel limit, from any thread.

    Args:
      path: The file. With `content`, it only names the image in messages.
      content: The encoded image, if it is not to be read from `path`.

    Yields:
      The image, of which only the header has been read. Decode it inside the block.

    Raises:
      InputError: If it has over MAX_PIXELS, or cannot be decoded, whether here or in the block.
    """
    try:
        if content is None and path.stat().st_size == 0:
            raise ValueError("the file is empty")
        # Given a file name, recent Pillows memory-map uncompressed TIFFs and scramble rotated ones.
        with contextlib.ExitStack() as stack, _PILLOW_OVERRIDE:
            stream = content or stack.enter_context(open(path, "rb"))
            image = stack.enter_context(Image.open(stream, formats=FORMATS))
            check_size(path, (image.height, image.width))
            yield image
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        is_unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = "not a known image format" if is_unknown else error
        raise errors.InputError(
            f"{path} cannot be read as an image ({cause}). Replace or remove it."
        ) from error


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


def has_exif_rotation(image: Image.Image) -> bool:
    """Whether an image's EXIF tag rotates or mirrors it. Ask before decoding, which may drop it."""
    return image.getexif().get(_ORIENTATION_TAG) in range(2, 9)


def turn_upright(image: Image.Image, upright: bool = True) -> Image.Image:
    """Applies an image's EXIF orientation exactly once.

    Args:
      image: From `opened`, and not yet decoded.
      upright: False leaves the image as Pillow decodes it.

    Returns:
      The image itself if there is nothing to do, or else a copy without metadata.
    """
    # Pillow applies a TIFF's orientation as it decodes, but older releases leave the tag in place.
    if not upright or image.format == "TIFF" or not has_exif_rotation(image):
        return image
    orientation = image.getexif()[_ORIENTATION_TAG]
    # `exif_transpose` rewrites the other metadata, and fails on the malformed tags of some cameras.
    decoded = image.copy()
    decoded.info.clear()
    decoded.getexif()[_ORIENTATION_TAG] = orientation
    return ImageOps.exif_transpose(decoded)


def to_rgb(image: Image.Image) -> np.ndarray:
    """Decodes an image of any mode. Alpha is dropped, and 16 bits keep their high byte.

    Returns:
      uint8 RGB [H, W, 3].

    Raises:
      ValueError: If the pixels are floating-point. `opened` reports that as bad input.
    """
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return np.asarray(image.convert("RGB"))


def page_count(path: Path) -> int:
    """Returns the number of images in a file, which is above 1 only for a stack."""
    return 1


def read(path: Path, decoding: Decoding = DEFAULT, page: int = 0) -> np.ndarray:
    """Reads an image file.

    Args:
      path: In one of FORMATS.
      decoding: How its values become RGB.
      page: Of a stack, from 0.

    Returns:
      uint8 RGB [H, W, 3].

    Raises:
      InputError: If it cannot be decoded, or has over MAX_PIXELS.
    """
    with opened(path) as image:
        return to_rgb(turn_upright(image, decoding.upright))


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
