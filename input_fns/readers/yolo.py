"""Reads YOLO segmentation data: a text file of polygons for each image.

A YAML file names the classes and splits. Label Studio's export has classes.txt in its place.
"""

from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import drawing, folders, prelabel_manifest, shapes
from naive_student.input_fns.media import text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import coco_files, labelme, yolo_files

_BOX_NUMBERS = 4  # The centre's x and y, the width and the height.
_CORNER_TOLERANCE = 0.002  # Of the image's side, for rounded coordinates.

LAYOUT = "data.yaml or classes.txt with the class names, images/ and labels/*.txt"


class Row(NamedTuple):
    """One line of a label file.

    Attributes:
      location: The file and line number, for messages.
      class_index: Into the data set's classes.
      numbers: What follows the class. Coordinates are fractions of the image's sides.
    """

    location: str
    class_index: int
    numbers: List[float]


def read_rows(path: Path, index_by_id: Dict[int, int]) -> List[Row]:
    """Parses a label file.

    Raises:
      InputError: If a line holds more than numbers, or has a class that `index_by_id` lacks.
    """
    rows = []
    for location, line in text_files.lines(path):
        with text_files.parsing(location, "as 'class x y x y x y …'"):
            class_id, *numbers = map(float, line.split())
        if class_id not in index_by_id:
            raise errors.InputError(
                f"{location} has the unknown class {class_id:g}. Correct it, or add it to the "
                "list of class names."
            )
        rows.append(Row(location, index_by_id[int(class_id)], numbers))
    return rows


def check_task(
    source: Path, rows: Sequence[Row], keypoint_numbers: Optional[int], confirmation: str
) -> None:
    """Looks for the labels of other tasks, whose lines could pass for polygons.

    Args:
      source: The file that describes the data set, for messages.
      rows: All of the data set's.
      keypoint_numbers: How many numbers the keypoints take, if `source` has a `kpt_shape`.
      confirmation: The step by which to say that turned rectangles are outlines. Empty if it has
        been taken.

    Raises:
      InputError: If the rows are boxes with keypoints, or may be oriented boxes.
    """
    lengths = {len(row.numbers) for row in rows}
    is_declared = keypoint_numbers and lengths == {_BOX_NUMBERS + keypoint_numbers}
    if rows and (is_declared or all(_has_visibility_flags(row.numbers) for row in rows)):
        raise errors.InputError(
            f"{source} is a pose data set: its lines hold a box and keypoints ({rows[0].location})"
            ", which are no polygons. Outline the objects, and export them for segmentation."
        )
    if lengths == {8} and confirmation:
        corners = np.reshape([row.numbers for row in rows], (-1, 4, 2))
        sides = np.roll(corners, -1, axis=1) - corners
        # In fractions of the sides, a turned rectangle becomes a parallelogram.
        is_box = np.abs(sides[:, 0] + sides[:, 2]).max(axis=1) < _CORNER_TOLERANCE
        is_turned = np.abs(sides[:, 0]).min(axis=1) > _CORNER_TOLERANCE
        if is_box.mean() > 0.5 and (is_box & is_turned).any():
            raise errors.InputError(
                f"The labels of {source} look like oriented boxes (OBB): each is a turned "
                "rectangle. Outline the objects, and export them for segmentation. If these are "
                f"their outlines, {confirmation}."
            )


def _has_visibility_flags(numbers: List[float]) -> bool:
    """Whether a box is followed by 'x y visibility' triples, with a visibility of 0, 1 or 2."""
    flags = numbers[_BOX_NUMBERS + 2 :: 3]
    are_triples = (len(numbers) - _BOX_NUMBERS) % 3 == 0
    # A polygon along the image's edges has coordinates of 0 and 1 too, but never 2.
    return are_triples and set(flags) <= {0, 1, 2} and (2 in flags or len(flags) > 4)


