"""Reads mask files of any depth and mode, without changing their values."""

import dataclasses
from pathlib import Path
from typing import Dict, List, Mapping, NamedTuple, Optional, Tuple

import numpy as np
from PIL import Image

from naive_student import errors, files
from naive_student.input_fns import records, spec
from naive_student.input_fns.media import cache, images


class Survey(NamedTuple):
    """The values that one mask holds.

    Attributes:
      kind: 'grey', 'palette' or 'rgb'.
      values: The distinct stored values; an RGB one is 0xRRGGBB.
      colors: How each value looks, or None for a grey level past 255.
    """

    kind: str
    values: List[int]
    colors: List[Optional[spec.Color]]


@dataclasses.dataclass(frozen=True)
class MaskFile(spec.Label):
    """A mask, with the class of each stored value once `mask_rules` has worked that out."""

    path: Path
    meaning: Optional[Mapping[int, int]] = None
    upright: bool = True

    def key(self) -> str:
        return files.digest_of(digest(self.path), self.meaning, self.upright)

    def load(self, size: spec.Size) -> spec.Annotation:
        assert self.meaning is not None, "mask_rules.resolve comes first"
        return spec.Annotation(translate(read_values(self.path, self.upright)[1], self.meaning))


@dataclasses.dataclass(frozen=True)
class WithInstances(MaskFile):
    """A class mask, with a second mask in which every value but 0 is an instance."""

    instances: Path = Path()

    def key(self) -> str:
        return files.digest_of(super().key(), digest(self.instances))

    def load(self, size: spec.Size) -> spec.Annotation:
        classes = super().load(size).classes
        values = read_values(self.instances, self.upright)[1]
        if values.shape != classes.shape:
            raise errors.InputError(
                f"{self.instances} and {self.path} differ in size. Replace one."
            )
        return spec.Annotation(classes, numbered(np.where(classes == spec.NO_CLASS, 0, values)))


@dataclasses.dataclass(frozen=True)
class InstancesAlone(spec.Label):
    """A mask of two classes: 0 is the first, and any other value an instance of the second."""

    path: Path
    upright: bool = True

    def key(self) -> str:
        return files.digest_of(digest(self.path), self.upright, "instances")

    def load(self, size: spec.Size) -> spec.Annotation:
        values = read_values(self.path, self.upright)[1]
        return spec.Annotation((values > 0).astype(np.int32), numbered(values))


def numbered(values: np.ndarray) -> np.ndarray:
    """Replaces the values other than 0 with 1…n, as int32."""
    return np.searchsorted(np.union1d(values, [0]), values).astype(np.int32)


def digest(path: Path) -> str:
    """Returns an image file's digest, or an error that names it."""
    with images.opened(path):
        return files.digest_input(path)


def translate(
    values: np.ndarray, meaning: Mapping[int, int], default: int = spec.NO_CLASS
) -> np.ndarray:
    """Replaces each value with its meaning, as int32."""
    if not meaning:
        return np.full(values.shape, default, np.int32)
    if values.dtype == np.uint8:
        return np.array([meaning.get(value, default) for value in range(256)], np.int32)[values]
    known = np.array(sorted(meaning))
    places = np.searchsorted(known, values).clip(max=len(known) - 1)
    meant = np.array([meaning[value] for value in known], np.int32)[places]
    return np.where(known[places] == values, meant, np.int32(default))


def read_values(path: Path, upright: bool = True) -> Tuple[str, np.ndarray, List[int]]:
    """Returns the mask's kind, its stored values [H, W], and its flat palette if it has one."""
    with images.opened(path) as image:
        _refuse_lossy(path, image)
        palette = image.getpalette() if image.mode in ("P", "PA") else []
        pixels = np.asarray(images.turn_upright(image) if upright else image)
        mode = image.mode
    if mode in ("LA", "PA", "RGBA"):
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
        if alpha.min() != alpha.max() and (pixels == pixels[0, 0]).all():
            raise errors.InputError(
                f"{path} is drawn in its alpha channel alone. Save the mask as grey ids or colours."
            )
    if mode in ("RGB", "RGBA"):
        red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
        return "rgb", red << 16 | green << 8 | blue, []
    values = pixels.reshape(pixels.shape[:2])
    if mode == "1":
        values = (values != 0).astype(np.uint8)
    return ("palette" if palette else "grey"), values, palette


def read_void_mask(path: Path) -> np.ndarray:
    """Returns bool [H, W], true where the picture is bright. A mask of 0 and 1 counts too."""
    levels = images.read(path).max(axis=-1)
    return levels > levels.max() // 2


def void_pixels(data: records.Data) -> np.ndarray:
    """Returns the data's void mask, or else one pixel that is not covered."""
    return read_void_mask(Path(data.void_mask.image)) if data.void_mask else np.zeros((1, 1), bool)


def _refuse_lossy(path: Path, image: Image.Image) -> None:
    if image.format in ("JPEG", "MPO"):
        raise errors.InputError(
            f"{path} is a JPEG, whose compression changes mask values. Export the mask as PNG."
        )
    # Pillow keeps only the high byte of these, which would turn every small id into 0.
    tiles = str(getattr(image, "tile", ""))
    if image.mode in ("CMYK", "F", "LAB", "YCbCr") or (image.mode[:3] == "RGB" and ";16" in tiles):
        raise errors.InputError(
            f"{path} is stored as {'16-bit ' * (';16' in tiles)}{image.mode}, which cannot be read "
            "exactly. Save the mask as grey (8 or 16 bits), palette or 8-bit RGB."
        )


def survey(path: Path) -> Survey:
    """Lists a mask's distinct values. The answer is cached by the file's content."""

    def measure() -> Dict:
        kind, values, palette = read_values(path)
        small = values.dtype == np.uint8
        distinct = np.flatnonzero(np.bincount(values.ravel())) if small else np.unique(values)
        if len(distinct) > 65536:
            raise errors.InputError(
                f"{path} has {len(distinct)} colours, so it is a photo and not a mask. Replace it."
            )
        return {"kind": kind, "values": distinct.tolist(), "palette": palette}

    found = cache.remembered("surveys", digest(path), measure)
    colors = [_look(found["kind"], value, found["palette"]) for value in found["values"]]
    return Survey(found["kind"], found["values"], colors)


def _look(kind: str, value: int, palette: List[int]) -> Optional[spec.Color]:
    if kind == "rgb":
        return value >> 16, value >> 8 & 255, value & 255
    if kind == "palette":
        red, green, blue = palette[3 * value : 3 * value + 3] or (0, 0, 0)
        return red, green, blue
    return (value, value, value) if 0 <= value <= 255 else None
