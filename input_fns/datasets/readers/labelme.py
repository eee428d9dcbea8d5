"""labelme: a JSON file of shapes beside each image, or holding the image itself."""

import base64
import io
import math
import re
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import numpy as np
from PIL import Image, ImageDraw

from naive_student import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import class_lists, folders, shapes
from naive_student.input_fns.media import cache, images, text_files
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "images with a labelme .json beside each (labels.txt is optional)"

_IGNORE = "__ignore__"
# labelme's own export draws lines and points at these sizes, in pixels.
_LINE_WIDTH = 10
_POINT_RADIUS = 5


def _is_labelme(path: Path) -> bool:
    with open(path, "rb") as stream:
        return bool(
            re.search(
                rb'"(shapes|imagePath|imageData)"\s*:', stream.read(1 << 16).replace(b"\0", b"")
            )
        )


def _json_files(root: Path) -> List[Path]:
    unlabeled = folders.unlabeled(root)
    return [
        path for path in folders.walk(root, (".json",)) if not set(unlabeled) & set(path.parents)
    ]


def detect(root: Path) -> bool:
    return any(_is_labelme(path) for path in _json_files(root))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    found = []
    for path in _json_files(root):
        # A broken file beside an image is a label too, and must not pass for "no label".
        if _is_labelme(path) or _beside(path):
            with findings.collecting(), text_files.structure(path, "labelme JSON"):
                content = text_files.read_json(path)
                size = content.get("imageHeight"), content.get("imageWidth")
                declared = (int(size[0]), int(size[1])) if all(size) else None
                drawn = [(text_files.clean(shape["label"]), shape) for shape in content["shapes"]]
                found.append((path, _image(path, content), declared, drawn))
    listed = folders.child(root, "labels.txt", "classes.txt")
    if listed:
        names = [entry.name for entry in class_lists.read_plain(listed)]
    else:
        names = sorted({name for *_, drawn in found for name, _ in drawn})
    names = [name for name in names if name != _IGNORE]
    classes, indices, uncovered = shapes.classes_with_background(names, options)
    index_of = {**dict(zip(names, indices)), _IGNORE: spec.NO_CLASS}

    by_split: Dict[str, Dict[Path, Tuple[Path, Optional[spec.Label]]]] = {}

    def add(place: Path, image: Path, label: Optional[spec.Label]) -> None:
        split = folders.split_named_in(str(place.relative_to(root).parent)) or "train"
        by_split.setdefault(split, {})[place] = image, label

    for path, image, declared, drawn in found:
        with findings.collecting():
            add(
                path,
                image,
                shapes.Shapes(
                    path,
                    _shapes(path, drawn, index_of, classes),
                    _draw_labelme,
                    uncovered,
                    declared,
                ),
            )
    used = {image.resolve() for _, image, _, _ in found}
    for folder in sorted({image.resolve().parent for _, image, _, _ in found}):
        if root.resolve() in (folder, *folder.parents):
            for path in folders.entries(root / folder.relative_to(root.resolve())):
                if path.suffix.lower() in images.SUFFIXES and path.resolve() not in used:
                    add(path, path, None)
    splits = {}
    for split, entries in by_split.items():
        named = folders.by_name(entries, folders.common_parent(list(entries)), findings)
        splits[split] = tuple(spec.Sample(name, *entries[place]) for name, place in named.items())
    return spec.DatasetSpec(classes, splits)


def _beside(path: Path) -> Optional[Path]:
    suffixes = [*images.SUFFIXES, *(suffix.upper() for suffix in images.SUFFIXES)]
    return next((path.with_suffix(s) for s in suffixes if path.with_suffix(s).is_file()), None)


def _image(path: Path, content: Dict[str, Any]) -> Path:
    written = (content.get("imagePath") or "").replace("\\", "/")
    named = path.parent / written
    image = named if named.suffix.lower() in images.SUFFIXES and named.is_file() else _beside(path)
    if image:
        return image
    if not content.get("imageData"):
        raise errors.InputError(
            f"{path} is a label with no image: '{written}' does not exist. Add the image, or "
            "remove the label."
        )
    data = base64.b64decode(content["imageData"])
    with images.opened(path, io.BytesIO(data)) as embedded:
        embedded.load()
    extracted = files.cache_path("embedded", files.digest_of(content["imageData"]), ".image")
    if not cache.present(extracted):
        with files.replacing(extracted, durable=False) as temporary:
            temporary.write_bytes(data)
    return extracted


def _shapes(
    path: Path,
    drawn: List[Tuple[str, Any]],
    index_of: Dict[str, int],
    classes: Tuple[spec.Class, ...],
) -> Tuple[shapes.Shape, ...]:
    numbers: Dict[Tuple[str, str], int] = {}
    found = []
    for place, (name, shape) in enumerate(drawn):
        if name not in index_of:
            raise errors.InputError(
                f"{path} uses the label '{name}', which the class list lacks. "
                f"{errors.suggest(name, index_of)} Correct it, or add it to the list."
            )
        index, group = index_of[name], shape.get("group_id")
        instance = 0
        if index != spec.NO_CLASS and classes[index].is_thing:
            identity = name, f"shape {place}" if group is None else f"group {group}"
            instance = numbers.setdefault(identity, len(numbers) + 1)
        geometry = shape.get("shape_type") or "polygon", shape.get("points"), shape.get("mask")
        found.append(shapes.Shape(index, instance, geometry))
    return tuple(found)


def _draw_labelme(geometry: Any, size: spec.Size) -> np.ndarray:
    kind, listed, bitmap = geometry
    points = [(float(x), float(y)) for x, y in listed]
    if not np.abs(points).max() <= 10 * max(size) + 1000:
        raise ValueError(f"a {kind} lies far outside the image")
    canvas = Image.new("1", size[::-1])
    pen = ImageDraw.Draw(canvas)
    x, y = points[0]
    if kind in ("polygon", "oriented_rectangle", "rotation") or (
        kind == "rectangle" and len(points) == 4
    ):
        if len(points) < 3:
            raise ValueError(f"a polygon has only {len(points)} points")
        pen.polygon(points, fill=1, outline=1)
    elif kind == "rectangle":
        pen.rectangle([*np.min(points, axis=0), *np.max(points, axis=0)], fill=1, outline=1)
    elif kind in ("circle", "point"):
        radius = (
            math.hypot(points[1][0] - x, points[1][1] - y) if kind == "circle" else _POINT_RADIUS
        )
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], fill=1, outline=1)
    elif kind in ("line", "linestrip"):
        pen.line(points, fill=1, width=_LINE_WIDTH)
    elif kind == "mask":
        try:
            with images.opened(Path("a mask shape"), io.BytesIO(base64.b64decode(bitmap))) as patch:
                canvas.paste(
                    1, (int(x), int(y)), Image.fromarray(np.asarray(patch.convert("L")) > 0)
                )
        except errors.InputError as error:
            raise ValueError("a mask shape's picture cannot be read") from error
    else:
        raise ValueError(f"the shape type '{kind}' is unknown")
    return np.asarray(canvas.convert("L")) > 0
