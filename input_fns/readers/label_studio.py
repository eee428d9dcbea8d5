"""Reads Label Studio's JSON and JSON-MIN exports: polygons, ellipses, brushes and key points."""

import base64
import os
import re
import urllib.parse
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence

from naive_student.base.migrations import JsonObject
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import folders, prelabel_manifest, shapes
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import annotated_images, figures
from naive_student.input_fns.readers.annotated_images import AnnotatedImage, Drawn, ImageFinder

LAYOUT = "Label Studio's JSON export, with the images in a folder beside it"

# An uploaded file is stored as '8f3a21bc-' and its name, less the characters that URLs escape.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_LIST_OF_OBJECTS = rb"(?s)\A[^\w{\[]*\[\s*\{.*"
_TASK_KEYS = rb'"(annotations|completions|annotation_id|original_width)"\s*:'


def _json_files(root: Path) -> List[Path]:
    """Lists the files of tasks. Our own comes last, as an export beside it overrules it."""
    paths = annotated_images.files_with(root, (".json",), _LIST_OF_OBJECTS + _TASK_KEYS)
    own_tasks = _own_tasks(root)
    if own_tasks and root in (own_tasks, own_tasks.parent) and os.path.lexists(own_tasks):
        return [*(path for path in paths if path != own_tasks), own_tasks]
    return paths


def _own_tasks(root: Path) -> Optional[Path]:
    """Returns the file of tasks in a folder that we wrote. Its predictions are pre-labels."""
    folder = root if root.is_dir() else root.parent
    return folder / prelabel_manifest.LABEL_STUDIO_TASKS if prelabel_manifest.read(root) else None


def detect(root: Path) -> bool:
    """Whether `root` is, or holds, a JSON list of Label Studio's tasks."""
    return bool(_json_files(root))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples. A task that was skipped or never opened is unlabelled."""
    folder = root if root.is_dir() else root.parent
    image_paths = folders.walk(folder, images.SUFFIXES)
    finder = ImageFinder(image_paths)
    by_upload_name: Dict[str, List[Path]] = {}
    for image_path in image_paths:
        by_upload_name.setdefault(_upload_name(image_path.name), []).append(image_path)
    annotated: List[AnnotatedImage] = []
    own_tasks = _own_tasks(root)
    for path in _json_files(root):
        missing, several_count = [], 0
        exported = {item.image for item in annotated if item.drawn is not None}
        with text_files.parsing(path, "Label Studio JSON"):
            tasks = text_files.read_json(path)
            if path == own_tasks:
                tasks = [
                    {**task, "annotations": task.get("annotations") or task.get("predictions")}
                    for task in tasks
                ]
            for name, annotations in _annotations_by_image(tasks).items():
                uploads = by_upload_name.get(_upload_name(name.rpartition("/")[2]), [])
                image = finder.find(name, path) or ImageFinder.only(uploads, name, path)
                if image is None:
                    missing += [name] if annotations else []
                    continue
                if path == own_tasks and image in exported:
                    continue
                several_count += len(annotations) > 1
                places = path.relative_to(folder), image.parent.relative_to(folder)
                split = folders.split_named_in(" ".join(map(str, places))) or "train"
                values = annotations[-1] if annotations else []
                drawn = _drawn(values, f"{image.name} in {path}") if annotations else None
                annotated.append(AnnotatedImage(image, split, path, drawn, _size(values)))
        fix = "The export holds no images: copy them into a folder beside it."
        annotated_images.report_missing(path, missing, fix, findings)
        if several_count:
            findings.notes.append(
                f"Images with several annotations in {path}: {several_count}. The one marked as "
                "ground truth is used, or else the newest."
            )
    return annotated_images.to_dataset(annotated, [], options, findings)


def _upload_name(file_name: str) -> str:
    name = _UPLOAD_PREFIX.sub("", text_files.normalize(file_name).lower())
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _annotations_by_image(tasks: Sequence[JsonObject]) -> Dict[str, List[List[JsonObject]]]:
    """Returns each image's annotations by its path, the one to use last.

    An annotation is a list of values, each with its region's geometry, class and image size.
    """
    ranked: Dict[str, List] = {}
    for task in tasks:
        annotations = ranked.setdefault(_image_path(task.get("data", task)), [])
        if "data" in task:
            submitted = task.get("annotations", task.get("completions")) or []
        else:  # JSON-MIN has a row for each annotation, and a list of values for each tool.
            lists = (value for value in task.values() if isinstance(value, list))
            results = [{"value": value} for values in lists for value in values]
            is_submitted = results or task.get("annotation_id")
            submitted = [{**task, "result": results}] if is_submitted else []
        for annotation in submitted:
            if not annotation.get("was_cancelled") and not annotation.get("skipped"):
                time = annotation.get("updated_at") or annotation.get("created_at") or ""
                rank = bool(annotation.get("ground_truth")), str(time), len(annotations)
                annotations.append((rank, _values(annotation.get("result") or [])))
    return {name: [values for _, values in sorted(pairs)] for name, pairs in ranked.items()}


def _values(results: Sequence[JsonObject]) -> List[JsonObject]:
    """Joins the results that share an id, as a region and its class do when two tools set them."""
    by_id: Dict[Any, JsonObject] = {}
    for position, result in enumerate(results):
        if isinstance(result.get("value"), dict):
            by_id.setdefault(result.get("id") or position, {}).update(result, **result["value"])
    return [value for value in by_id.values() if "original_width" in value]


def _image_path(data: JsonObject) -> str:
    """Returns the path in a task's image URL. The project's author chose the key's name."""
    for url in (data.get("image"), *data.values()):
        if isinstance(url, str):
            parts = urllib.parse.urlsplit(url)
            query = dict(urllib.parse.parse_qsl(parts.query))
            path = query.get("d") or urllib.parse.unquote(parts.path)  # 'd' is in local storage.
            if "fileuri" in query:  # Cloud storage.
                path = base64.urlsafe_b64decode(query["fileuri"] + "==").decode()
            if path.lower().endswith(images.SUFFIXES):
                return path
    raise ValueError("a task names no image file")


