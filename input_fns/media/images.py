"""Reads, resizes and writes images. Every command goes through here, so all see the same pixels."""

import contextlib
import warnings
from pathlib import Path
from typing import IO, Any, Iterator, Optional, Sequence, Union

import numpy as np
from PIL import Image, PngImagePlugin

from naive_student import errors, files
from naive_student.input_fns import spec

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
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# `opened` has its own limit, with a better message.
Image.MAX_IMAGE_PIXELS = None
warnings.filterwarnings("ignore", module=r"PIL\.")


@contextlib.contextmanager
def opened(path: Path, content: Optional[IO[bytes]] = None) -> Iterator[Image.Image]:
    """Opens an image file, or `content` from it. Any failure to decode names the file."""
    try:
        if content is None and path.stat().st_size == 0:
            raise ValueError("the file is empty")
        with Image.open(content or path, formats=FORMATS) as image:
            check_size(path, (image.height, image.width))
            yield image
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = (
            "not a known image format" if isinstance(error, Image.UnidentifiedImageError) else error
        )
        raise errors.InputError(
            f"{path} cannot be read as an image ({cause}). Replace or remove it."
        ) from error


def check_size(path: Path, size: spec.Size) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise errors.InputError(
            f"{path} is {describe(size)} pixels, over the limit of {MAX_PIXELS // 10**6} "
            "megapixels. Shrink it, or cut it into pieces."
        )


def describe(size: Sequence[int]) -> str:
    """Writes (height, width) the way that people do, width first."""
    return f"{size[1]}x{size[0]}"


def is_turned(image: Image.Image) -> bool:
    return image.getexif().get(_ORIENTATION_TAG) in _TURNS


def turn_upright(image: Image.Image) -> Image.Image:
    turn = _TURNS.get(image.getexif().get(_ORIENTATION_TAG))
    return image if turn is None else image.transpose(turn)


def to_rgb(image: Image.Image) -> np.ndarray:
    """Returns uint8 [H, W, 3]. Alpha is dropped, and 16 bits keep their high byte."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return np.asarray(image.convert("RGB"))


def read(path: Path, upright: bool = True) -> np.ndarray:
    """Returns an image file as uint8 [H, W, 3], turned by its EXIF tag if `upright`."""
    with opened(path) as image:
        return to_rgb(turn_upright(image) if upright else image)


def working_shape(size: Sequence[int], working_size: Optional[int]) -> spec.Size:
    """Returns the size at which the network sees an image. Images are never enlarged."""
    shorter = min(size[:2])
    if working_size is None or shorter <= working_size:
        return size[0], size[1]
    return with_shorter_side(size, working_size)


def with_shorter_side(size: Sequence[int], side: int) -> spec.Size:
    shorter = min(size[:2])
    return (size[0] * side + shorter // 2) // shorter, (size[1] * side + shorter // 2) // shorter


def resize(image: np.ndarray, size: spec.Size) -> np.ndarray:
    """Resizes uint8 pixels bilinearly, averaging when it shrinks."""
    if image.shape[:2] == tuple(size):
        return image
    return np.asarray(Image.fromarray(image).resize(size[::-1], Image.Resampling.BILINEAR))


def resize_labels(labels: np.ndarray, size: spec.Size) -> np.ndarray:
    """Resizes [H, W] ids by the nearest pixel centre."""
    if labels.shape[:2] == tuple(size):
        return labels
    return labels[_nearest(labels.shape[0], size[0])][:, _nearest(labels.shape[1], size[1])]


def _nearest(old: int, new: int) -> np.ndarray:
    # Ties go towards the middle, not always to one side, so that this commutes with a flip.
    places = np.arange(new)
    rising = (2 * places + 1) * old // (2 * new)
    return np.where(places < new / 2, rising, old - 1 - rising[::-1])


def palette(classes: Sequence[spec.Class]) -> np.ndarray:
    """Returns uint8 [256, 3]: each class's colour, and black for void."""
    colors = np.zeros((256, 3), np.uint8)
    colors[: len(classes)] = [entry.color for entry in classes]
    return colors


def with_palette(labels: np.ndarray, classes: Sequence[spec.Class]) -> Image.Image:
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette(palette(classes).tobytes())
    return image


def write_labels(
    path: Path, labels: np.ndarray, classes: Sequence[spec.Class], **notes: str
) -> None:
    """Writes class ids as a palette PNG, which viewers show in the classes' colours."""
    text = PngImagePlugin.PngInfo()
    for name, note in notes.items():
        text.add_text(name, note)
    write(path, with_palette(labels, classes), "PNG", compress_level=3, pnginfo=text)


def read_labels(path: Path) -> np.ndarray:
    """Reads back what `write_labels` wrote, as uint8 [H, W]."""
    with opened(path) as image:
        return np.asarray(image)


def write(path: Path, image: Union[np.ndarray, Image.Image], kind: str, **options: Any) -> None:
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    with files.replacing(path, durable=False) as temporary:
        image.save(temporary, kind, **options)
