"""YOLO segmentation: a YAML file of names and splits, and a text file of polygons an image."""

import os
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence

import numpy as np
import yaml

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders, shapes
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "data.yaml with the class names, images/ and labels/*.txt"


def _description(root: Path) -> Optional[Path]:
    if root.is_file():
        return root if root.suffix.lower() in (".yaml", ".yml") else None
    found = [
        path
        for path in folders.entries(root)
        if path.suffix.lower() in (".yaml", ".yml") and "names" in text_files.read(path)
    ]
    if len(found) > 1:
        raise errors.InputError(
            f"{root} holds {errors.short_list(path.name for path in found)}. Point --data_dir at one of "
            "them."
        )
    return found[0] if found else None


def detect(root: Path) -> bool:
    return _description(root) is not None


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    path = _description(root)
    assert path is not None
    try:
        # Every scalar stays text, or classes named 'no' and 'on' would become booleans.
        content = yaml.load(text_files.read(path), Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise errors.InputError(
            f"{path} is not valid YAML ({text_files.clean(str(error))}). Correct it."
        ) from error
    with text_files.structure(path, "as a YOLO data set"):
        names = content["names"]
        if isinstance(names, str):
            raise ValueError("'names' must be a list, or a map from ids to names")
        by_id = {
            int(key): name
            for key, name in (names.items() if isinstance(names, dict) else enumerate(names))
        }
        classes, indices, uncovered = shapes.classes_with_background(
            [text_files.clean(by_id[key]) for key in sorted(by_id)], options
        )
        index_of = dict(zip(sorted(by_id), indices))
        places = {}
        for split, keys in folders.SPLIT_NAMES.items():
            entry = next((content[key] for key in keys if content.get(key)), "null")
            entries = [entry] if isinstance(entry, str) else entry
            places[split] = [
                _locate(path, content.get("path", ""), item, split, findings)
                for item in entries
                if item not in ("null", "~")
            ]
    if places["val"] and places["val"] == places["train"]:
        findings.notes.append(
            f"{path} gives val the training images, so it counts as having no val."
        )
        del places["val"]
    splits = {}
    for split, found in places.items():
        samples = []
        for name, image, label in _pairs(
            [place for place in found if place], path.parent, findings
        ):
            with findings.collecting():
                samples.append(
                    spec.Sample(name, image, label and _label(label, index_of, uncovered))
                )
        if any(found):
            splits[split] = tuple(samples)
    return spec.DatasetSpec(classes, splits)


def _find(base: Path, written: str) -> Optional[Path]:
    """Finds a path that may start with '../' or with a folder on another machine."""
    parts = [part for part in written.replace("\\", "/").split("/") if part]
    candidates = [base.joinpath(*parts[start:]) for start in range(len(parts))]
    inside = [path for path in candidates if ".." not in path.relative_to(base).parts]
    return next((path for path in [*inside, base / written] if path.exists()), None)


def _locate(path: Path, prefix: str, entry: str, split: str, findings: Findings) -> Optional[Path]:
    found = _find(path.parent, entry) or _find(path.parent, f"{prefix}/{entry}")
    if found is None:
        message = (
            f"{path} puts {split} at '{entry}', which does not exist. Correct or remove that line."
        )
        (findings.warnings if split == "test" else findings.problems).append(message)
    return found


def _label_place(image_place: Path) -> Path:
    """YOLO's rule: the last 'images' in the path becomes 'labels'."""
    parts = list(image_place.parts)
    for index in reversed(range(len(parts))):
        if parts[index].lower() == "images":
            parent = Path(*parts[:index])
            return (folders.child(parent, "labels") or parent / "labels").joinpath(
                *parts[index + 1 :]
            )
    return image_place


def _pairs(places: Sequence[Path], base: Path, findings: Findings) -> List[Any]:
    pairs = []
    for place in places:
        if place.is_dir():
            place = folders.child(place, "images") or place
            label_folder = _label_place(place)
            written = [p for p in folders.walk(label_folder, (".txt",)) if p.name != "classes.txt"]
            labels = folders.by_name(written, label_folder, findings)
            prefix = (
                folders.safe_name(os.path.relpath(place, base)) + "/" if len(places) > 1 else ""
            )
            for name, image, label in folders.pair(
                folders.images_in(place, findings), labels, findings
            ):
                pairs.append((prefix + name, image, label))
            continue
        listed = []
        for where, line in text_files.lines(place):
            found = _find(place.parent, line)
            if found and found.suffix.lower() in images.SUFFIXES:
                listed.append(found)
            else:
                findings.problems.append(
                    f"{where} names '{line}', which is no image. Correct the line."
                )
        for name, image in folders.by_name(
            listed, folders.common_parent(listed or [place]), findings
        ).items():
            label = _label_place(image).with_suffix(".txt")
            pairs.append((name, image, label if label.exists() else None))
    return pairs


def _label(path: Path, index_of: Dict[int, int], uncovered: int) -> shapes.Shapes:
    found: List[shapes.Shape] = []
    for place, line in text_files.lines(path):
        with text_files.structure(place, "as 'class x y x y x y …'"):
            class_id, *points = (float(word) for word in line.split())
        if class_id not in index_of:
            raise errors.InputError(
                f"{place} has the unknown class {class_id:g}. Correct it, or add it to the YAML "
                "file's names."
            )
        if len(points) < 6 or len(points) % 2:
            what = "a box" if len(points) == 4 else f"{len(points)} numbers"
            raise errors.InputError(
                f"{place} holds {what}, and a polygon needs three or more x y pairs. "
                "Export the labels for segmentation."
            )
        outside = [number for number in points if not -0.5 <= number <= 1.5]
        if outside:
            raise errors.InputError(
                f"{place} has the coordinate {outside[0]:g}. Divide x by the image's width and y "
                "by its height."
            )
        found.append(shapes.Shape(index_of[int(class_id)], len(found) + 1, points))
    return shapes.Shapes(path, tuple(found), _draw_yolo, uncovered, largest_first=True)


def _draw_yolo(points: Sequence[float], size: spec.Size) -> np.ndarray:
    return shapes.draw_polygons([(np.reshape(points, (-1, 2)) * size[::-1]).ravel()], size)
