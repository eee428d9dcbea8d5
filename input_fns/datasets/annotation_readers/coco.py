"""Reads COCO instance segmentation data: polygons and run-length masks, with crowds."""

from pathlib import Path
from typing import Any, Dict, List

import numpy as np

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.annotation_readers import coco_files
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import drawing, shapes
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.migrations import JsonObject

LAYOUT = "images and a COCO .json for each split, with segmentations"


def detect(root: Path) -> bool:
    """Whether `root` is or holds a COCO file with segmentations."""
    return bool(coco_files.candidates(root, "segmentation"))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes, and each image with its shapes."""
    json_files = coco_files.by_split(root, "segmentation", options, findings)
    contents = {path: text_files.read_json(path) for _, path in json_files}
    categories = coco_files.categories(contents)
    names = [category["name"] for category in categories.values()]
    classes, indices, uncovered = shapes.classes_with_background(names, options)
    index_by_category = dict(zip(categories, indices))
    finder = coco_files.ImageFinder(root)
    splits = {}
    for split, path in json_files:
        samples = []
        with findings.collecting(), text_files.parsing(path, "COCO JSON"):
            annotated = finder.annotated_images(path, split, contents[path], findings)
            for name, image, size, annotations in annotated:
                with findings.collecting():
                    image_shapes = _to_shapes(path, annotations, index_by_category)
                    label = shapes.Shapes(
                        path, tuple(image_shapes), _draw_coco, uncovered, size, largest_first=True
                    )
                    samples.append(spec.Sample(name, image, label))
        splits[split] = tuple(samples)
    return spec.DatasetSpec(classes, splits)


def _to_shapes(
    path: Path, annotations: List[JsonObject], index_by_category: Dict[int, int]
) -> List[shapes.Shape]:
    image_shapes, instance_count = [], 0
    for annotation in annotations:
        if not annotation.get("segmentation"):
            raise errors.InputError(
                f"{path}: annotation {annotation.get('id')} has no segmentation, so its object "
                "would count as background. Outline it, or remove it."
            )
        is_crowd = bool(int(annotation.get("iscrowd") or 0))
        instance_count += 0 if is_crowd else 1
        index = coco_files.class_index(path, annotation, index_by_category)
        instance = 0 if is_crowd else instance_count
        image_shapes.append(shapes.Shape(index, instance, annotation["segmentation"]))
    return image_shapes


def _draw_coco(segmentation: Any, size: spec.Size) -> drawing.Patch:
    """Rasterises polygons or a run-length mask."""
    if not isinstance(segmentation, dict):
        is_flat = not isinstance(segmentation[0], list)
        return drawing.polygons([segmentation] if is_flat else segmentation, size)
    if tuple(segmentation["size"]) != size:
        raise ValueError(f"a run-length mask does not fill its image of {images.format_size(size)}")
    return drawing.runs(_run_lengths(segmentation["counts"]), size)


def _run_lengths(counts: Any) -> np.ndarray:
    if isinstance(counts, str):
        return drawing.decompress_runs(counts.encode())
    return np.array([int(count) for count in counts], np.int64)
