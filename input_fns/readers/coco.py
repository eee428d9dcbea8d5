"""Reads COCO instance segmentation data: polygons and run-length masks, with crowds."""

import dataclasses
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

import numpy as np

from naive_student.base.migrations import JsonObject
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import drawing, shapes
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import coco_files
from naive_student.input_fns.readers.coco_files import Image

LAYOUT = "images and a COCO .json for each split, with segmentations"
_TOO_FEW_POINTS = "polygons of fewer than three points"
_MAX_FRACTION = 1.1  # An outline may overshoot the edge.


class _Fractions(NamedTuple):
    """Polygons whose coordinates are fractions of the image's sides, as some scripts write them."""

    polygons: List[Any]


def detect(root: Path) -> bool:
    """Whether `root` is or holds a COCO file of objects. `read` refuses one of boxes alone."""
    return any(coco_files.candidates(root, key) for key in ("segmentation", "bbox"))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes, and each image with its shapes."""
    json_files, skipped = coco_files.select(root, "segmentation", options, findings)
    if not json_files:
        findings.raise_problems()
    contents = {path: text_files.read_json(path) for path in json_files.values()}
    categories = _without_project_category(coco_files.categories(contents), contents, findings)
    names = [category["name"] for category in categories.values()]
    classes, indices, uncovered = shapes.classes_with_background(names, options)
    index_by_category = dict(zip(categories, indices))
    finder = coco_files.ImageFinder(root)
    with text_files.parsing(next(iter(contents), root), "COCO JSON"):
        objects = [entry for content in contents.values() for entry in content["annotations"]]
        has_no_crowds = coco_files.crowds_are_instances(objects, options, findings)
    splits = {}
    for split, path in json_files.items():
        samples, converter = [], _Converter(path, index_by_category, uncovered, has_no_crowds)
        with findings.collecting(), text_files.parsing(path, "COCO JSON"):
            for image in finder.annotated_images(path, split, contents[path], findings):
                with findings.collecting():
                    samples.append(spec.Sample(image.name, image.path, converter.to_label(image)))
        converter.odd_shapes.report(path, findings)
        splits[split] = tuple(samples)
    return spec.DatasetSpec(classes, splits, other_files=tuple(contents), skipped=skipped)


def _without_project_category(
    categories: Dict[int, JsonObject], contents: Dict[Path, JsonObject], findings: Findings
) -> Dict[int, JsonObject]:
    """Drops the unused category that Roboflow names after a project, and puts above the others."""
    used_ids = set()
    for path, content in contents.items():
        with text_files.parsing(path, "COCO JSON"):
            used_ids |= {int(annotation["category_id"]) for annotation in content["annotations"]}
    parents = [text_files.normalize(str(each.get("supercategory"))) for each in categories.values()]
    names = [category["name"] for category in categories.values()]
    kept = {}
    for (category_id, category), name, parent in zip(categories.items(), names, parents):
        # One that shares a child's name is that class, and gives it its place in the order.
        is_project = parent == "none" != name and name in parents and names.count(name) == 1
        if is_project and category_id not in used_ids:
            findings.notes.append(
                f"The category '{name}' is only the parent of others, so it is no class."
            )
        else:
            kept[category_id] = category
    return kept


@dataclasses.dataclass
class _Converter:
    """Turns the annotations in the file `path` into labels, and counts the odd shapes."""

    path: Path
    index_by_category: Dict[int, int]
    uncovered: int
    has_no_crowds: bool
    odd_shapes: shapes.OddShapes = dataclasses.field(default_factory=shapes.OddShapes)

    def to_label(self, image: Image) -> Optional[shapes.Shapes]:
        """Numbers an image's instances. An odd shape's `bbox` becomes void, or else the background.

        Returns:
          The label, or None if there were annotations and all of them had to be left out.
        """
        outlines, instance_count, outside = [], 0, self.uncovered
        for annotation in image.annotations:
            index = coco_files.class_index(self.path, annotation, self.index_by_category)
            segmentation = _with_flat_polygons(annotation.get("segmentation"))
            fault = _find_fault(segmentation, annotation.get("bbox"), image)
            if fault is None:
                self.odd_shapes.sound_count += 1
                segmentation = _as_fractions(segmentation) or segmentation
            else:
                box = _box_outline(annotation, image)
                if box and fault == _TOO_FEW_POINTS and _spans(segmentation, box):
                    box = None
                location = f"annotation {annotation.get('id')} of {image.path.name} in {self.path}"
                outcome = shapes.Outcome.of(box is not None, is_stray=fault == _TOO_FEW_POINTS)
                outside = spec.NO_CLASS if outcome is shapes.Outcome.REST_IS_VOID else outside
                self.odd_shapes.add(location, fault, outcome)
                if box is not None:
                    outlines.append(shapes.Shape(spec.NO_CLASS, 0, [box]))
            # A stray click covers nothing. It keeps its number, as the others' are in digests.
            if fault in (None, _TOO_FEW_POINTS):
                is_crowd = coco_files.is_crowd(annotation) and not self.has_no_crowds
                instance_count += 0 if is_crowd else 1
                instance = 0 if is_crowd else instance_count
                outlines.append(shapes.Shape(index, instance, segmentation))
        if image.annotations and not outlines:
            return None
        return shapes.Shapes(
            self.path, tuple(outlines), _draw_coco, outside, image.size, largest_first=True
        )


def _as_fractions(segmentation: Any) -> Optional[_Fractions]:
    """Recognises sound polygons that, in pixels, would all lie within the image's first one."""
    if isinstance(segmentation, dict):
        return None
    polygons = [polygon for polygon in _polygons(segmentation) if len(polygon) >= 6]
    are_small = all(float(number) < _MAX_FRACTION for polygon in polygons for number in polygon)
    fractions = (float(number) % 1 for polygon in polygons for number in polygon)
    return _Fractions(polygons) if are_small and any(fractions) else None


