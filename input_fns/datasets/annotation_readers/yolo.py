"""Reads YOLO segmentation data: a YAML file of classes and splits, and text files of polygons."""

import os
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Sequence

import numpy as np
import yaml

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import drawing, folders, shapes
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "data.yaml with the class names, images/ and labels/*.txt"


def _find_yaml(root: Path) -> Optional[Path]:
    if root.is_file():
        return root if root.suffix.lower() in (".yaml", ".yml") else None
    paths = [
        path
        for path in folders.children(root)
        if path.suffix.lower() in (".yaml", ".yml") and "names" in text_files.read(path)
    ]
    if len(paths) > 1:
        raise errors.InputError(
            f"{root} holds {errors.short_list(path.name for path in paths)}. Point --data_dir at "
            "one of them."
        )
    return paths[0] if paths else None


def detect(root: Path) -> bool:
    """Whether `root` is a YAML file, or holds one with class names."""
    return _find_yaml(root) is not None


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes, and each image with its polygons. One without a .txt is unlabelled."""
    path = _find_yaml(root)
    assert path is not None
    try:
        # Every scalar stays text, or classes named 'no' and 'on' would become booleans.
        content = yaml.load(text_files.read(path), Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise errors.InputError(
            f"{path} is not valid YAML ({text_files.normalize(str(error))}). Correct it."
        ) from error
    with text_files.parsing(path, "as a YOLO data set"):
        names = content["names"]
        if isinstance(names, str):
            raise ValueError("'names' must be a list, or a map from ids to names")
        name_by_id = {
            int(key): name
            for key, name in (names.items() if isinstance(names, dict) else enumerate(names))
        }
        classes, indices, uncovered = shapes.classes_with_background(
            [text_files.normalize(name_by_id[key]) for key in sorted(name_by_id)], options
        )
        index_by_id = dict(zip(sorted(name_by_id), indices))
        sources_by_split = {}
        for split, keys in folders.SPLIT_NAMES.items():
            value = next((content[key] for key in keys if content.get(key)), "null")
            sources_by_split[split] = [
                _find_source(path, content.get("path", ""), source, split, findings)
                for source in ([value] if isinstance(value, str) else value)
                if source not in ("null", "~")
            ]
    if sources_by_split["val"] and sources_by_split["val"] == sources_by_split["train"]:
        findings.notes.append(
            f"{path} gives val the training images, so it counts as having no val."
        )
        del sources_by_split["val"]
    splits = {}
    for split, sources in sources_by_split.items():
        samples = []
        pairs = list(_pairs([source for source in sources if source], path.parent, findings))
        for name, image, label_path in pairs:
            with findings.collecting():
                label = _read_label(label_path, index_by_id, uncovered) if label_path else None
                samples.append(spec.Sample(name, image, label))
        if any(sources):
            splits[split] = tuple(samples)
    return spec.DatasetSpec(classes, splits)


def _find_path(base: Path, text: str) -> Optional[Path]:
    """Finds a path that may start with '../' or with a folder on another machine."""
    parts = [part for part in text.replace("\\", "/").split("/") if part]
    candidates = [base.joinpath(*parts[start:]) for start in range(len(parts))]
    inside = [path for path in candidates if ".." not in path.relative_to(base).parts]
    return next((path for path in [*inside, base / text] if path.exists()), None)


def _find_source(
    yaml_path: Path, prefix: str, text: str, split: str, findings: Findings
) -> Optional[Path]:
    """Finds the folder or list of images that the YAML file gives for a split."""
    source = _find_path(yaml_path.parent, text) or _find_path(yaml_path.parent, f"{prefix}/{text}")
    if source is None:
        (findings.warnings if split == "test" else findings.problems).append(
            f"{yaml_path} puts {split} at '{text}', which does not exist. Correct or remove that "
            "line."
        )
    return source


def _under_labels(image_path: Path) -> Path:
    """Applies YOLO's rule to a file or folder: the last 'images' in the path becomes 'labels'."""
    parts = list(image_path.parts)
    for index in reversed(range(len(parts))):
        if parts[index].lower() == "images":
            parent = Path(*parts[:index])
            label_root = folders.child(parent, "labels") or parent / "labels"
            return label_root.joinpath(*parts[index + 1 :])
    return image_path


def _pairs(sources: Sequence[Path], base: Path, findings: Findings) -> Iterator[folders.Pair]:
    """Pairs images with label files. A source is a folder, or a text file that lists images."""
    for source in sources:
        if source.is_dir():
            folder = folders.child(source, "images") or source
            # Images in different folders may share a name.
            prefix = folders.sample_name(os.path.relpath(folder, base)) + "/"
            for name, image, label in _pairs_in_folder(folder, findings):
                yield (prefix + name if len(sources) > 1 else name), image, label
        else:
            yield from _pairs_in_list(source, findings)


def _pairs_in_folder(image_folder: Path, findings: Findings) -> List[folders.Pair]:
    label_folder = _under_labels(image_folder)
    paths = [path for path in folders.walk(label_folder, (".txt",)) if path.name != "classes.txt"]
    label_paths = folders.by_name(paths, label_folder, findings)
    return folders.pair(folders.images_in(image_folder, findings), label_paths, findings)


def _pairs_in_list(list_file: Path, findings: Findings) -> Iterator[folders.Pair]:
    image_paths = []
    for location, line in text_files.lines(list_file):
        path = _find_path(list_file.parent, line)
        if path and path.suffix.lower() in images.SUFFIXES:
            image_paths.append(path)
        else:
            findings.problems.append(
                f"{location} names '{line}', which is no image. Correct the line."
            )
    for name, image in folders.by_name_in_common_folder(image_paths, findings).items():
        label = _under_labels(image).with_suffix(".txt")
        yield name, image, label if label.exists() else None


def _read_label(path: Path, index_by_id: Dict[int, int], uncovered: int) -> shapes.Shapes:
    """Parses lines of 'class x y x y …', with coordinates as fractions of the image's sides."""
    polygons: List[shapes.Shape] = []
    for location, line in text_files.lines(path):
        with text_files.parsing(location, "as 'class x y x y x y …'"):
            class_id, *points = (float(word) for word in line.split())
        if class_id not in index_by_id:
            raise errors.InputError(
                f"{location} has the unknown class {class_id:g}. Correct it, or add it to the YAML "
                "file's names."
            )
        if len(points) < 6 or len(points) % 2:
            description = "a box" if len(points) == 4 else f"{len(points)} numbers"
            raise errors.InputError(
                f"{location} holds {description}, and a polygon needs three or more x y pairs. "
                "Export the labels for segmentation."
            )
        outside = [number for number in points if not -0.5 <= number <= 1.5]
        if outside:
            raise errors.InputError(
                f"{location} has the coordinate {outside[0]:g}. Divide x by the image's width and "
                "y by its height."
            )
        polygons.append(shapes.Shape(index_by_id[int(class_id)], len(polygons) + 1, points))
    return shapes.Shapes(path, tuple(polygons), _draw_yolo, uncovered, largest_first=True)


def _draw_yolo(points: Sequence[float], size: spec.Size) -> drawing.Patch:
    return drawing.polygons([(np.reshape(points, (-1, 2)) * size[::-1]).ravel()], size)
