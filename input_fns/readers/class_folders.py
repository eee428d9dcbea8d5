"""Reads image classification data, in which each split has one folder of images for each class."""

import itertools
import os
import re
import unicodedata
from pathlib import Path
from typing import Dict, Iterable, List, Optional, Set

import numpy as np

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists, file_tree, folders, masks
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions

NAME = "class_folders"
LAYOUT = "train/<class>/ or just <class>/, for classification (val/ and test/ are optional)"
_IMAGE_WORDS = {*folders.IMAGE_FOLDERS, "rgb", "frames", "photos"}
_MASK_WORDS = {*folders.MASK_FOLDERS, *folders.INSTANCE_FOLDERS, "semantic", "segmentation", "gt"}
_ANNOTATION_SUFFIXES = (".json", ".xml", ".npy", ".mat")
_MASK_COLORS = 16  # An image with no more colours than this is taken for a mask.


def _subfolders(folder: Optional[Path]) -> Dict[str, Path]:
    return {
        unicodedata.normalize("NFC", path.name): path
        for path in folders.children(folder)
        if os.path.isdir(path)
        and (not file_tree.is_predictions_folder(path) or folders.holds_images(path))
    }


def _class_folders(root: Path, split: str) -> Dict[str, Path]:
    return _subfolders(folders.split_folders(root).get(split))


def _top_level_classes(root: Path) -> Dict[str, Path]:
    """Returns the class folders of data that has no train/. A train may be a class, though."""
    reserved = {*folders.UNLABELED_FOLDERS, *folders.SPLIT_NAMES["val"]}
    reserved.update(folders.SPLIT_NAMES["test"])
    set_aside = (path for split, path in folders.split_folders(root).items() if split != "train")
    reserved.update(path.name.lower() for path in set_aside)
    if _class_folders(root, "train"):
        return {}
    classes = {
        name: path
        for name, path in _subfolders(root).items()
        if name.lower() not in reserved and folders.holds_images(path)
    }
    scored = {*_class_folders(root, "val"), *_class_folders(root, "test")}
    return classes if not scored or scored.intersection(classes) else {}


def _named_with(words: Set[str], names: Iterable[str]) -> List[str]:
    return [name for name in names if words.intersection(re.findall("[a-z]+", name.lower()))]


def _are_class_names(names: Set[str]) -> bool:
    # Images beside masks are a layout that we do not know. 'mask' beside 'no_mask' is two classes.
    pairs = itertools.product(_named_with(_IMAGE_WORDS, names), _named_with(_MASK_WORDS, names))
    has_masks = any(first != second for first, second in pairs)
    return len(names) > 1 and not has_masks and not names.intersection(folders.IMAGE_FOLDERS)


def detect(root: Path) -> bool:
    """Whether the splits or `root` have several subfolders, and those are not images and masks."""
    names = {name.lower() for split in spec.SPLITS for name in _class_folders(root, split)}
    return _are_class_names(names) if names else _are_classes(_top_level_classes(root))


def _are_classes(folder_by_name: Dict[str, Path]) -> bool:
    """Whether top-level folders are classes. Nearly all data has folders, so this is strict."""
    names = {name.lower() for name in folder_by_name}
    for_splits = [name for name in names if folders.split_named_in(name)]
    for_labels = _named_with(_MASK_WORDS - {"mask"}, names)
    has_splits = len(for_splits) > 1 or (for_splits and len(names) < 3)
    if not _are_class_names(names) or for_labels or has_splits:
        return False
    layout_names = {*folders.IMAGE_FOLDERS, *_MASK_WORDS, *spec.SPLITS, "training", "img_dir"}
    paths_by_stem: Dict[str, List[Path]] = {}
    for folder in folder_by_name.values():
        paths = folders.walk(folder)
        image_paths = [path for path in paths if path.suffix.lower() in images.SUFFIXES]
        stems = {path.stem.lower() for path in image_paths}
        inner = {part.lower() for path in paths for part in path.parts[len(folder.parts) : -1]}
        # As with x.png and x_mask.png.
        shortened = ((stem, folders.without_mask_suffix(stem)) for stem in stems)
        has_masks = any(short != stem and short in stems for stem, short in shortened)
        has_annotations = any(
            path.suffix.lower() in _ANNOTATION_SUFFIXES and path.stem.lower() in stems
            for path in paths
        )
        if has_masks or has_annotations or inner & layout_names:
            return False
        for path in image_paths:
            paths_by_stem.setdefault(folders.without_mask_suffix(path.stem), []).append(path)
    # Files of one name in several folders are numbered examples, or else an image and its mask.
    namesakes: List[Path] = next((paths for paths in paths_by_stem.values() if len(paths) > 1), [])
    return len(set(map(_has_few_colors, namesakes[:8]))) < 2


def _has_few_colors(path: Path) -> bool:
    try:
        pixels = images.read(path)
    except errors.InputError:  # It is reported when the images are checked.
        return False
    step = max(pixels.shape) // 128 + 1
    return len(np.unique(pixels[::step, ::step].reshape(-1, 3), axis=0)) <= _MASK_COLORS


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the samples. The first split's folders give the classes, in order of their names."""
    top_level = _top_level_classes(root)
    candidates = {split: _class_folders(root, split) for split in spec.SPLITS}
    if top_level:
        candidates["train"] = top_level
        findings.notes.append(
            f"{root} has no train/, so its folders are classes: {errors.short_list(top_level)}."
        )
    folders_by_split = {split: classes for split, classes in candidates.items() if classes}
    if not folders_by_split:
        raise errors.InputError(f"{root} has no folders of images. Make one for each class.")
    names = list(next(iter(folders_by_split.values())))
    splits = {}
    for split, folder_by_class in folders_by_split.items():
        samples: List[spec.Sample] = []
        for name, folder in folder_by_class.items():
            if name not in names:
                findings.problems.append(
                    f"{folder} is a class that the {next(iter(folders_by_split))} split lacks. "
                    f"{errors.suggest(name, names)}"
                )
                continue
            label = masks.WholeImage(folder, names.index(name))
            paths = folders.by_name(folders.walk(folder, images.SUFFIXES), folder.parent, findings)
            samples += [spec.Sample(stem, path, label) for stem, path in paths.items()]
        stray_images = [
            path.name
            for path in folders.children(folder.parent)
            if path.suffix.lower() in images.SUFFIXES and path.is_file()
        ]
        if stray_images and folder.parent != root:
            findings.problems.append(
                f"{folder.parent} holds images outside any class's folder: "
                f"{errors.short_list(stray_images)}. Move them into one, or into unlabeled/."
            )
        splits[split] = tuple(samples)
    return spec.DatasetSpec(class_lists.named(names), splits)
