"""Reads QuPath's GeoJSON export: a file for each image and of its name, in pixel coordinates."""

from pathlib import Path
from typing import Any, List

from naive_student.base import errors
from naive_student.base.migrations import JsonObject
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import folders, shapes
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import annotated_images, figures
from naive_student.input_fns.readers.annotated_images import AnnotatedImage, Drawn

LAYOUT = "images, with QuPath's .geojson export of each under its name"

_SUFFIXES = (".geojson", ".json")
_FEATURE = rb'"type"\s*:\s*"Feature'
# A map's GeoJSON, whose coordinates are no pixels, has none of these.
_OWN_KEYS = rb'"(objectType|object_type)"\s*:|"Path(Annotation|Detection|Cell)Object"'
_AREA_OF_WORK = "Region*"  # Other classes that end in a star are ones that QuPath ignores.


def detect(root: Path) -> bool:
    """Whether `root` holds GeoJSON with QuPath's keys. They follow an outline of any length."""
    paths = annotated_images.files_with(root, _SUFFIXES, _FEATURE)
    return any(annotated_images.files_with(path, _SUFFIXES, _OWN_KEYS, 1 << 24) for path in paths)


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples. Other images beside the labelled ones are unlabelled."""
    folder = root if root.is_dir() else root.parent
    finder = annotated_images.ImageFinder(folders.walk(folder, images.SUFFIXES))
    features_by_path = {}
    for path in annotated_images.files_with(root, _SUFFIXES, _FEATURE + rb"|\A\[\s*\]\s*\Z"):
        with text_files.parsing(path, "GeoJSON"):
            content = text_files.read_json(path)
            features = content if isinstance(content, list) else content.get("features", [content])
            features_by_path[path] = [(_class_name(each), each["geometry"]) for each in features]
    has_classes = any(name for features in features_by_path.values() for name, _ in features)
    annotated: List[AnnotatedImage] = []
    for path, features in features_by_path.items():
        place = path.relative_to(folder).with_suffix("")
        image, drawn = finder.find(place.as_posix(), path), Drawn()
        for number, (name, geometry) in enumerate(features, 1):
            name = name if has_classes else annotated_images.OBJECT
            if name != _AREA_OF_WORK:
                with drawn.reading(f"object {number} in {path}", name):
                    drawn.add("" if name.endswith("*") else name, _figure(path, geometry))
        if image:
            split = folders.split_named_in(str(place.parent)) or "train"
            annotated.append(AnnotatedImage(image, split, path, drawn, None))
        else:
            fix = "Save it as PNG or TIFF under that name, at its full resolution."
            annotated_images.report_missing(path, [place.name], fix, findings)
    annotated += annotated_images.unlabeled_beside(annotated)
    return annotated_images.to_dataset(annotated, [], options, findings, largest_first=True)


def _class_name(feature: JsonObject) -> str:
    """Returns a name such as 'Tumor' or 'Tumor: Positive', or '' for an unclassified object."""
    found: Any = (feature.get("properties") or {}).get("classification") or ""
    if isinstance(found, dict):
        found = found.get("name") or found["names"]
    return text_files.normalize(found if isinstance(found, str) else ": ".join(found))


def _figure(path: Path, geometry: JsonObject) -> figures.Figure:
    if any(geometry.get("plane", {}).get(axis, 0) > 0 for axis in "zt"):
        raise errors.InputError(
            f"{path} has objects on a later plane of a stack, and shapes label only the first. "
            "From QuPath, export each plane as an image of its own."
        )
    kind, coordinates = geometry["type"], geometry["coordinates"]
    if kind in ("Polygon", "MultiPolygon"):
        polygons = [coordinates] if kind == "Polygon" else coordinates
        return figures.rings([ring for polygon in polygons for ring in polygon])
    return shapes.mark([coordinates] if kind == "Point" else coordinates, kind == "LineString")
