"""Decodes and checks each image and label once, and caches its statistics and training copies."""

import concurrent.futures
import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Callable, Iterator, List, NamedTuple, Optional, Sequence, Tuple, TypeVar, Union

import numpy as np

from naive_student import errors, files
from naive_student.input_fns import records, spec
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.formats import masks, segments
from naive_student.input_fns.media import cache, images, tiles
from naive_student.input_fns.preparation import near_duplicates

# Called with a description of the work, how many items are done, and how many there are.
Progress = Callable[[str, int, int], None]

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_ITEMS_PER_REPORT = 64


class Inspected(NamedTuple):
    """A checked image.

    Attributes:
      record: Its files, size and statistics.
      thumbnail: From `near_duplicates.thumbnail`.
      has_exif_rotation: Whether its EXIF tag rotates or mirrors it.
    """

    record: records.Record
    thumbnail: bytes
    has_exif_rotation: bool = False


@dataclasses.dataclass(frozen=True)
class _CachedImage:
    size: spec.Size
    thumbnail_hex: str
    has_exif_rotation: bool


@dataclasses.dataclass(frozen=True)
class _CachedLabel:
    """The digest of a label's maps, and its statistics, named as in `records.Record`."""

    digest: str
    pixels: List[int]
    instance_counts: List[int]  # Empty without instances, like the next.
    instance_shares: List[float]


def no_progress(description: str, done: int, total: int) -> None:
    """A Progress that shows nothing."""


def parallel_map(
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    description: str,
    progress: Progress,
) -> Iterator[Union[_Result, errors.InputError]]:
    """Applies a function to each item on a few threads, going on after bad input.

    Args:
      function: May raise an InputError.
      items: Its arguments.
      description: For `progress`.
      progress: Called after every few items.

    Yields:
      Each item's result or InputError, in order.
    """

    def attempt(item: _Item) -> Union[_Result, errors.InputError]:
        try:
            return function(item)
        except errors.InputError as error:
            # A fresh one, as a traceback would keep the decoded pixels alive.
            return errors.InputError(error.text)

    with concurrent.futures.ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        for start in range(0, len(items), _ITEMS_PER_REPORT):
            stop = min(start + _ITEMS_PER_REPORT, len(items))
            yield from pool.map(attempt, items[start:stop])
            progress(description, stop, len(items))


def inspect_image(name: str, path: Path, decoding: Decoding) -> Inspected:
    """Checks that an image decodes.

    Args:
      name: For its record.
      path: The file.
      decoding: How the image is read.

    Returns:
      The image at its own size, without a label.

    Raises:
      InputError: If it cannot be decoded.
    """

    def decode() -> _CachedImage:
        with images.opened(path) as image:
            has_exif_rotation = images.has_exif_rotation(image)
            pixels = images.to_rgb(images.turn_upright(image, decoding.upright))
        thumbnail = near_duplicates.thumbnail(pixels)
        return _CachedImage(pixels.shape[:2], thumbnail.hex(), has_exif_rotation)

    file_digest = masks.file_digest(path)
    key = files.digest_of(file_digest, decoding)
    cached = cache.load_or_make("images", key, _CachedImage, decode)
    # Rotation changes the pixels, so it is part of what the run was trained on.
    digest = files.digest_of(file_digest, cached.has_exif_rotation and decoding.upright)[:32]
    record = records.Record(name, str(path.absolute()), cached.size, digest)
    return Inspected(record, bytes.fromhex(cached.thumbnail_hex), cached.has_exif_rotation)


