"""Reads CVAT's own XML, 'CVAT for images' and 'CVAT for video', with the images saved beside it."""

import collections
import re
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple
from xml.etree import ElementTree

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.annotation_readers import annotated_images, figures
from naive_student.input_fns.datasets.annotation_readers.annotated_images import (
    AnnotatedImage,
    Region,
)
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders, marks
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "CVAT's annotations.xml and images/"

_LABEL_TYPES_WITH_AREA = ("any", "polygon", "mask", "ellipse")
_Element = ElementTree.Element


class _Frame(NamedTuple):
    """A listed image, with each of its shapes and the element that names that shape's class."""

    name: str
    subset: str
    size: Optional[spec.Size]
    shapes: List[Tuple[_Element, _Element]]


def _xml_files(root: Path) -> List[Path]:
    paths = folders.walk(root, (".xml",)) if root.is_dir() else [root]
    return [path for path in paths if path.suffix.lower() == ".xml" and _is_cvat(path)]


def _is_cvat(path: Path) -> bool:
    start = text_files.peek(path, 4096)
    return bool(re.search(rb"<annotations>\s*<(version|meta|image|track)\b", start))


def detect(root: Path) -> bool:
    """Whether `root` is, or holds, an XML file that starts as CVAT's do."""
    return bool(_xml_files(root))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples of every CVAT file. A subset's name gives its split."""
    folder = root if root.is_dir() else root.parent
    finder = annotated_images.ImageFinder(folders.walk(folder, images.SUFFIXES))
    annotated: List[AnnotatedImage] = []
    class_names: List[str] = []
    for path in _xml_files(root):
        document, missing = _parse(path), []
        with text_files.parsing(path, "CVAT XML"):
            class_names += _declared_names(document)
            for frame in _frames(document):
                image = finder.find(f"{frame.subset}/{frame.name}".lstrip("/"), path)
                if image is None:
                    missing.append(frame.name)
                    continue
                place = str(image.parent.relative_to(folder))
                split = folders.split_named_in(frame.subset) or folders.split_named_in(place)
                skipped: List[str] = []
                regions = list(_regions(frame, path, skipped))
                annotated.append(
                    AnnotatedImage(image, split or "train", path, regions, frame.size, skipped)
                )
        fix = "Export with 'Save images' on, or copy them into images/."
        annotated_images.report_missing(path, missing, fix, findings)
    return annotated_images.to_dataset(annotated, class_names, options, findings)


def _parse(path: Path) -> _Element:
    text = text_files.read(path)
    # CVAT writes no entities, and nested ones can expand without bound.
    if "<!ENTITY" in text:
        raise errors.InputError(
            f"{path} defines XML entities, which are not read. Export it again."
        )
    try:
        return ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise errors.InputError(f"{path} is not valid XML ({error}). Export it again.") from error


def _declared_names(document: _Element) -> List[str]:
    return [
        text_files.normalize(label.findtext("name", ""))
        for label in document.iterfind("meta/*/labels/label")
        if label.findtext("type", "any") in _LABEL_TYPES_WITH_AREA
    ]


def _frames(document: _Element) -> Iterator[_Frame]:
    # A task's or a job's own file names its subset once, and a project's at each image.
    default_subset = document.findtext("meta/*/subset") or ""
    for image in document.iterfind("image"):
        size = int(image.get("height", 0)), int(image.get("width", 0))
        subset = image.get("subset", default_subset)
        shapes = [(shape, shape) for shape in image if shape.tag != "tag"]
        yield _Frame(image.attrib["name"], subset, size if min(size) > 0 else None, shapes)

    # A track holds its shape for every frame, the interpolated ones too.
    shapes_by_frame: Dict[Tuple[str, int], List] = collections.defaultdict(list)
    for track in document.iterfind("track"):
        for shape in track:
            if shape.get("outside") != "1":
                frame = track.get("subset", default_subset), int(shape.attrib["frame"])
                shapes_by_frame[frame].append((shape, track))
    for (subset, number), shapes in shapes_by_frame.items():
        yield _Frame(f"frame_{number:06d}", subset, None, shapes)


def _regions(frame: _Frame, path: Path, skipped: List[str]) -> Iterator[Region]:
    """Yields a frame's regions from back to front, and adds the other shapes to `skipped`."""
    for shape, owner in sorted(frame.shapes, key=lambda pair: int(pair[0].get("z_order", 0))):
        try:
            name, figure = text_files.normalize(owner.attrib["label"]), _figure(shape)
        except (KeyError, ValueError):
            skipped.append(f"{shape.tag} on {frame.name} in {path}")
            continue
        group = owner.get("group_id", "0")
        yield Region(name, figure, shape.tag == "box", None if group == "0" else group)


def _figure(shape: _Element) -> figures.Figure:
    """Raises KeyError or ValueError for a shape that is malformed or of another kind."""

    def numbers(*names: str) -> List[float]:
        return [float(shape.attrib[name]) for name in names]

    degrees = float(shape.get("rotation", 0))
    if shape.tag in ("polygon", "polyline", "points"):
        pairs = (pair.split(",") for pair in shape.attrib["points"].split(";"))
        points = [(float(x), float(y)) for x, y in pairs]
        if shape.tag == "polygon":
            return figures.polygon(points)
        return marks.mark(points, is_scribble=shape.tag == "polyline")
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return figures.ellipse((x, y), (radius_x, radius_y), degrees)
    if shape.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        centre = (left + right) / 2, (top + bottom) / 2
        return figures.box((left, top), (right, bottom), degrees, pivot=centre)
    if shape.tag == "mask":
        left, top, height, width = map(int, numbers("left", "top", "height", "width"))
        runs = tuple(map(int, shape.attrib["rle"].split(",")))
        if min(runs) < 0 or sum(runs) != height * width or min(height, width) < 1:
            raise ValueError("the runs do not fill the box")
        return figures.RunLengths(top, left, (height, width), runs)
    raise ValueError("it is of another kind")
