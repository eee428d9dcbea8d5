"""The labels that are made of mask files. `mask_rules.resolve` says what their values mean."""

import dataclasses
from pathlib import Path
from typing import Any, List, Mapping, NamedTuple, Optional, Tuple

import numpy as np

from naive_student.base import errors, files
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels.mask_values import census, mask_files
from naive_student.input_fns.media import images

_CHUNK_VALUES = 1 << 20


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
class MaskFile(spec.Label):
    """A label that is one mask of classes. `mask_rules.resolve` fills in all but the path.

    Attributes:
      path: The mask file.
      class_by_value: The class index of each stored value. Any other value is void.
      upright: Whether to apply the file's EXIF orientation.
      in_alpha: Whether the values are those of the file's alpha channel.
    """

    path: Path
    class_by_value: Optional[Mapping[int, int]] = None
    upright: bool = True
    in_alpha: bool = False

    def is_blank(self, background: int) -> bool:
        return set((self.class_by_value or {}).values()) == {background}

    def key(self) -> str:
        channel = ["alpha"] if self.in_alpha else []
        return files.digest_of(
            mask_files.digest(self.path), self.class_by_value, self.upright, *channel
        )

    def load(self, size: spec.Size) -> spec.Annotation:
        assert self.class_by_value is not None, "mask_rules.resolve comes first"
        mapping = self.class_by_value
        dtype = _class_dtype(max(mapping.values(), default=0))
        with mask_files.decoded(self.path, self.in_alpha) as mask:
            return spec.Annotation(
                mask.convert(self.upright, lambda values: map_values(values, mapping, dtype=dtype))
            )


@dataclasses.dataclass(frozen=True)
class MaskFileWithInstances(MaskFile):
    """A mask of classes, with a second mask in which every value but `no_instance` is one."""

    instances: Path = Path()
    no_instance: int = 0
    is_joined: bool = False

    def files(self) -> Tuple[Path, ...]:
        return self.path, self.instances

    def key(self) -> str:
        unusual = [self.no_instance] if self.no_instance else []
        return files.digest_of(super().key(), mask_files.digest(self.instances), *unusual)

    def load(self, size: spec.Size) -> spec.Annotation:
        classes = super().load(size).classes
        instances = _read_instances(self.instances, self.upright, self.no_instance)
        return with_instances(classes, instances, self.path, self.instances)


@dataclasses.dataclass(frozen=True)
class InstanceMaskFile(spec.Label):
    """A mask of two classes: `no_instance` is the first, and any other value one of the second."""

    path: Path
    upright: bool = True
    no_instance: int = 0
    is_joined: bool = False

    @property
    def instances(self) -> Path:
        """The mask of instances, which here is the only one."""
        return self.path

    def is_blank(self, background: int) -> bool:
        return census.take(self.path).values == [self.no_instance]

    def key(self) -> str:
        unusual = [self.no_instance] if self.no_instance else []
        return files.digest_of(mask_files.digest(self.path), self.upright, "instances", *unusual)

    def load(self, size: spec.Size) -> spec.Annotation:
        values = _read_instances(self.path, self.upright, self.no_instance)
        return spec.Annotation((values > 0).view(np.int8), renumber_instances(values))


@dataclasses.dataclass(frozen=True)
class MaskFilePerClass(spec.Label):
    """A label that is one black and white mask for each class that the image shows.

    Attributes:
      path: The first of the files.
      masks: Each class's index and its file. A class may have several.
      uncovered: The class index of pixels that no mask marks.
      upright: Whether to apply the files' EXIF orientation.
      layers: `masks` in the order of painting, each read as 1 where it marks its class.
        `mask_rules.resolve` fills them in.
    """

    path: Path
    masks: Tuple[Tuple[int, Path], ...]
    uncovered: int
    upright: bool = True
    layers: Tuple[Tuple[int, MaskFile], ...] = ()

    def files(self) -> Tuple[Path, ...]:
        return tuple(path for _, path in self.masks)

    def is_blank(self, background: int) -> bool:
        return all(layer.is_blank(0) for _, layer in self.layers)

    def key(self) -> str:
        keys = [(index, layer.key()) for index, layer in self.layers]
        return files.digest_of(keys, self.uncovered)

    def load(self, size: spec.Size) -> spec.Annotation:
        assert len(self.layers) == len(self.masks), "mask_rules.resolve comes first"
        dtype = _class_dtype(max([self.uncovered, *(index for index, _ in self.layers)]))
        classes = None
        for index, layer in self.layers:
            marks = layer.load(size).classes
            if classes is None:
                classes = np.full(marks.shape, self.uncovered, dtype)
            if marks.shape != classes.shape:
                raise errors.InputError(
                    f"{layer.path} is {images.format_size(marks.shape)} pixels, but "
                    f"{self.layers[0][1].path} is {images.format_size(classes.shape)}. Export "
                    f"each mask at its image's size, {images.format_size(size)}."
                )
            np.copyto(classes, index, where=marks == 1)
        return spec.Annotation(np.full(size, self.uncovered, dtype) if classes is None else classes)


