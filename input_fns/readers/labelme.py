"""Reads labelme and X-AnyLabeling data: a JSON file of shapes beside each image, or holding it."""

import base64
import dataclasses
import functools
import io
import math
import re
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np
from PIL.ImageDraw import ImageDraw

from naive_student.base import errors, files
from naive_student.base.migrations import JsonObject
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists, drawing, folders, prelabel_manifest, shapes
from naive_student.input_fns.labels.shapes import OddShapes, Outcome
from naive_student.input_fns.media import cache, images, text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers.annotated_images import ImageFinder

LAYOUT = "images with a labelme .json beside each (labels.txt is optional)"

_IGNORE = "__ignore__"  # labelme's name for void.

# labelme's own export draws lines and points at these sizes, in pixels.
_LINE_WIDTH = 10
_POINT_RADIUS = 5
_ELLIPSE_VERTICES = 128  # As in X-AnyLabeling's exports.
_POLYGON_TYPES = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")
# The fewest points that each shape type needs.
_MIN_POINTS = {
    **dict.fromkeys(_POLYGON_TYPES, 3),
    **dict.fromkeys(("rectangle", "point", "line", "linestrip", "mask"), 1),
    "circle": 2,
    "ellipse": 4,
}


@dataclasses.dataclass
class _LabelFile:
    """One image's JSON file.

    Attributes:
      path: The file.
      image: The image that it labels.
      declared_size: That image's size, if the file states it.
      named_shapes: Each sound shape with its class name.
      void_boxes: The geometry of each odd shape's bounding box.
      has_shapes: Whether it lists any, sound or not.
      has_lost_object: Whether an odd shape had no box, so that its object may be anywhere.
      other_image: The one that `imagePath` names, if the image of the file's own name is another.
    """

    path: Path
    image: Path
    declared_size: Optional[spec.Size]
    other_image: Optional[Path]
    has_shapes: bool
    named_shapes: List[Tuple[str, JsonObject]] = dataclasses.field(default_factory=list)
    void_boxes: List[Any] = dataclasses.field(default_factory=list)
    has_lost_object: bool = False


def _is_labelme(path: Path) -> bool:
    start = text_files.peek(path, 1 << 16)
    return bool(re.search(rb'"(shapes|imagePath|imageData)"\s*:', start))


def _json_files(root: Path) -> List[Path]:
    unlabeled = set(folders.unlabeled_folders(root))
    return [path for path in folders.walk(root, (".json",)) if not unlabeled & set(path.parents)]


