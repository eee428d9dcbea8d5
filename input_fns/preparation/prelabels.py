"""Recognises a model's labels that nobody has touched, in any format that they are since saved in.

Such a label is known by its image's pixels and by a *signature* of its own: a digest of what it
draws, or its polygons' points, which still match once a tool has rounded them. Signatures are in
their folder's prelabels.json, and in the cache too, as a copy or a tool's export has no such file.
"""

import base64
import collections
import contextlib
import hashlib
import json
import os
import zlib
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Sequence, Set

import numpy as np
from scipy import spatial

from naive_student.base import errors, files, output_folders
from naive_student.input_fns import records, spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import prelabel_manifest, shapes
from naive_student.input_fns.media import image_files, images
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import near_duplicates

_EMPTY = "empty"
_POINTS = "points:"  # Begins the signature of polygons.
_SINCE = "@"  # In the cache, it joins a signature to the time before which no copy can exist.
_STORED_STEP = 0.1  # Of a signature's points, in pixels.


def image_digest(pixels: np.ndarray) -> str:
    """Returns `near_duplicates.pixel_digest_of` an image, without the work of a thumbnail."""
    digest = hashlib.sha1(f"{pixels.shape[0]}x{pixels.shape[1]}".encode())
    for rows in image_files.strips(pixels.shape):
        digest.update(np.ascontiguousarray(pixels[rows]).data)
    return digest.hexdigest()


def signatures(
    drawn: spec.Annotation, polygons: Sequence[shapes.Shape], classes: Sequence[spec.Class]
) -> List[str]:
    """Returns the signatures of a label that is written for a labelling tool.

    Args:
      drawn: The label as it is read back.
      polygons: Any shapes that it is made of, whose geometry is [N, 2]: x and y in pixels.
      classes: What the class indices of both stand for.
    """
    listed = [_label_digest(drawn, classes)]
    if polygons:
        points = {
            name: np.round(of_class / _STORED_STEP).astype(int).tolist()
            for name, of_class in _points_by_class(polygons, classes).items()
        }
        text = json.dumps([_count_instances(polygons, classes), points])
        listed.append(_POINTS + base64.b64encode(zlib.compress(text.encode())).decode())
    return listed


def remember(of_image: str, of_label: Sequence[str]) -> None:
    """Notes a pre-label's signatures in the cache, if there is one to write to."""
    earlier = _remembered(of_image)
    # A person's label of an image that shows nothing is just the same as an empty one.
    new = [line for line in of_label if line not in (_EMPTY, *earlier)]
    if new:
        with contextlib.suppress(OSError):
            files.write_text(_cache_path(of_image), "\n".join([*earlier, *new]), durable=False)


def remember_mask(
    of_image: str,
    path: Path,
    file_digest: str,
    drawn: spec.Annotation,
    classes: Sequence[spec.Class],
) -> None:
    """Notes a mask of plain `predict`, which a user may copy beside its image as a label.

    Users also predict on images that they have labelled. So a label that is older than the mask is
    theirs, even where the model agrees with it on every pixel.

    Args:
      of_image: From `image_digest`.
      path: The mask's file.
      file_digest: Of its bytes. A mask of one class is known by nothing else.
      drawn: What it shows, with any instances that coco/ has for it.
      classes: The model's.
    """
    of_mask = [file_digest]
    if np.ptp(drawn.classes):
        of_mask.append(_ids_digest(drawn.classes))
        if drawn.instances is not None:
            of_mask.append(_label_digest(drawn, classes))
    known = {line.partition(_SINCE)[0] for line in _remembered(of_image)}
    written = int(path.stat().st_mtime)
    remember(of_image, [f"{each}{_SINCE}{written}" for each in of_mask if each not in known])


