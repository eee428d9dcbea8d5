"""Reads the JSON export and the project file of the VGG Image Annotator (VIA), versions 1 and 2."""

import math
from pathlib import Path
from typing import Dict, List, Optional, Sequence

from naive_student.base import errors
from naive_student.base.migrations import JsonObject
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import folders, shapes
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import annotated_images, figures
from naive_student.input_fns.readers.annotated_images import AnnotatedImage, Drawn

LAYOUT = "the VGG Image Annotator's JSON export, with its images"

_KEYS = rb'"(shape_attributes|file_attributes|_via_settings)"\s*:'
# Users name their own attributes. Of several, these are taken for the class, in this order.
_CLASS_ATTRIBUTES = ("class", "label", "category", "type", "name")


def detect(root: Path) -> bool:
    """Whether `root` is, or holds, a JSON file with VIA's keys."""
    return bool(annotated_images.files_with(root, (".json",), _KEYS))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples. A file's path gives its split."""
    folder = root if root.is_dir() else root.parent
    finder = annotated_images.ImageFinder(folders.walk(folder, images.SUFFIXES))
    annotated: List[AnnotatedImage] = []
    for path in annotated_images.files_with(root, (".json",), _KEYS):
        split, missing = folders.split_named_in(str(path.relative_to(folder))) or "train", []
        with text_files.parsing(path, "VIA JSON"):
            content = text_files.read_json(path)
            entries = list(content.get("_via_img_metadata", content).values())
            attribute = _class_attribute(path, [one for each in entries for one in _regions(each)])
            for entry in entries:
                image, drawn = finder.find(entry["filename"], path), Drawn()
                for region in _regions(entry):
                    shape = region["shape_attributes"]
                    name = _values(region).get(attribute) if attribute else annotated_images.OBJECT
                    with drawn.reading(f"{shape['name']} on {entry['filename']} in {path}", name):
                        drawn.add(name or "", _figure(shape), is_box=shape["name"] == "rect")
                if image:
                    annotated.append(AnnotatedImage(image, split, path, drawn, None))
                elif _regions(entry):
                    missing.append(entry["filename"])
        annotated_images.report_missing(path, missing, "Copy them beside it.", findings)
    return annotated_images.to_dataset(annotated, [], options, findings)


def _regions(entry: JsonObject) -> List[JsonObject]:
    regions = entry["regions"]
    return list(regions.values()) if isinstance(regions, dict) else regions


def _values(region: JsonObject) -> Dict[str, str]:
    """Returns a region's attributes that are filled in. Check boxes give what is ticked."""
    values = {}
    for key, value in region.get("region_attributes", {}).items():
        words = [word for word in value if value[word]] if isinstance(value, dict) else [value]
        values[key] = text_files.normalize(" ".join(map(str, words)))
    return {key: value for key, value in values.items() if value}


def _class_attribute(path: Path, regions: Sequence[JsonObject]) -> Optional[str]:
    """Returns the attribute that holds the class, or None if the regions have none."""
    keys = sorted({key for region in regions for key in _values(region)})
    usual = [key for word in _CLASS_ATTRIBUTES for key in keys if key.lower() == word]
    if len(keys) > 1 and not usual:
        raise errors.InputError(
            f"The regions in {path} have the attributes {errors.short_list(keys)}. In VIA, rename "
            "the one that holds the class to 'class', and export again."
        )
    return next(iter(usual or keys), None)


def _figure(shape: JsonObject) -> figures.Figure:
    kind = shape["name"]
    if kind in ("polygon", "polyline"):
        points = list(zip(shape["all_points_x"], shape["all_points_y"]))
        return figures.polygon(points) if kind == "polygon" else shapes.mark(points, True)
    if kind == "rect":
        x, y = shape["x"], shape["y"]
        return figures.box((x, y), (x + shape["width"], y + shape["height"]))
    centre = shape["cx"], shape["cy"]
    if kind == "point":
        return shapes.mark([centre], is_scribble=False)
    radii = (shape["r"], shape["r"]) if kind == "circle" else (shape["rx"], shape["ry"])
    return figures.ellipse(centre, radii, math.degrees(shape.get("theta", 0)))
