"""Decodes and checks each image and label once, and caches its statistics and training copies."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Callable, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors, files
from naive_student.input_fns import records, spec
from naive_student.input_fns.decoding import FULL_16_BITS, Decoding
from naive_student.input_fns.labels import painted, segments, stacks
from naive_student.input_fns.media import cache, image_files, images, rasters, rendering, tiles
from naive_student.input_fns.preparation import near_duplicates, parallel


class Inspected(NamedTuple):
    """A checked image.

    Attributes:
      record: Its files, size and statistics.
      thumbnail: From `near_duplicates.thumbnail`.
      has_exif_rotation: Whether its EXIF tag rotates or mirrors it.
      is_deep: Whether its values were scaled to 8 bits.
      is_washed_out: Whether that left hardly any contrast.
      page_count: Of its file. Only the first page was read.
    """

    record: records.Record
    thumbnail: bytes
    has_exif_rotation: bool = False
    is_deep: bool = False
    is_washed_out: bool = False
    page_count: int = 1


@dataclasses.dataclass(frozen=True)
class _CachedImage:
    """What `Inspected` needs. `reading` is from `_describe_reading`."""

    size: spec.Size
    thumbnail_hex: str
    has_exif_rotation: bool
    is_washed_out: bool
    reading: str


@dataclasses.dataclass(frozen=True)
class _CachedLabel:
    """The digest of a label's maps, and its statistics, named as in `records.Record`."""

    digest: str
    pixels: List[int]
    instance_counts: List[int]  # Empty without instances, like the next.
    instance_shares: List[float]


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
    with images.opened_raster(path) as header:
        file_digest = files.digest_input(path)

    @parallel.reserved(header.size)
    def decode() -> _CachedImage:
        with images.opened_raster(path) as raster:
            is_rotated = raster.has_exif_rotation()
            rendered = rendering.render(raster, decoding)
            reading = _describe_reading(raster, rendered)
        del raster  # It holds the decoder's own copy of the pixels.
        size, thumbnail = rendered.pixels.shape[:2], near_duplicates.thumbnail(rendered.pixels)
        return _CachedImage(size, thumbnail.hex(), is_rotated, rendered.is_washed_out(), reading)

    key = files.digest_of(file_digest, decoding, "rendered")
    cached = cache.load_or_make("images", key, _CachedImage, decode)
    # Whatever changes the pixels is part of what the run was trained on.
    identity = [file_digest, cached.has_exif_rotation and decoding.upright]
    if cached.reading:
        identity.append(cached.reading)
    return Inspected(
        records.Record(name, str(path.absolute()), cached.size, files.digest_of(*identity)[:32]),
        bytes.fromhex(cached.thumbnail_hex),
        cached.has_exif_rotation,
        header.is_deep,
        cached.is_washed_out,
        header.page_count,
    )


def _describe_reading(raster: rasters.Raster, rendered: rendering.Rendered) -> str:
    """Names the bands and the scale. It is empty for Pillow's plain reading, whose digests stay."""
    is_plain = (
        raster.is_as_pillow_reads
        and rendered.bands == rendering.default_bands(raster)
        and rendered.value_range in (None, FULL_16_BITS)
    )
    return "" if is_plain else f"bands {rendered.bands}, values {rendered.value_range}"


