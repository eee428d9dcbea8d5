"""Reads mask files of any depth and mode without changing their values, and labels made of them."""

import dataclasses
from pathlib import Path
from typing import List, Mapping, NamedTuple, Optional, Tuple

import numpy as np
from PIL import Image

from naive_student import errors, files
from naive_student.input_fns import records, spec
from naive_student.input_fns.media import cache, images


class StoredMask(NamedTuple):
    """A mask file's content.

    Attributes:
      kind: 'grey', 'palette' or 'rgb'.
      values: Integers [H, W]: grey levels, palette indices, or colours as 0xRRGGBB.
      palette: A palette mask's colours, as a flat [R, G, B, R, …]. Empty for the other kinds.
    """

    kind: str
    values: np.ndarray
    palette: List[int]


@dataclasses.dataclass(frozen=True)
class DistinctValues:
    """The values that occur in one mask.

    Attributes:
      kind: 'grey', 'palette' or 'rgb'.
      values: The stored values, in rising order. An RGB one is 0xRRGGBB.
      colors: The colour that a viewer shows for each value, or None for a grey level past 255.
    """

    kind: str
    values: List[int]
    colors: List[Optional[spec.Color]]


@dataclasses.dataclass(frozen=True)
class MaskFile(spec.Label):
    """A label that is one mask of classes.

    Attributes:
      path: The mask file.
      class_by_value: The class index of each stored value. `mask_rules.resolve` fills it in.
      upright: Whether to apply the file's EXIF orientation.
    """

    path: Path
    class_by_value: Optional[Mapping[int, int]] = None
    upright: bool = True

    def key(self) -> str:
        return files.digest_of(file_digest(self.path), self.class_by_value, self.upright)

    def load(self, size: spec.Size) -> spec.Annotation:
        assert self.class_by_value is not None, "mask_rules.resolve comes first"
        values = read(self.path, self.upright).values
        return spec.Annotation(map_values(values, self.class_by_value))


@dataclasses.dataclass(frozen=True)
class MaskFileWithInstances(MaskFile):
    """A mask of classes, with a second mask in which every value but 0 is an instance."""

    instances: Path = Path()

    def files(self) -> Tuple[Path, ...]:
        return self.path, self.instances

    def key(self) -> str:
        return files.digest_of(super().key(), file_digest(self.instances))

    def load(self, size: spec.Size) -> spec.Annotation:
        classes = super().load(size).classes
        instances = read(self.instances, self.upright).values
        return with_instances(classes, instances, self.path, self.instances)


@dataclasses.dataclass(frozen=True)
class InstanceMaskFile(spec.Label):
    """A mask of two classes: 0 is the first, and any other value an instance of the second."""

    path: Path
    upright: bool = True

    def key(self) -> str:
        return files.digest_of(file_digest(self.path), self.upright, "instances")

    def load(self, size: spec.Size) -> spec.Annotation:
        values = read(self.path, self.upright).values
        return spec.Annotation((values > 0).astype(np.int32), renumber_instances(values))


@dataclasses.dataclass(frozen=True)
class MaskFilePerClass(spec.Label):
    """A label that is one black and white mask for each class that the image shows.

    Attributes:
      path: The first of the files.
      masks: Each class's index and its file.
      uncovered: The class index of pixels that no mask marks.
      upright: Whether to apply the files' EXIF orientation.
    """

    path: Path
    masks: Tuple[Tuple[int, Path], ...]
    uncovered: int
    upright: bool = True

    def files(self) -> Tuple[Path, ...]:
        return tuple(path for _, path in self.masks)

    def key(self) -> str:
        digests = [(index, file_digest(path)) for index, path in self.masks]
        return files.digest_of(digests, self.uncovered, self.upright)

    def load(self, size: spec.Size) -> spec.Annotation:
        classes = np.full(size, self.uncovered, np.int16)
        for index, path in self.masks:
            classes[read(path, self.upright).values > 0] = index
        return spec.Annotation(classes)


def with_instances(
    classes: np.ndarray, instances: np.ndarray, classes_path: Path, instances_path: Path
) -> spec.Annotation:
    """Joins the contents of a class mask and an instance mask. Void pixels get no instance.

    Args:
      classes: int32 [H, W], with NO_CLASS for void.
      instances: Integers [H, W], in which every value but 0 is an instance.
      classes_path: For messages.
      instances_path: For messages.

    Raises:
      InputError: If the two differ in size.
    """
    if instances.shape != classes.shape:
        raise errors.InputError(f"{instances_path} and {classes_path} differ in size. Replace one.")
    instances = np.where(classes == spec.NO_CLASS, 0, instances)
    return spec.Annotation(classes, renumber_instances(instances))