def inspect_sample(sample: spec.Sample, new_ids: Sequence[int], decoding: Decoding) -> Inspected:
    """Checks an image with its label, and caches the label as 8-bit class ids.

    Args:
      sample: One with a label.
      new_ids: The id to store, or VOID, for each of the reader's classes.
      decoding: How the image is read.

    Returns:
      The image and its label, at their own size.

    Raises:
      InputError: If either cannot be read, or they differ in size.
    """
    label = sample.label
    assert label is not None
    image = inspect_image(sample.name, sample.image, decoding)
    size = image.record.size
    key = files.digest_of(label.key(), size, list(new_ids))
    label_path = cache.pixels_path(key, size, is_label=True)
    instances_path = cache.pixels_path(files.digest_of(key, "instances"), size, is_label=True)

    def convert() -> _CachedLabel:
        assert label is not None
        classes, instances = label.load(size)
        if classes.shape != size:
            raise _size_error(sample.image, image, label.path, classes.shape, decoding.upright)
        ids = np.array([*new_ids, spec.VOID], np.uint8)[classes]  # NO_CLASS indexes the last.
        cache.write_pixels(label_path, ids)
        class_count = max(new_id for new_id in new_ids if new_id != spec.VOID) + 1
        pixels, digest = records.count_pixels(ids, class_count), hashlib.sha256(ids.tobytes())
        if instances is None or not instances.any():
            return _CachedLabel(digest.hexdigest(), pixels, [], [])
        if instances.max() > segments.MAX_INSTANCES:
            raise errors.InputError(
                f"{label.path} has {instances.max()} instances, over the limit of "
                f"{segments.MAX_INSTANCES}. Cut the image into pieces."
            )
        cache.write_pixels(instances_path, instances.astype(np.uint16))
        digest.update(instances.tobytes())
        counts, shares = _count_instances(instances, ids, class_count)
        return _CachedLabel(digest.hexdigest(), pixels, counts, shares)

    def files_of(cached: _CachedLabel) -> List[Path]:
        return [label_path, instances_path] if cached.instance_counts else [label_path]

    cached = cache.load_or_make("labels", key, _CachedLabel, convert, files_of)
    record = dataclasses.replace(
        image.record,
        digest=files.digest_of(image.record.digest, cached.digest)[:32],
        label=str(label_path),
        pixels=cached.pixels,
        instances=str(instances_path) if cached.instance_counts else None,
        instance_counts=cached.instance_counts,
        instance_shares=cached.instance_shares,
        source=files.digest_of(image.record.digest, key)[:32],
    )
    return image._replace(record=record)


def _count_instances(
    instances: np.ndarray, ids: np.ndarray, class_count: int
) -> Tuple[List[int], List[float]]:
    """Returns each class's number of instances, and the fraction of the image that they cover."""
    inside = instances > 0
    panoptic_ids, areas = np.unique(instances[inside] << 8 | ids[inside], return_counts=True)
    counts = np.bincount(panoptic_ids & 255, minlength=256)[:class_count]
    covered = np.bincount(panoptic_ids & 255, areas, minlength=256)[:class_count]
    return counts.tolist(), (covered / ids.size).tolist()


def _size_error(
    image_path: Path, image: Inspected, label_path: Path, label_size: spec.Size, upright: bool
) -> errors.InputError:
    fix = "Export the label at its image's size."
    if image.has_exif_rotation and label_size == image.record.size[::-1]:
        other = "ignore" if upright else "apply"
        fix = f"The photo has an EXIF rotation: turn the label, or set dataset.exif = '{other}'."
    return errors.InputError(
        f"{label_path} is for {images.format_size(label_size)} pixels, but its image {image_path} "
        f"is {images.format_size(image.record.size)}. {fix}"
    )


def at_working_size(
    record: records.Record, working_size: Optional[int], decoding: Decoding
) -> records.Record:
    """Shrinks an image and its label for training.

    Args:
      record: At its own size.
      working_size: The longest that the shorter side may be, in pixels. None for no limit.
      decoding: How the image is read.

    Returns:
      A record of cached copies. A small image's record is unchanged, and takes no more disk.
    """
    size = images.working_shape(record.size, working_size)
    if size == record.size and size[0] * size[1] <= tiles.MAX_PIXELS:
        return record

    def cached_copy(key: str, is_label: bool, resize: Callable[[], np.ndarray]) -> str:
        path = cache.pixels_path(key, size, is_label)
        cache.ensure_files(
            "resized", path.name, lambda: cache.write_pixels(path, resize()), lambda: [path]
        )
        return str(path)

    def resized_image() -> np.ndarray:
        return images.resize(images.read(Path(record.image), decoding), size)

    def copy_of_map(kind: str, source: str) -> str:
        key = files.digest_of(record.digest, kind)
        return cached_copy(
            key, True, lambda: images.resize_labels(cache.read_labels(Path(source)), size)
        )

    return dataclasses.replace(
        record,
        image=cached_copy(record.digest, False, resized_image),
        size=size,
        label=record.label and copy_of_map("label", record.label),
        instances=record.instances and copy_of_map("instances", record.instances),
    )