def to_label(
    path: Path, rows: Sequence[Row], uncovered: int, odd_shapes: shapes.OddShapes
) -> Optional[shapes.Shapes]:
    """Makes one image's label. An odd row's box becomes void, or else all that is uncovered.

    Args:
      path: The label file.
      rows: Its lines.
      uncovered: The class index of pixels outside every shape.
      odd_shapes: Counts the rows.

    Returns:
      The label, or None if there were rows and all of them had to be left out.
    """
    outlines, instance_count = [], 0
    for location, class_index, numbers in rows:
        fault, box = None, None
        # A last odd number is a prediction's confidence or a track's id, or a lost coordinate.
        coordinates = numbers[: len(numbers) // 2 * 2]
        if not all(-0.5 <= number <= 1.5 for number in coordinates):
            fault = "lines whose coordinates are not fractions of the image's width and height"
        elif len(coordinates) < _BOX_NUMBERS:
            fault = "lines of fewer than four coordinates"
        elif len(coordinates) == _BOX_NUMBERS:
            centre, half = np.array(coordinates[:2]), np.array(coordinates[2:]) / 2
            fault, box = "boxes without an outline", _box_around([centre - half, centre + half])
        elif len(numbers) % 2:
            fault, box = "polygons with an odd count of numbers", _box_around(coordinates)
        if fault is None:
            odd_shapes.sound_count += 1
            instance_count += 1
            outlines.append(shapes.Shape(class_index, instance_count, numbers))
        else:
            odd_shapes.add(location, fault, shapes.Outcome.of(box is not None, is_stray=False))
            uncovered = uncovered if box else spec.NO_CLASS
            outlines += [shapes.Shape(spec.NO_CLASS, 0, box)] if box else []
    if rows and not outlines:
        return None
    return shapes.Shapes(path, tuple(outlines), _draw_yolo, uncovered, largest_first=True)


def _box_around(coordinates: Sequence) -> List[float]:
    points = np.reshape(coordinates, (-1, 2))
    (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return [left, top, right, top, right, bottom, left, bottom]


def _draw_yolo(points: Sequence[float], size: spec.Size) -> drawing.Patch:
    return drawing.polygons([(np.reshape(points, (-1, 2)) * size[::-1]).ravel().tolist()], size)


class _Description(NamedTuple):
    """A data set, as its YAML file or class list gives it.

    Attributes:
      files: What this was read from, with the YAML file or class list first.
      base: The folder in which sample names start.
      name_by_id: The class names, in id order.
      sources: Where the images are.
      keypoint_numbers: How many numbers an object's keypoints take, if there is a `kpt_shape`.
      task: What the YAML file says that the labels are for, if anything.
    """

    files: List[Path]
    base: Path
    name_by_id: Dict[int, str]
    sources: yolo_files.Sources
    keypoint_numbers: Optional[int] = None
    task: str = ""


def detect(root: Path) -> bool:
    """Whether `root` is or holds a YAML file of classes, or has classes.txt and text labels."""
    if yolo_files.find_yaml(root):
        return True
    locate = yolo_files.label_locator("labels")
    has_text_labels = _find_class_list(root) and any(
        path.name.lower() != "classes.txt"
        for (folder,) in _usual_folders(root).values()
        if locate(folder) != folder
        for path in folders.walk(locate(folder), (".txt",))
    )
    # Text labels beside a tool's own files were converted from those, which hold more.
    return bool(has_text_labels) and not (
        labelme.detect(root) or coco_files.candidates(root, "segmentation")
    )


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes, and each image with its polygons. One without a .txt is unlabelled."""
    yaml_path = yolo_files.find_yaml(root)
    description = _from_yaml(yaml_path, findings) if yaml_path else _from_class_list(root)
    names = list(description.name_by_id.values())
    classes, indices, uncovered = shapes.classes_with_background(names, options)
    index_by_id = dict(zip(description.name_by_id, indices))
    sources = description.sources
    pairs_by_split = yolo_files.pair_splits(sources, description.base, "labels", ".txt", findings)
    rows_by_path = {}
    for path in (path for pairs in pairs_by_split.values() for _, _, path in pairs if path):
        with findings.collecting():
            rows_by_path[path] = read_rows(path, index_by_id)
    every_row = [row for rows in rows_by_path.values() for row in rows]
    if yaml_path:
        confirmation = "" if description.task == "segment" else "add the line 'task: segment' to it"
    else:
        confirmation = "" if options.format else "set dataset.format = 'yolo'"
    check_task(description.files[0], every_row, description.keypoint_numbers, confirmation)

    splits, other_files = {}, [*description.files, *sources.list_files()]
    for split, pairs in pairs_by_split.items():
        samples, odd_shapes = [], shapes.OddShapes()
        for name, image, label_path in pairs:
            label = None
            if label_path in rows_by_path:
                label = to_label(label_path, rows_by_path[label_path], uncovered, odd_shapes)
                other_files += [] if label else [label_path]
            samples.append(spec.Sample(name, image, label))
        odd_shapes.report(sources.by_split[split][0], findings)
        splits[split] = tuple(samples)
    return spec.DatasetSpec(
        classes, splits, other_files=tuple(other_files), skipped=sources.skipped
    )


def _from_yaml(path: Path, findings: Findings) -> _Description:
    content = text_files.read_yaml(path)
    with text_files.parsing(path, "as a YOLO data set"):
        task = yolo_files.text_of(content, "task")
        if task == "obb":
            raise errors.InputError(
                f"{path} has 'task: obb', so its labels are oriented boxes, and no polygons. "
                "Export them for segmentation. If they are outlines, write 'task: segment'."
            )
        keypoint_numbers = None
        if isinstance(content.get("kpt_shape"), list):
            count, dimensions = map(int, content["kpt_shape"])
            keypoint_numbers = count * dimensions
        name_by_id = yolo_files.class_names(content)
        lists = []
        if content.get("val") == "val.txt" and prelabel_manifest.read(path.parent):
            # Pre-labels have a split for Ultralytics alone. Training makes its own.
            lists = [path.with_name("train.txt"), path.with_name("val.txt")]
            content = {**content, "train": prelabel_manifest.IMAGES, "val": ""}
        sources = yolo_files.find_sources(path, content, findings)
    return _Description([path, *lists], path.parent, name_by_id, sources, keypoint_numbers, task)


def _find_class_list(root: Path) -> Optional[Path]:
    return folders.child(root, "classes.txt") or folders.child(root / "labels", "classes.txt")


def _usual_folders(root: Path) -> Dict[str, List[Path]]:
    """Finds each split's images in train/images/ or images/train/, or else all in images/."""
    image_root = folders.child(root, "images")
    by_split = folders.inner_splits(image_root) or ({"train": image_root} if image_root else {})
    for split, folder in folders.split_folders(root).items():
        if folder.name.lower() in folders.SPLIT_NAMES[split] or folders.child(folder, "images"):
            by_split[split] = folder
    return {split: [yolo_files.image_folder(folder)] for split, folder in by_split.items()}


def _from_class_list(root: Path) -> _Description:
    class_list = _find_class_list(root)
    assert class_list is not None, "detect comes first"
    # A name may start with '#', so no line is a comment.
    lines = map(text_files.normalize, text_files.read(class_list).split("\n"))
    names = [name for name in lines if name]
    files, ids = [class_list], list(range(len(names)))
    notes = folders.child(root, "notes.json")
    if notes:
        # Label Studio lists the same classes here, with ids that a project may choose freely.
        with text_files.parsing(notes, "as Label Studio's list of categories"):
            ids = [int(category["id"]) for category in text_files.read_json(notes)["categories"]]
        if ids == list(range(len(ids))):
            ids = list(range(len(names)))
        elif len(ids) != len(names):
            raise errors.InputError(
                f"{notes} has {len(ids)} categories, but {class_list} has {len(names)}. Export "
                "them together."
            )
        files.append(notes)
    sources = yolo_files.Sources(_usual_folders(root), {})
    return _Description(files, root, dict(sorted(zip(ids, names))), sources)