def is_untouched(
    sample: spec.Sample,
    size: spec.Size,
    thumbnail: bytes,
    classes: Sequence[spec.Class],
    manifest: Optional[prelabel_manifest.Manifest],
) -> bool:
    """Whether a sample's label, which indexes `classes`, is as a model wrote it."""
    label, of_image = sample.label, near_duplicates.pixel_digest_of(thumbnail).hex()
    if label is None:
        return False
    # A user's own kind of label need not lie in a file.
    paths = [path for path in label.files() if os.path.isfile(path)]
    if paths and all(map(output_folders.is_as_written, paths)):
        return True
    known = set(manifest.untouched_labels.get(of_image, ()) if manifest else ())
    for line in _remembered(of_image):
        signature, _, since = line.partition(_SINCE)
        if not since or (since.isdecimal() and paths and paths[0].stat().st_mtime >= int(since)):
            known.add(signature)
    if not known:
        return False
    drawn = label.load(size)
    if _label_digest(drawn, classes) in known:
        return True
    if isinstance(label, shapes.Shapes):
        return _is_rounded(label, drawn, classes, known)
    return len(paths) == 1 and _is_copied_mask(paths[0], drawn, known)  # Else it has instances.


def report(
    root: Path, names: Sequence[str], total: int, options: DatasetOptions, findings: Findings
) -> None:
    """Says what becomes of a folder's untouched pre-labels, of `total` labels."""
    if not names:
        return
    count = (
        f"Pre-labels in {root} that nobody has touched: {len(names)} of {total} "
        f"({errors.short_list(names)})."
    )
    if options.prelabels is None:
        findings.warnings.append(
            f"{count} They are a model's guesses, so their images count as unlabelled. If you "
            "have checked them, set dataset.prelabels = 'keep'."
        )
    else:
        fate = "used as labels" if options.prelabels == "keep" else "left out"
        findings.notes.append(f"{count} They are {fate}, as dataset.prelabels says.")


def _names(classes: Sequence[spec.Class]) -> List[str]:
    """Void and the background get no name, as each is what lies outside the shapes in some reading.

    Returns:
      A name for each class index, and for both NO_CLASS and VOID.
    """
    names = ["" if shapes.is_background_name(each.name) else each.name for each in classes]
    return names + [""] * max(256 - len(names), 1)


def _label_digest(drawn: spec.Annotation, classes: Sequence[spec.Class]) -> str:
    """Returns a digest of each pixel's class name, and of the number of instances."""
    names, strips = _names(classes), list(image_files.strips(drawn.classes.shape))
    is_named, found = np.array([bool(name) for name in names]), {""}
    instances: Set[int] = set()
    for rows in strips:
        (indices, *numbers), _ = records.runs(*(each[rows] for each in drawn if each is not None))
        found.update(names[index] for index in np.unique(indices))
        if numbers:
            instances.update(np.unique(numbers[0][is_named[indices]]).tolist())
    present = sorted(found)
    if len(present) == 1:
        return _EMPTY
    ranks = np.array([present.index(name) if name in found else 0 for name in names], np.uint16)
    pixels = hashlib.sha256()
    for rows in strips:
        pixels.update(np.ascontiguousarray(ranks[drawn.classes[rows]]).data)
    return files.digest_of(present, pixels.hexdigest(), len(instances - {0}))[:32]


def _ids_digest(ids: np.ndarray) -> str:
    """Unlike `_label_digest`, it needs no list of classes, which a copied mask may have lost."""
    digest = hashlib.sha256()
    for rows in image_files.strips(ids.shape):
        (values,), lengths = records.runs(ids[rows])
        digest.update(values.astype(np.uint8).tobytes() + lengths.astype(np.int64).tobytes())
    return digest.hexdigest()[:32]


def _is_copied_mask(path: Path, drawn: spec.Annotation, known: Set[str]) -> bool:
    if _ids_digest(drawn.classes) in known:
        return True
    return path.suffix.lower() == ".png" and (
        files.digest_files([path]) in known or _ids_digest(images.read_labels(path)) in known
    )