@dataclasses.dataclass(frozen=True)
class WholeImage(spec.Label):
    """The same class in every pixel: an image's class, or the background of an empty image."""

    path: Path
    class_index: int
    is_empty: bool = False

    def has_annotations(self) -> bool:
        return not self.is_empty

    def key(self) -> str:
        return files.digest_of("empty" if self.is_empty else "whole image", self.class_index)

    def load(self, size: spec.Size) -> spec.Annotation:
        return spec.Annotation(np.full(size, self.class_index, np.int16))


def _class_dtype(highest_index: int) -> Any:
    return np.min_scalar_type(-max(highest_index, 0) - 1)


def _read_instances(path: Path, upright: bool, no_instance: int) -> np.ndarray:
    """Reads an instance mask, with 0 for the value `no_instance`."""
    values = read(path, upright).values
    if no_instance:  # A palette index.
        indices = {index: index + 1 for index in range(256) if index != no_instance}
        return map_values(values, indices, default=0, dtype=np.uint16)
    return values


def with_instances(
    classes: np.ndarray, instances: np.ndarray, classes_path: Path, instances_path: Path
) -> spec.Annotation:
    """Joins the contents of a class mask and an instance mask. Void pixels get no instance.

    Args:
      classes: Signed integers [H, W], with NO_CLASS for void.
      instances: Integers [H, W], in which every value but 0 is an instance. It is changed.
      classes_path: For messages.
      instances_path: For messages.

    Raises:
      InputError: If the two differ in size.
    """
    if instances.shape != classes.shape:
        raise errors.InputError(f"{instances_path} and {classes_path} differ in size. Replace one.")
    np.copyto(instances, 0, where=classes == spec.NO_CLASS)
    return spec.Annotation(classes, renumber_instances(instances))


def renumber_instances(values: np.ndarray) -> np.ndarray:
    """Replaces the values other than 0 with 1…n, in their order, as uint16 if they fit."""
    flat, distinct = values.ravel(), set()
    for start in range(0, len(flat), _CHUNK_VALUES):
        distinct.update(np.unique(records.runs(flat[start : start + _CHUNK_VALUES])[0]).tolist())
    numbers = {value: number for number, value in enumerate(sorted(distinct - {0}), 1)}
    return map_values(values, numbers, 0, np.uint16 if len(numbers) < 1 << 16 else np.int32)


def map_values(
    values: np.ndarray,
    mapping: Mapping[int, int],
    default: int = spec.NO_CLASS,
    dtype: Any = np.int32,
) -> np.ndarray:
    """Looks up every element of an array.

    Args:
      values: Integers of any shape.
      mapping: The replacement of each value.
      default: The replacement of values that `mapping` lacks.
      dtype: Of the result, which has the shape of `values`.
    """
    if not mapping:
        return np.full(values.shape, default, dtype)
    keys = np.array(sorted(mapping))
    replacements = np.array([mapping[key] for key in keys.tolist()], dtype)
    flat, mapped = values.ravel(), np.empty(values.size, dtype)
    for start in range(0, len(flat), _CHUNK_VALUES):
        (run_values,), lengths = records.runs(flat[start : start + _CHUNK_VALUES])
        indices = np.searchsorted(keys, run_values).clip(max=len(keys) - 1)
        run_results = np.where(keys[indices] == run_values, replacements[indices], default)
        mapped[start : start + _CHUNK_VALUES] = run_results.astype(dtype).repeat(lengths)
    return mapped.reshape(values.shape)


def read(path: Path, upright: bool = True) -> StoredMask:
    """Reads the stored values of a mask in which each one counts, such as instance numbers.

    Args:
      path: The file. Its alpha channel is dropped.
      upright: Whether to apply its EXIF orientation.

    Raises:
      InputError: If the values cannot be read exactly, or lie in the alpha channel alone.
    """
    with mask_files.decoded(path) as mask:
        if mask.is_lossy or mask.has_fractions:
            cause = "JPEG or other lossy compression" if mask.is_lossy else "fractions"
            raise errors.InputError(
                f"{path} has {cause}, so its values are not exact. Export the mask as PNG."
            )
        values = mask.convert(upright, lambda strip: strip)
    if mask.has_alpha and values.min() == values.max() and census.take(path).has_varying_alpha:
        raise errors.InputError(
            f"{path} is drawn in its alpha channel alone. Save the mask as grey ids or colours."
        )
    return StoredMask(mask.kind, values, mask.palette)


def read_void_mask(path: Path) -> np.ndarray:
    """Returns bool [H, W], true where the image is bright. A mask of 0 and 1 counts too."""
    levels = images.read(path).max(axis=-1)
    return levels > levels.max() // 2


def void_pixels(data: records.Data) -> np.ndarray:
    """Returns the data's void mask as bool [H, W] at its own size, or else one false pixel."""
    return read_void_mask(Path(data.void_mask.image)) if data.void_mask else np.zeros((1, 1), bool)
