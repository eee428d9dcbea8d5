"""Reads V7's Darwin JSON 2.0: a file for each image, with polygons, ellipses and painted masks."""

import math
from pathlib import Path
from typing import List, Sequence

from naive_student.base import errors
from naive_student.base.migrations import JsonObject
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import folders, shapes
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import annotated_images, figures

LAYOUT = "V7's Darwin JSON 2.0 for each image, and the images"

_KEYS = rb'"slot_names?"\s*:'
_KINDS = ("polygon", "ellipse", "mask", "line", "keypoint", "bounding_box")


def _json_files(root: Path) -> List[Path]:
    """Darwin's client keeps every release that it has pulled, and links to the latest."""
    latest = root / "releases/latest"
    return annotated_images.files_with(latest if latest.is_dir() else root, (".json",), _KEYS)


def detect(root: Path) -> bool:
    """Whether `root` holds a JSON file with Darwin's keys."""
    return bool(_json_files(root))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples. An item's folder gives its split."""
    folder = root if root.is_dir() else root.parent
    finder = annotated_images.ImageFinder(folders.walk(folder, images.SUFFIXES))
    annotated: List[annotated_images.AnnotatedImage] = []
    for path in _json_files(root):
        with findings.collecting(), text_files.parsing(path, "Darwin JSON 2.0"):
            content = text_files.read_json(path)
            item, annotations = content["item"], content["annotations"]
            if [slot.get("type", "image") for slot in item["slots"]] != ["image"]:
                raise errors.InputError(
                    f"{path} is for a video or for several files, which are not read. In Darwin, "
                    "upload each frame as an image, and export those."
                )
            slot, place = item["slots"][0], item.get("path") or "/"
            size, drawn = (int(slot["height"]), int(slot["width"])), annotated_images.Drawn()
            for annotation in annotations:
                if "tag" in annotation or "raster_layer" in annotation:
                    continue
                kind = next((kind for kind in _KINDS if kind in annotation), "a shape")
                name = text_files.normalize(annotation["name"])
                with drawn.reading(f"{kind} in {path}", name):
                    figure = _figure(kind, annotation, annotations, size)
                    drawn.add(name, figure, is_box=kind == "bounding_box")
            image = finder.find(f"{place.strip('/')}/{item['name']}", path)
            if image:
                split = folders.split_named_in(place) or "train"
                annotated.append(annotated_images.AnnotatedImage(image, split, path, drawn, size))
            else:
                annotated_images.report_missing(path, [item["name"]], "Pull them too.", findings)
    annotated += annotated_images.unlabeled_beside(annotated)
    return annotated_images.to_dataset(annotated, [], options, findings, largest_first=True)


def _point(fields: JsonObject) -> figures.Point:
    return fields["x"], fields["y"]


def _figure(
    kind: str, annotation: JsonObject, annotations: Sequence[JsonObject], size: spec.Size
) -> figures.Figure:
    shape = annotation[kind]
    if kind == "polygon":
        paths = shape.get("paths") or [shape["path"]]
        return figures.rings([list(map(_point, path)) for path in paths])
    if kind == "ellipse":
        degrees = math.degrees(shape.get("angle", 0))
        return figures.ellipse(_point(shape["center"]), _point(shape["radius"]), degrees)
    if kind == "bounding_box":
        return figures.box(_point(shape), (shape["x"] + shape["w"], shape["y"] + shape["h"]))
    if kind != "mask":
        return shapes.mark(list(map(_point, shape.get("path", [shape]))), kind == "line")
    # All of an image's masks share one layer, which alternates a mask's number and a run's length.
    (layer,) = (each["raster_layer"] for each in annotations if "raster_layer" in each)
    number, runs = layer["mask_annotation_ids_mapping"][annotation["id"]], [0]
    for value, length in zip(layer["dense_rle"][::2], layer["dense_rle"][1::2]):
        is_inside = len(runs) % 2 == 0
        runs += [0] if (value == number) != is_inside else []
        runs[-1] += length
    return figures.run_lengths(0, 0, size, runs)
