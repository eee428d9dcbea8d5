"""Reads YOLO segmentation data: a text file of polygons for each image.

A YAML file names the classes and splits. Label Studio's export has classes.txt in its place.
"""

from pathlib import Path
from typing import Dict, List, NamedTuple, Optional

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.annotation_readers import (
    coco_files,
    labelme,
    yolo_files,
    yolo_labels,
)
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders, shapes
from naive_student.input_fns.formats.odd_shapes import OddShapes
from naive_student.input_fns.media import text_files
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "data.yaml or classes.txt with the class names, images/ and labels/*.txt"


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
    pairs_by_split = {
        split: list(yolo_files.pairs(sources, description.base, "labels", ".txt", findings))
        for split, sources in description.sources.by_split.items()
    }
    rows_by_path = {}
    for path in (path for pairs in pairs_by_split.values() for _, _, path in pairs if path):
        with findings.collecting():
            rows_by_path[path] = yolo_labels.read_rows(path, index_by_id)
    every_row = [row for rows in rows_by_path.values() for row in rows]
    if yaml_path:
        confirmation = "" if description.task == "segment" else "add the line 'task: segment' to it"
    else:
        confirmation = "" if options.format else "set dataset.format = 'yolo'"
    yolo_labels.check_task(
        description.files[0], every_row, description.keypoint_numbers, confirmation
    )
    yolo_files.check_skipped(description.sources, pairs_by_split, "labels", ".txt", findings)

    splits, other_files = {}, [*description.files, *description.sources.list_files()]
    for split, pairs in pairs_by_split.items():
        samples, odd_shapes = [], OddShapes()
        for name, image, label_path in pairs:
            label = None
            if label_path in rows_by_path:
                rows = rows_by_path[label_path]
                label = yolo_labels.to_label(label_path, rows, uncovered, odd_shapes)
                other_files += [] if label else [label_path]
            samples.append(spec.Sample(name, image, label))
        odd_shapes.report(description.sources.by_split[split][0], findings)
        splits[split] = tuple(samples)
    return spec.DatasetSpec(
        classes, splits, other_files=tuple(other_files), skipped=description.sources.skipped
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
        sources = yolo_files.find_sources(path, content, findings)
    return _Description([path], path.parent, name_by_id, sources, keypoint_numbers, task)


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