def detect(root: Path) -> bool:
    """Whether any JSON file under `root` has labelme's keys."""
    return any(_is_labelme(path) for path in _json_files(root))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples. Other images beside the labelled ones are unlabelled."""
    label_files, odd_shapes = [], OddShapes()
    finder = functools.lru_cache()(lambda: ImageFinder(folders.walk(root, images.SUFFIXES)))
    for path in _json_files(root):
        # A broken file beside an image is a label too, and must not pass for "no label".
        if _is_labelme(path) or _image_beside(path):
            with findings.collecting(), text_files.parsing(path, "labelme JSON"):
                label_files.append(_read_label_file(path, finder, options, odd_shapes))
    if not options.labelme_images:
        _check_image_paths(label_files, findings)
    odd_shapes.report(root, findings)
    class_list = folders.child(root, "labels.txt", "classes.txt")
    if class_list and prelabel_manifest.read(root):  # As labelme has it: 'weed 2' is a whole name.
        lines = map(text_files.normalize, text_files.read(class_list).split("\n"))
        names = [name for name in lines if name]
    elif class_list:
        names = [line.name for line in class_lists.read_plain(class_list)]
    else:
        names = sorted({name for file in label_files for name, _ in file.named_shapes})
    names = [name for name in names if name != _IGNORE]
    sparseness = shapes.find_sparse(
        [[(name, mark_of(shape)) for name, shape in file.named_shapes] for file in label_files],
        options,
        findings,
    )
    classes, indices, uncovered = shapes.classes_with_background(names, sparseness.options)
    index_by_name = {**dict(zip(names, indices)), _IGNORE: spec.NO_CLASS}

    # Each image and its label, by the file that names the sample: the JSON file if there is one.
    by_split: Dict[str, Dict[Path, Tuple[Path, Optional[spec.Label]]]] = {}

    def add(path: Path, image: Path, label: Optional[spec.Label]) -> None:
        split = folders.split_named_in(str(path.relative_to(root).parent)) or "train"
        by_split.setdefault(split, {})[path] = image, label

    other_files = [class_list] if class_list else []
    for file, is_sparse in zip(label_files, sparseness.by_image):
        with findings.collecting():
            outlines = _to_shapes(file, index_by_name, classes, is_sparse)
            outside = spec.NO_CLASS if is_sparse or file.has_lost_object else uncovered
            label = shapes.Shapes(file.path, outlines, _draw_labelme, outside, file.declared_size)
            is_unlabeled = not outlines and (file.has_shapes or sparseness.is_total)
            add(file.path, file.image, None if is_unlabeled else label)
            other_files += [file.path] if is_unlabeled else []
    labeled_images = {file.image.resolve() for file in label_files}
    for folder in sorted({image.parent for image in labeled_images}):
        if root.resolve() in (folder, *folder.parents):
            for path in folders.children(root / folder.relative_to(root.resolve())):
                if path.suffix.lower() in images.SUFFIXES and path.resolve() not in labeled_images:
                    add(path, path, None)
    splits = {}
    for split, by_path in by_split.items():
        paths = folders.by_name_in_common_folder(list(by_path), findings)
        splits[split] = tuple(spec.Sample(name, *by_path[path]) for name, path in paths.items())
    return spec.DatasetSpec(classes, splits, other_files=tuple(other_files))


def _check_image_paths(label_files: List[_LabelFile], findings: Findings) -> None:
    """Asks where a file's name and its `imagePath` disagree, unless it began as another's copy."""
    settled = {file.image.resolve() for file in label_files if not file.other_image}
    copies = []
    for file in label_files:
        if file.other_image and file.other_image.resolve() not in settled:
            raise errors.InputError(
                f"{file.path} has the name of {file.image}, but its imagePath is "
                f"{file.other_image}, as after files are renumbered. Set dataset.labelme_images to "
                "'name' or 'imagePath', whichever is right."
            )
        copies += [file.path.name] if file.other_image else []
    if copies:
        findings.notes.append(
            f"Files whose imagePath is that of the file they were copied from: "
            f"{errors.counted_list(copies)}. Each labels the image of its own name."
        )


def _read_label_file(
    path: Path, finder: Callable[[], ImageFinder], options: DatasetOptions, odd_shapes: OddShapes
) -> _LabelFile:
    content = text_files.read_json(path)
    size = shapes.declared_size(content.get("imageHeight"), content.get("imageWidth"))
    by_name, by_path = _find_images(path, content, finder)
    disagree = by_name and by_path and by_name.stem.lower() != by_path.stem.lower()
    other_image = by_path if disagree else None
    image = by_name if other_image and options.labelme_images != "imagePath" else by_path or by_name
    image = image or _embedded_image(path, content)
    file = _LabelFile(path, image, size, other_image, bool(content["shapes"]))
    for number, shape in enumerate(content["shapes"], 1):
        fault = find_fault(shape, image, size)
        if fault is None:
            odd_shapes.sound_count += 1
            file.named_shapes.append((text_files.normalize(str(shape["label"])), shape))
        else:
            outcome = Outcome.of(bool(fault.box), fault.is_stray)
            file.has_lost_object |= outcome is Outcome.REST_IS_VOID
            odd_shapes.add(f"shape {number} of {path}", fault.description, outcome)
            file.void_boxes += [fault.box] if fault.box else []
    return file


def _image_beside(path: Path) -> Optional[Path]:
    suffixes = [*images.SUFFIXES, *(suffix.upper() for suffix in images.SUFFIXES)]
    return next((image for image in map(path.with_suffix, suffixes) if image.is_file()), None)


def _find_images(
    path: Path, content: JsonObject, finder: Callable[[], ImageFinder]
) -> Tuple[Optional[Path], Optional[Path]]:
    """Returns the image with a JSON file's name, and the one in its `imagePath`, if they exist."""
    named = path.parent / (content.get("imagePath") or "").replace("\\", "/")
    exists = named.suffix.lower() in images.SUFFIXES and named.is_file()
    beside = _image_beside(path)
    if exists and not beside and named.stem != path.stem:  # As with imagePath '../images/1.png'.
        beside = _image_beside(named.with_name(path.name))
    if exists or beside or content.get("imageData"):
        return beside, named if exists else None

    def nearest(name: str) -> Optional[Path]:
        """Files are often sorted into json/ and images/ afterwards, for each split or above it."""
        ranks = {
            image: (
                len(set(image.parts).intersection(path.parts)),
                not set(folders.IMAGE_FOLDERS).isdisjoint(image.parts[-3:]),
            )
            for image in finder().matches(name)
        }
        best = max(ranks.values(), default=None)
        return ImageFinder.only([image for image in ranks if ranks[image] == best], name, path)

    by_path = nearest(named.name) if named.suffix else None
    return None if by_path and by_path.stem == path.stem else nearest(path.stem), by_path