def inspect_sample(
    sample: spec.Sample,
    new_ids: Sequence[int],
    decoding: Decoding,
    class_count: int,
    split_instances: Optional[bool] = None,
) -> Inspected:
    """Checks an image with its label, and caches the label as 8-bit class ids.

    Args:
      sample: One with a label.
      new_ids: The id to store, or VOID, for each of the reader's classes.
      decoding: How the image is read.
      class_count: The length of the record's statistics. One folder may lack some classes.
      split_instances: Whether each connected part of an instance becomes one. None asks the label.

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
    if split_instances is None:
        split_instances = label.is_joined
    if split_instances:
        key = files.digest_of(key, "split")
    label_path = cache.pixels_path(key, size, is_label=True)
    instances_path = cache.pixels_path(files.digest_of(key, "instances"), size, is_label=True)

    @parallel.reserved(size)
    def convert() -> _CachedLabel:
        assert label is not None
        for path in label.files():
            if path.suffix.lower() in (".tif", ".tiff"):
                stacks.check_is_one_plane(path, sample.image)
        classes, instances = label.load(size)
        if classes.shape != size:
            raise _size_error(sample.image, image, label.path, classes.shape, decoding.upright)
        ids, id_table = np.empty(size, np.uint8), np.array([*new_ids, spec.VOID], np.uint8)
        for rows in image_files.strips(size):
            ids[rows] = id_table.take(classes[rows])  # NO_CLASS indexes the last.
        del classes
        cache.write_pixels(label_path, ids)
        own_count = max((new_id + 1 for new_id in new_ids if new_id != spec.VOID), default=1)
        pixels, digest = records.count_pixels(ids, own_count), hashlib.sha256(ids.data)
        if instances is None or not instances.any():
            return _CachedLabel(digest.hexdigest(), pixels, [], [])
        if split_instances:
            instances = segments.split(instances, ids)
        if instances.max() > segments.MAX_INSTANCES:
            raise errors.InputError(
                f"{label.path} has {instances.max()} instances, over the limit of "
                f"{segments.MAX_INSTANCES}. Cut the image into pieces."
            )
        cache.write_pixels(instances_path, instances.astype(np.uint16, "C", copy=False))
        for rows in image_files.strips(size):
            digest.update(instances[rows].astype(np.int32, "C").data)
        counts, shares = _count_instances(instances, ids, own_count)
        return _CachedLabel(digest.hexdigest(), pixels, counts, shares)

    def files_of(cached: _CachedLabel) -> List[Path]:
        return [label_path, instances_path] if cached.instance_counts else [label_path]

    cached = cache.load_or_make("labels", key, _CachedLabel, convert, files_of)
    zeros = [0] * (class_count - len(cached.pixels))
    record = dataclasses.replace(
        image.record,
        digest=files.digest_of(image.record.digest, cached.digest)[:32],
        label=str(label_path),
        pixels=[*cached.pixels, *zeros],
        instances=str(instances_path) if cached.instance_counts else None,
        instance_counts=cached.instance_counts and [*cached.instance_counts, *zeros],
        instance_shares=cached.instance_shares and [*cached.instance_shares, *zeros],
        source=files.digest_of(image.record.digest, key)[:32],
    )
    as_drawn = label.as_drawn()
    if as_drawn and as_drawn != label:
        drawn_sample = sample._replace(label=as_drawn)
        drawn = inspect_sample(drawn_sample, new_ids, decoding, class_count).record
        record = dataclasses.replace(
            record,
            digest=files.digest_of(record.digest, drawn.digest)[:32],
            source=files.digest_of(record.source, drawn.source)[:32],
            drawn=drawn.label,
            drawn_pixels=drawn.pixels,
        )
    return image._replace(record=record)


def _count_instances(
    instances: np.ndarray, ids: np.ndarray, class_count: int
) -> Tuple[List[int], List[float]]:
    """Returns each class's number of instances, and the fraction of the image that they cover."""
    areas = np.zeros((int(instances.max()) + 1, 256))  # By instance and class.
    for rows in image_files.strips(ids.shape):
        (run_instances, run_ids), lengths = records.runs(instances[rows], ids[rows])
        pairs = np.bincount(run_instances.astype(np.intp) << 8 | run_ids, lengths)
        areas.ravel()[: len(pairs)] += pairs
    areas = areas[1:, :class_count]
    return np.count_nonzero(areas, axis=0).tolist(), (areas.sum(axis=0) / ids.size).tolist()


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

        def write() -> None:
            with parallel.reserved(record.size):
                cache.write_pixels(path, resize())

        cache.ensure_files("resized", path.name, write, lambda: [path])
        return str(path)

    def resized_image() -> np.ndarray:
        return images.resize(images.read(Path(record.image), decoding), size)

    def copy_of_map(kind: str, source: str) -> str:
        key = files.digest_of(record.digest, kind)
        shrink = painted.shrink if record.drawn else images.resize_labels
        return cached_copy(key, True, lambda: shrink(cache.read_labels(Path(source)), size))

    return dataclasses.replace(
        record,
        image=cached_copy(record.digest, False, resized_image),
        size=size,
        label=record.label and copy_of_map("label", record.label),
        instances=record.instances and copy_of_map("instances", record.instances),
        drawn=record.drawn and copy_of_map("drawn", record.drawn),
    )
