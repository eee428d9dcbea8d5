"""Reads image classification data, in which each split has one folder of images for each class."""

import dataclasses
import itertools
import re
import unicodedata
from pathlib import Path
from typing import Dict, List, Set

import numpy as np

from naive_student import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import class_lists, folders
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions

NAME = "class_folders"
LAYOUT = "train/<class>/, for classification (val/, test/ and unlabeled/ are optional)"
_IMAGE_WORDS = {*folders.IMAGE_FOLDERS, "rgb", "frames", "photos"}
_MASK_WORDS = {*folders.MASK_FOLDERS, *folders.INSTANCE_FOLDERS, "semantic", "segmentation", "gt"}


@dataclasses.dataclass(frozen=True)
class WholeImage(spec.Label):
    """An image-level label, as a map with the same class in every pixel."""

    path: Path
    class_index: int

    def key(self) -> str:
        return files.digest_of("whole image", self.class_index)

    def load(self, size: spec.Size) -> spec.Annotation:
        return spec.Annotation(np.full(size, self.class_index, np.int32))


def _class_folders(root: Path, split: str) -> Dict[str, Path]:
    folder = folders.child(root, *folders.SPLIT_NAMES[split])
    subfolders = [path for path in folders.children(folder) if path.is_dir()]
    return {unicodedata.normalize("NFC", path.name): path for path in subfolders}


def detect(root: Path) -> bool:
    """Whether the splits have several subfolders, which are not named for images and masks."""
    names = {name.lower() for split in spec.SPLITS for name in _class_folders(root, split)}

    def named_with(words: Set[str]) -> List[str]:
        return [name for name in names if words.intersection(re.findall("[a-z]+", name))]

    # Images beside masks are a layout that we do not know. 'mask' beside 'no_mask' is two classes.
    pairs = itertools.product(named_with(_IMAGE_WORDS), named_with(_MASK_WORDS))
    has_masks = any(first != second for first, second in pairs)
    return len(names) > 1 and not has_masks and not names.intersection(folders.IMAGE_FOLDERS)


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the samples. The first split's folders give the classes, in order of their names."""
    folders_by_split = {
        split: _class_folders(root, split) for split in spec.SPLITS if _class_folders(root, split)
    }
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
            label = WholeImage(folder, names.index(name))
            paths = folders.by_name(folders.walk(folder, images.SUFFIXES), folder.parent, findings)
            samples += [spec.Sample(stem, path, label) for stem, path in paths.items()]
        stray_images = [
            path.name
            for path in folders.children(folder.parent)
            if path.suffix.lower() in images.SUFFIXES and path.is_file()
        ]
        if stray_images:
            findings.problems.append(
                f"{folder.parent} holds images outside any class's folder: "
                f"{errors.short_list(stray_images)}. Move them into one, or into unlabeled/."
            )
        splits[split] = tuple(samples)
    return spec.DatasetSpec(class_lists.named(names), splits)