def _is_rounded(
    label: shapes.Shapes, drawn: spec.Annotation, classes: Sequence[spec.Class], known: Set[str]
) -> bool:
    """Whether a label's polygons are those of a signature, but for the rounding of their points."""
    if not label.shapes:
        return False
    sides = np.array(drawn.classes.shape[::-1])
    try:
        polygons = [
            shape._replace(geometry=np.reshape(list(_numbers(shape.geometry)), (-1, 2)))
            for shape in label.shapes
        ]
    except ValueError:
        return False
    points, count = _points_by_class(polygons, classes), _count_instances(polygons, classes)
    if max(each.max(initial=0) for each in points.values()) <= 1:  # YOLO's are fractions.
        points = {name: each * sides for name, each in points.items()}
    tolerance = _rounding_step(np.concatenate(list(points.values())), sides) + 0.6 * _STORED_STEP

    def are_near(these: np.ndarray, those: np.ndarray) -> bool:
        distances, _ = spatial.cKDTree(those / tolerance).query(these / tolerance, p=np.inf)
        return bool(distances.max() <= 1)

    def matches(signature: str) -> bool:
        own_count, own = json.loads(zlib.decompress(base64.b64decode(signature[len(_POINTS) :])))
        if (own_count, own.keys()) != (count, points.keys()):
            return False
        pairs = [(np.array(own[name]) * _STORED_STEP, points[name]) for name in own]
        return all(are_near(*pair) and are_near(*pair[::-1]) for pair in pairs)

    for signature in (each for each in known if each.startswith(_POINTS)):
        with contextlib.suppress(ValueError, zlib.error):  # The cache may be damaged.
            if matches(signature):
                return not _has_hidden_shape(label, drawn)
    return False


def _numbers(geometry: Any) -> Iterator[float]:
    """Yields the coordinates of any reader's polygon, or raises ValueError for another shape."""
    if isinstance(geometry, (list, tuple)):
        for part in geometry:
            yield from _numbers(part)
    elif isinstance(geometry, (int, float)):
        yield geometry
    elif geometry not in (None, "polygon"):
        raise ValueError("it is no polygon")


def _rounding_step(points: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Returns how far rounding may have moved x and y, going by the grid that the points lie on."""
    # Tools keep whole pixels, or some decimals of the image's width and height.
    grids = [np.ones(2), *(sides / 10**decimals for decimals in (2, 3, 4))]
    on = [step for step in grids if np.abs(points - np.round(points / step) * step).max() < 0.01]
    return np.max([np.full(2, 0.5), *on], axis=0)


def _has_hidden_shape(label: shapes.Shapes, drawn: spec.Annotation) -> bool:
    """Whether somebody has sent a shape behind another. Rounding alone may hide a sliver."""
    for shape in label.shapes:
        patch = label.draw(shape.geometry, drawn.classes.shape)
        shown = drawn.classes[patch.box][patch.inside]
        if len(shown) > 2 * sum(patch.inside.shape) and shape.class_index not in shown:
            return True
    return False


def _points_by_class(
    polygons: Sequence[shapes.Shape], classes: Sequence[spec.Class]
) -> Dict[str, np.ndarray]:
    names, parts = _names(classes), collections.defaultdict(list)
    for shape in polygons:
        parts[names[shape.class_index]].append(shape.geometry)
    return {name: np.concatenate(of_class) for name, of_class in parts.items()}


def _count_instances(polygons: Sequence[shapes.Shape], classes: Sequence[spec.Class]) -> int:
    names = _names(classes)
    return len({shape.instance for shape in polygons if names[shape.class_index]})


def _cache_path(of_image: str) -> Path:
    return files.cache_path("prelabels", of_image, ".txt")


def _remembered(of_image: str) -> List[str]:
    try:
        return _cache_path(of_image).read_text(errors="replace").split()
    except OSError:
        return []
