"""Decodes each image and label once, checks them, and leaves the results in the cache."""

import concurrent.futures
import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, NamedTuple, Optional, Sequence, TypeVar, Union

import numpy as np

from naive_student import errors, files
from naive_student.input_fns import records, spec
from naive_student.input_fns.formats import masks, segments
from naive_student.input_fns.media import cache, images, tiles
from naive_student.input_fns.preparation import near_duplicates

# Called with what is being done, how many are done, and how many there are.
Progress = Callable[[str, int, int], None]

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_CHUNK = 64


class Inspected(NamedTuple):
    record: records.Record
    thumbnail: bytes
    is_turned: bool = False  # Whether it has an EXIF rotation.


def no_progress(what: str, done: int, total: int) -> None:
    """A Progress that shows nothing."""


def each(
    function: Callable[[_Item], _Result], items: Sequence[_Item], what: str, progress: Progress
) -> Iterator[Union[_Result, errors.InputError]]:
    """Yields each item's result or InputError, in order, from a few threads."""

    def attempt(item: _Item) -> Union[_Result, errors.InputError]:
        try:
            return function(item)
        except errors.InputError as error:
            # A fresh one, as a traceback would keep the decoded pixels alive.
            return errors.InputError(error.text)

    with concurrent.futures.ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        for start in range(0, len(items), _CHUNK):
            yield from pool.map(attempt, items[start : start + _CHUNK])
            progress(what, min(start + _CHUNK, len(items)), len(items))


def image(name: str, path: Path, upright: bool) -> Inspected:
    def measure() -> Dict[str, Any]:
        with images.opened(path) as stored:
            pixels = images.to_rgb(images.turn_upright(stored) if upright else stored)
            turned = images.is_turned(stored)
        return {
            "size": pixels.shape[:2],
            "thumbnail": near_duplicates.thumbnail(pixels).hex(),
            "turned": turned,
        }

    digest = masks.digest(path)
    found = cache.remembered("images", files.digest_of(digest, upright), measure)
    # Turning changes the picture, so it is part of what the run was trained on.
    digest = files.digest_of(digest, found["turned"] and upright)[:32]
    record = records.Record(
        name, str(path.absolute()), (found["size"][0], found["size"][1]), digest
    )
    return Inspected(record, bytes.fromhex(found["thumbnail"]), found["turned"])


def labeled(sample: spec.Sample, new_ids: Sequence[int], upright: bool) -> Inspected:
    """Checks an image with its label, and caches the label as 8-bit ids.

    Args:
      sample: One with a label.
      new_ids: The id to store for each of the reader's classes.
      upright: Whether EXIF rotation applies.
    """
    label = sample.label
    assert label is not None
    found = image(sample.name, sample.image, upright)
    size = found.record.size
    key = files.digest_of(label.key(), size, list(new_ids))
    path = cache.pixels_path(key, size, is_label=True)
    instances_path = cache.pixels_path(files.digest_of(key, "instances"), size, is_label=True)

    def convert() -> Dict[str, Any]:
        assert label is not None
        classes, instances = label.load(size)
        if classes.shape != size:
            raise errors.InputError(
                _mismatch(sample.image, size, label.path, classes.shape, found.is_turned, upright)
            )
        ids = np.array([*new_ids, spec.VOID], np.uint8)[classes]  # NO_CLASS indexes the last.
        cache.write_pixels(path, ids)
        count = max(new_id for new_id in new_ids if new_id != spec.VOID) + 1
        facts, digest = {"pixels": records.count_pixels(ids, count)}, hashlib.sha256(ids.tobytes())
        if instances is not None and instances.any():
            facts.update(_store_instances(instances_path, instances, ids, count, label.path))
            digest.update(instances.tobytes())
        return {"facts": facts, "digest": digest.hexdigest()}

    converted = cache.remembered("labels", key, convert)
    has_instances = "instance_counts" in converted["facts"]
    if not cache.present(path) or (has_instances and not cache.present(instances_path)):
        convert()
    record = dataclasses.replace(
        found.record,
        label=str(path),
        instances=str(instances_path) if has_instances else None,
        digest=files.digest_of(found.record.digest, converted["digest"])[:32],
        source=files.digest_of(found.record.digest, key)[:32],
        **converted["facts"],
    )
    return found._replace(record=record)


def _store_instances(
    path: Path, instances: np.ndarray, ids: np.ndarray, class_count: int, source: Path
) -> Dict[str, Any]:
    if instances.max() > segments.MAX_INSTANCES:
        raise errors.InputError(
            f"{source} has {instances.max()} instances, over the limit of "
            f"{segments.MAX_INSTANCES}. Cut the image into pieces."
        )
    cache.write_pixels(path, instances.astype(np.uint16))
    inside = instances > 0
    found, areas = np.unique(instances[inside] << 8 | ids[inside], return_counts=True)
    counts, covered = (
        np.bincount(found & 255, weights, 256)[:class_count] for weights in (None, areas)
    )
    return {"instance_counts": counts.tolist(), "instance_shares": (covered / ids.size).tolist()}


def _mismatch(
    image_path: Path,
    size: spec.Size,
    label_path: Path,
    label_size: spec.Size,
    is_turned: bool,
    upright: bool,
) -> str:
    fix = "Export the label at its image's size."
    if is_turned and label_size == size[::-1]:
        other = "ignore" if upright else "apply"
        fix = f"The photo has an EXIF rotation: turn the label, or set dataset.exif = '{other}'."
    return (
        f"{label_path} is for {images.describe(label_size)} pixels, but its image {image_path} is "
        f"{images.describe(size)}. {fix}"
    )


def at_working_size(
    record: records.Record, working_size: Optional[int], upright: bool
) -> records.Record:
    """Returns a record to train on.

    One that is small enough is read in place, and takes no disk.
    """
    size = images.working_shape(record.size, working_size)
    if size == record.size and size[0] * size[1] <= tiles.MAX_PIXELS:
        return record
    image_path = cache.pixels_path(record.digest, size, is_label=False)
    if not cache.present(image_path):
        cache.write_pixels(
            image_path, images.resize(images.read(Path(record.image), upright), size)
        )

    def shrunk(kind: str, source: Optional[str]) -> Optional[str]:
        if source is None:
            return None
        path = cache.pixels_path(files.digest_of(record.digest, kind), size, is_label=True)
        if not cache.present(path):
            cache.write_pixels(path, images.resize_labels(cache.read_labels(Path(source)), size))
        return str(path)

    return dataclasses.replace(
        record,
        image=str(image_path),
        size=size,
        label=shrunk("label", record.label),
        instances=shrunk("instances", record.instances),
    )