def renumber_instances(values: np.ndarray) -> np.ndarray:
    """Replaces the values other than 0 with 1…n, in their order, as int32."""
    return np.searchsorted(np.union1d(values, [0]), values).astype(np.int32)


def file_digest(path: Path) -> str:
    """Returns an image file's digest. If its header cannot be read, an InputError names it."""
    with images.opened(path):
        return files.digest_input(path)


def map_values(
    values: np.ndarray, mapping: Mapping[int, int], default: int = spec.NO_CLASS
) -> np.ndarray:
    """Looks up every element of an array.

    Args:
      values: Integers of any shape.
      mapping: The replacement of each value.
      default: The replacement of values that `mapping` lacks.

    Returns:
      int32, in the shape of `values`.
    """
    if not mapping:
        return np.full(values.shape, default, np.int32)
    if values.dtype == np.uint8:
        return np.array([mapping.get(value, default) for value in range(256)], np.int32)[values]
    keys = np.array(sorted(mapping))
    indices = np.searchsorted(keys, values).clip(max=len(keys) - 1)
    replacements = np.array([mapping[key] for key in keys], np.int32)[indices]
    return np.where(keys[indices] == values, replacements, np.int32(default))


def read(path: Path, upright: bool = True) -> StoredMask:
    """Reads a mask file's stored values. An alpha channel is dropped.

    Args:
      path: The file.
      upright: Whether to apply its EXIF orientation.

    Raises:
      InputError: If the values cannot be read exactly, or lie in the alpha channel alone.
    """
    with images.opened(path) as image:
        _refuse_lossy(path, image)
        oriented = images.turn_upright(image, upright)
        pixels, mode = np.asarray(oriented), oriented.mode
        palette = oriented.getpalette() if mode in ("P", "PA") else []
    if mode in ("LA", "PA", "RGBA"):
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
        if alpha.min() != alpha.max() and (pixels == pixels[0, 0]).all():
            raise errors.InputError(
                f"{path} is drawn in its alpha channel alone. Save the mask as grey ids or colours."
            )
    if mode in ("RGB", "RGBA"):
        red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
        return StoredMask("rgb", red << 16 | green << 8 | blue, [])
    values = pixels.reshape(pixels.shape[:2])
    if mode == "1":
        values = (values != 0).astype(np.uint8)
    return StoredMask("palette" if palette else "grey", values, palette)


def _refuse_lossy(path: Path, image: Image.Image) -> None:
    if image.format in ("JPEG", "MPO"):
        raise errors.InputError(
            f"{path} is a JPEG, whose compression changes mask values. Export the mask as PNG."
        )
    # Pillow keeps only the high byte of 16-bit RGB, which would turn every small id into 0.
    is_16_bit = ";16" in str(getattr(image, "tile", ""))
    if image.mode in ("CMYK", "F", "LAB", "YCbCr") or (image.mode[:3] == "RGB" and is_16_bit):
        raise errors.InputError(
            f"{path} is stored as {'16-bit ' if is_16_bit else ''}{image.mode}, which cannot be "
            "read exactly. Save the mask as grey (8 or 16 bits), palette or 8-bit RGB."
        )


def read_void_mask(path: Path) -> np.ndarray:
    """Returns bool [H, W], true where the image is bright. A mask of 0 and 1 counts too."""
    levels = images.read(path).max(axis=-1)
    return levels > levels.max() // 2


def void_pixels(data: records.Data) -> np.ndarray:
    """Returns the data's void mask as bool [H, W] at its own size, or else one false pixel."""
    return read_void_mask(Path(data.void_mask.image)) if data.void_mask else np.zeros((1, 1), bool)


def distinct_values(path: Path) -> DistinctValues:
    """Lists the values in a mask file. The answer is cached by the file's content.

    Raises:
      InputError: If the file cannot be read as a mask, or has as many colours as a photo.
    """

    def decode() -> DistinctValues:
        mask = read(path)
        if mask.values.dtype == np.uint8:  # Counting is faster than sorting.
            values = np.flatnonzero(np.bincount(mask.values.ravel())).tolist()
        else:
            values = np.unique(mask.values).tolist()
        if len(values) > 65536:
            raise errors.InputError(
                f"{path} has {len(values)} colours, so it is a photo and not a mask. Replace it."
            )
        return DistinctValues(mask.kind, values, [_color_of(mask, value) for value in values])

    return cache.load_or_make("mask_values", file_digest(path), DistinctValues, decode)


def _color_of(mask: StoredMask, value: int) -> Optional[spec.Color]:
    if mask.kind == "rgb":
        return value >> 16, value >> 8 & 255, value & 255
    if mask.kind == "palette":
        red, green, blue = mask.palette[3 * value : 3 * value + 3] or (0, 0, 0)
        return red, green, blue
    return (value, value, value) if 0 <= value <= 255 else None