def _with_flat_polygons(segmentation: Any) -> Any:
    """Rewrites polygons that are lists of [x, y] pairs as [x, y, x, y, …]."""

    def flat(polygon: Any) -> Any:
        are_pairs = isinstance(polygon, list) and all(
            isinstance(point, list) and len(point) == 2 for point in polygon
        )
        return [number for point in polygon for number in point] if are_pairs else polygon

    polygons = flat(segmentation)
    return [flat(polygon) for polygon in polygons] if isinstance(polygons, list) else polygons


def _polygons(segmentation: List[Any]) -> List[Any]:
    """Returns a list of polygons, also where a single one stands without that list."""
    return segmentation if isinstance(segmentation[0], list) else [segmentation]


def _find_fault(segmentation: Any, bbox: Any, image: Image) -> Optional[str]:
    """Says, in the plural, why a segmentation cannot be drawn. None if it can."""
    if not segmentation or segmentation in ([[]], bbox, [bbox]):
        return "boxes without an outline" if bbox else "annotations without an outline"
    try:
        if isinstance(segmentation, dict):
            height, width = segmentation["size"]
            lengths = _run_lengths(segmentation["counts"])
            fills_own_size = lengths.sum() == height * width and lengths.min() >= 0
            fits = fills_own_size and image.size in (None, (height, width))
            return None if fits else "run-length masks that do not fill their image"
        polygons = [polygon for polygon in _polygons(segmentation) if len(polygon) >= 6]
        if not polygons:
            return _TOO_FEW_POINTS
        points = np.concatenate([np.array(each, float).reshape(-1, 2) for each in polygons])
        if points.size != sum(map(len, polygons)):
            raise ValueError("a polygon holds lists")
    except (KeyError, TypeError, ValueError, OverflowError):
        return "segmentations that are neither x y pairs nor run lengths"
    is_near = shapes.is_near_image(points, image.path, image.size)
    return None if is_near else "polygons far outside their image"


def _box_outline(annotation: JsonObject, image: Image) -> Optional[List[float]]:
    """Returns an annotation's `bbox` as a polygon, or None if it has none that can be drawn."""
    try:
        left, top, width, height = map(float, annotation["bbox"])
    except (KeyError, TypeError, ValueError):
        return None
    outline = [left, top, left + width, top, left + width, top + height, left, top + height]
    is_near = shapes.is_near_image(np.array(outline), image.path, image.size)
    return outline if width and height and is_near else None


def _spans(segmentation: List[Any], box: List[float]) -> bool:
    """Whether one or two points are all that a box bounds, and not the remains of an outline."""
    try:
        points = np.concatenate([np.array(each, float) for each in _polygons(segmentation)])
        extent = np.ptp(points.reshape(-1, 2), axis=0)
    except (TypeError, ValueError):
        return False
    return bool((np.subtract(box[4:6], box[:2]) <= extent + 2).all())


def _draw_coco(segmentation: Any, size: spec.Size) -> drawing.Patch:
    """Rasterises polygons or a run-length mask."""
    if isinstance(segmentation, _Fractions):
        points = (np.array(each, float).reshape(-1, 2) for each in segmentation.polygons)
        return drawing.polygons([(each * size[::-1]).ravel().tolist() for each in points], size)
    if not isinstance(segmentation, dict):
        return drawing.polygons(_polygons(segmentation), size)
    if tuple(segmentation["size"]) != size:
        raise ValueError(f"a run-length mask does not fill its image of {images.format_size(size)}")
    return drawing.runs(_run_lengths(segmentation["counts"]), size)


def _run_lengths(counts: Any) -> np.ndarray:
    if isinstance(counts, str):
        return drawing.decompress_runs(counts.encode())
    return np.array([int(count) for count in counts], np.int64)