def _embedded_image(path: Path, content: JsonObject) -> Path:
    """Returns a copy of the image that a JSON file holds."""
    if not content.get("imageData"):
        raise errors.InputError(
            f"{path} is a label with no image: '{content.get('imagePath')}' does not exist. Add "
            "the image, or remove the label."
        )
    key = files.digest_of(content["imageData"])
    extracted = files.cache_path("embedded", key, ".image")

    def extract() -> None:
        encoded = base64.b64decode(content["imageData"])
        with images.opened(path, io.BytesIO(encoded)) as embedded:
            embedded.load()
        with files.replacing(extracted, durable=False) as temporary:
            temporary.write_bytes(encoded)

    cache.ensure_files("embedded", key, extract, lambda: [extracted])
    return extracted


def _to_shapes(
    file: _LabelFile,
    index_by_name: Dict[str, int],
    classes: Tuple[spec.Class, ...],
    is_sparse: bool,
) -> Tuple[shapes.Shape, ...]:
    """Numbers a file's instances. Shapes of one class and `group_id` are one instance."""
    instance_numbers: Dict[Tuple[str, str], int] = {}
    # These come first, so that they hide no sound shape.
    outlines = [shapes.Shape(spec.NO_CLASS, 0, box) for box in file.void_boxes]
    for position, (name, shape) in enumerate(file.named_shapes):
        if name not in index_by_name:
            raise errors.InputError(
                f"{file.path} uses the label '{name}', which the class list lacks. "
                f"{errors.suggest(name, index_by_name)} Correct it, or add it to the list."
            )
        index, group = index_by_name[name], shape.get("group_id")
        instance = 0
        if index != spec.NO_CLASS and classes[index].is_thing:
            identity = name, f"shape {position}" if group is None else f"group {group}"
            instance = instance_numbers.setdefault(identity, len(instance_numbers) + 1)
        mark = mark_of(shape) if is_sparse else None
        outlines.append(shapes.Shape(index, instance, mark or geometry_of(shape)))
    return tuple(outlines)


def _draw_labelme(geometry: Any, size: spec.Size) -> drawing.Patch:
    """Rasterises a shape, under the name that is in the digests that runs store."""
    if isinstance(geometry, shapes.Mark):
        return geometry.draw(size)
    return draw_shape(geometry, size)


class Fault(NamedTuple):
    """Why a shape cannot be drawn.

    Attributes:
      description: Names such shapes in the plural.
      box: The geometry of its bounding box, if its points give one.
      is_stray: Whether it covers nothing, and so hides no object.
    """

    description: str
    box: Any = None
    is_stray: bool = False


def geometry_of(shape: JsonObject) -> Any:
    """Returns a shape's type, its [x, y] points, and a 'mask' shape's base64 picture."""
    return shape.get("shape_type") or "polygon", shape.get("points"), shape.get("mask")


