"""Reads a Supervisely project: meta.json, and for each of its data sets img/ and ann/."""

import base64
import dataclasses
import zlib
from pathlib import Path
from typing import List, Optional

from naive_student.base.migrations import JsonObject
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import folders
from naive_student.input_fns.media import text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import annotated_images, figures
from naive_student.input_fns.readers.annotated_images import AnnotatedImage, Drawn

LAYOUT = "Supervisely's meta.json, and <dataset>/img/ with <dataset>/ann/"

_SHAPES_WITH_AREA = ("any", "polygon", "bitmap", "alpha_mask")
_PNG_START = b"\x89PNG"
_MAX_PNG_BYTES = 1 << 28


def _meta_file(root: Path) -> Optional[Path]:
    """The downloaded archive holds the project's folder, so that may lie one level down."""
    candidates = [folders.child(folder, "meta.json") for folder in (root, *folders.children(root))]
    return next(filter(None, candidates), None)


def _annotation_folders(project: Path) -> List[Path]:
    parents = {path.parent for path in folders.walk(project, (".json",))}
    return sorted(folder for folder in parents if folder.name == "ann")


def detect(root: Path) -> bool:
    """Whether `root` has a meta.json and an ann/ folder of JSON files."""
    meta = _meta_file(root)
    return bool(meta and _annotation_folders(meta.parent))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples. A data set's name gives its split."""
    meta = _meta_file(root)
    assert meta is not None
    with text_files.parsing(meta, "Supervisely meta data"):
        class_names = [
            text_files.normalize(entry["title"])
            for entry in text_files.read_json(meta)["classes"]
            if entry.get("shape", "any") in _SHAPES_WITH_AREA
        ]
    annotated: List[AnnotatedImage] = []
    for folder in _annotation_folders(meta.parent):
        split = folders.split_named_in(str(folder.relative_to(meta.parent))) or "train"
        image_paths = folders.images_in(folders.child(folder.parent, "img"), findings)
        label_paths = folders.by_name(folders.walk(folder, (".json",)), folder, findings)
        for _, image, path in folders.pair(image_paths, label_paths, findings):
            if path is None:
                annotated.append(AnnotatedImage(image, split, meta, None, None))
                continue
            with findings.collecting(), text_files.parsing(path, "Supervisely JSON"):
                content = text_files.read_json(path)
                size = int(content["size"]["height"]), int(content["size"]["width"])
                drawn = _drawn(content["objects"], path)
                annotated.append(AnnotatedImage(image, split, path, drawn, size))
    dataset = annotated_images.to_dataset(annotated, class_names, options, findings)
    return dataclasses.replace(dataset, other_files=(meta, *dataset.other_files))


def _drawn(objects: List[JsonObject], path: Path) -> Drawn:
    drawn = Drawn()
    for entry in objects:
        # Old projects leave the type out.
        kind = entry.get("geometryType") or ("bitmap" if entry.get("bitmap") else "polygon")
        name = text_files.normalize(entry.get("classTitle") or "")
        with drawn.reading(f"{kind} in {path}", name):
            drawn.add(name, _figure(kind, entry), kind == "rectangle", entry.get("instance"))
    return drawn


def _figure(kind: str, entry: JsonObject) -> figures.Figure:
    """Supervisely's coordinates number pixels, and its outlines are part of their shapes."""
    if kind in ("bitmap", "alpha_mask"):
        png = base64.b64decode(entry["bitmap"]["data"])
        if not png.startswith(_PNG_START):
            png = zlib.decompressobj().decompress(png, _MAX_PNG_BYTES)
        left, top = map(int, entry["bitmap"]["origin"])
        return figures.Bitmap(top, left, png)
    if kind == "rectangle":
        (left, top), (right, bottom) = entry["points"]["exterior"]
        return figures.box((left, top), (right + 1, bottom + 1))
    if kind == "polygon":
        outlines = [entry["points"]["exterior"], *entry["points"].get("interior", ())]
        holes = (figures.polygon(hole).points for hole in outlines[1:] if len(hole) >= 3)
        return figures.PixelPolygon(figures.polygon(outlines[0]).points, tuple(holes))
    if kind in ("point", "line", "graph"):
        raise figures.NoAreaError(kind)
    raise ValueError("it is of an unknown kind")
