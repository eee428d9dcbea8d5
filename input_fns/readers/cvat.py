"""Reads CVAT's own XML, 'CVAT for images' and 'CVAT for video', with the images saved beside it."""

import collections
import re
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple
from xml.etree import ElementTree

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import folders, shapes
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import annotated_images, figures
from naive_student.input_fns.readers.annotated_images import AnnotatedImage, Drawn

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
    start = rb"<annotations>\s*<(version|meta|image|track)\b"
    return annotated_images.files_with(root, (".xml",), start, 4096)


def detect(root: Path) -> bool:
    """Whether `root` is, or holds, an XML file that starts as CVAT's do."""
    return bool(_xml_files(root))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples of every CVAT file. A subset's name gives its split."""
    folder = root if root.is_dir() else root.parent
    image_paths = folders.walk(folder, images.SUFFIXES)
    finder = annotated_images.ImageFinder(image_paths)
    annotated: List[AnnotatedImage] = []
    class_names: List[str] = []
    for path in _xml_files(root):
        document, missing = _parse(path), []
        with text_files.parsing(path, "CVAT XML"):
            class_names += _declared_names(document)
            for frame in _frames(document, _frame_names(document, path, image_paths)):
                image = finder.find(f"{frame.subset}/{frame.name}".lstrip("/"), path)
                if image is None:
                    missing.append(frame.name)
                    continue
                place = str(image.parent.relative_to(folder))
                split = folders.split_named_in(frame.subset) or folders.split_named_in(place)
                drawn = _drawn(frame, path)
                annotated.append(AnnotatedImage(image, split or "train", path, drawn, frame.size))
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


def _frame_names(document: _Element, path: Path, image_paths: List[Path]) -> Dict[int, str]:
    """Names the frames that tracks are on, where those are not CVAT's own frame_000000 and so on.

    A track counts frames. In a task made of images they go by the order of their names.
    """
    if document.find("track") is None or document.find("meta/*/size") is None:
        return {}
    first = int(document.findtext("meta/*/start_frame") or 0)
    skipped = {path.parent / name for name in folders.UNLABELED_FOLDERS}
    own = [
        each
        for each in image_paths
        if path.parent in each.parents and skipped.isdisjoint(each.parents)
    ]
    if not own or any(each.stem == f"frame_{first:06d}" for each in own):
        return {}
    names = sorted(each.relative_to(path.parent).as_posix() for each in own)
    by_number = sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
    is_complete = len(names) == int(document.findtext("meta/*/size") or 0)
    if is_complete and names == by_number and not document.findtext("meta/*/frame_filter"):
        return dict(enumerate(names, first))
    if is_complete or document.findtext("meta/*/mode") == "annotation":
        raise errors.InputError(
            f"{path} has tracks, which count frames, and it is unclear which image is which "
            "frame. Export it as 'CVAT for images', which names each."
        )
    return {}


def _frames(document: _Element, frame_names: Dict[int, str]) -> Iterator[_Frame]:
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
        yield _Frame(frame_names.get(number, f"frame_{number:06d}"), subset, None, shapes)


def _drawn(frame: _Frame, path: Path) -> Drawn:
    drawn = Drawn()
    for shape, owner in sorted(frame.shapes, key=lambda pair: int(pair[0].get("z_order", 0))):
        name, group = text_files.normalize(owner.get("label", "")), owner.get("group_id", "0")
        with drawn.reading(f"{shape.tag} on {frame.name} in {path}", name):
            drawn.add(name, _figure(shape), shape.tag == "box", None if group == "0" else group)
    return drawn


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
        return shapes.mark(points, is_scribble=shape.tag == "polyline")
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
        if sum(runs) == (height + 1) * (width + 1):  # Some versions write the box one pixel short.
            height, width = height + 1, width + 1
        return figures.run_lengths(top, left, (height, width), runs)
    if shape.tag == "skeleton":
        raise figures.NoAreaError(shape.tag)
    raise ValueError("it is of an unknown kind")