def mark_of(shape: JsonObject) -> Optional[shapes.Mark]:
    """Returns a sound point or line as a mark, and None for a shape with an area."""
    shape_type, points, _ = geometry_of(shape)
    if shape_type not in ("point", "line", "linestrip"):
        return None
    return shapes.mark(points, is_scribble=shape_type != "point")


def find_fault(shape: JsonObject, image: Path, size: Optional[spec.Size]) -> Optional[Fault]:
    """Checks that a shape has a label and can be drawn.

    Args:
      shape: An entry of a file's 'shapes'.
      image: The image that it lies on.
      size: That image's size, if the file states it.
    """
    shape_type, coordinates, picture = geometry_of(shape)
    try:
        points = np.array([(float(x), float(y)) for x, y in coordinates or ()])
    except (TypeError, ValueError):
        return Fault("shapes whose points are not x y pairs")
    if len(points) < _MIN_POINTS.get(shape_type, 1):
        return Fault(f"'{shape_type}' shapes with too few points", is_stray=True)
    if not shapes.is_near_image(points, image, size):
        return Fault("shapes far outside their image")
    box = "rectangle", [points.min(axis=0).tolist(), points.max(axis=0).tolist()], None
    if shape_type not in _MIN_POINTS:
        # Such as X-AnyLabeling's cuboid, which holds its object and does not outline it.
        return Fault(f"shapes of the type '{shape_type}', which is no known outline", box)
    if shape.get("label") is None or not str(shape["label"]).strip():
        return Fault("shapes without a label", box)
    if shape_type == "mask":
        try:
            _decode_mask(picture)
        except ValueError:
            return Fault("'mask' shapes whose picture cannot be read", box)
    return None


def draw_shape(geometry: Any, size: spec.Size) -> drawing.Patch:
    """Rasterises one shape.

    Args:
      geometry: From `geometry_of`, of a shape without a fault.
      size: The image's height and width.

    Raises:
      ValueError: If the shape lies far outside the image, or its picture cannot be read.
    """
    shape_type, coordinates, picture = geometry
    points = [(float(x), float(y)) for x, y in coordinates]
    if not drawing.is_near_image(points, size):
        raise ValueError(f"a {shape_type} lies far outside the image")
    x, y = points[0]
    if shape_type == "mask":
        return drawing.bitmap(_decode_mask(picture), int(y), int(x), size)
    if shape_type in ("line", "linestrip"):
        draw_line = functools.partial(ImageDraw.line, fill=1, width=_LINE_WIDTH)
        return drawing.with_pillow(draw_line, points, size, _LINE_WIDTH)
    draw: Callable[..., None] = ImageDraw.polygon
    if shape_type in ("circle", "point"):
        is_circle = shape_type == "circle"
        radius = math.hypot(points[1][0] - x, points[1][1] - y) if is_circle else _POINT_RADIUS
        draw, points = ImageDraw.ellipse, [(x - radius, y - radius), (x + radius, y + radius)]
    elif shape_type == "rectangle" and len(points) != 4:
        xs, ys = zip(*points)
        draw, points = ImageDraw.rectangle, [(min(xs), min(ys)), (max(xs), max(ys))]
    elif shape_type == "ellipse":
        points = _ellipse_vertices(points)
    return drawing.with_pillow(functools.partial(draw, fill=1, outline=1), points, size)


def _ellipse_vertices(frame: List[drawing.Point]) -> List[drawing.Point]:
    """Outlines the ellipse within a turned rectangle, which is given by its corners in order."""
    corners = np.array(frame[:4])
    half_axes = (corners[[1, 3]] - corners[0]) / 2
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTICES, endpoint=False)
    outline = corners.mean(axis=0) + np.column_stack([np.cos(angles), np.sin(angles)]) @ half_axes
    return [(x, y) for x, y in outline.tolist()]


def _decode_mask(picture: str) -> np.ndarray:
    """Returns a 'mask' shape's base64 picture as bool [h, w], or raises a ValueError."""
    try:
        with images.opened(Path("a mask shape"), io.BytesIO(base64.b64decode(picture))) as image:
            return np.asarray(image.convert("L")) > 0
    except (errors.InputError, TypeError) as error:
        raise ValueError("a mask shape's picture cannot be read") from error