def _size(values: Sequence[JsonObject]) -> Optional[spec.Size]:
    if not values:
        return None
    return int(values[0]["original_height"]), int(values[0]["original_width"])


def _drawn(values: Sequence[JsonObject], place: str) -> Drawn:
    drawn = Drawn()
    for value in values:
        names = [name for key in value if key.endswith("labels") for name in value[key] or ()]
        name = text_files.normalize(str(names[0])) if names else ""
        with drawn.reading(f"{value.get('type', 'a region')} on {place}", name):
            drawn.add(name, _figure(value), _is_box(value))
    return drawn


def _is_box(value: JsonObject) -> bool:
    return "width" in value and "height" in value and "x" in value


def _figure(value: JsonObject) -> figures.Figure:
    """Raises KeyError, TypeError or ValueError for a shape that is malformed or of another kind."""

    def in_pixels(x_percent: float, y_percent: float) -> figures.Point:
        return x_percent * value["original_width"] / 100, y_percent * value["original_height"] / 100

    degrees = float(value.get("rotation") or 0)
    if "rle" in value:
        return figures.LabelStudioBrush(bytes(value["rle"]))
    if "imageDataURL" in value:
        return figures.Bitmap(0, 0, base64.b64decode(value["imageDataURL"].rpartition(",")[2]))
    if "points" in value:
        return figures.polygon([in_pixels(x, y) for x, y in value["points"]])
    x, y = in_pixels(value["x"], value["y"])
    if _is_box(value):
        width, height = in_pixels(value["width"], value["height"])
        return figures.box((x, y), (x + width, y + height), degrees, pivot=(x, y))
    if "radiusX" not in value and "width" in value:  # A key point's is the size that it shows at.
        return shapes.mark([(x, y)], is_scribble=False)
    return figures.ellipse((x, y), in_pixels(value["radiusX"], value["radiusY"]), degrees)
