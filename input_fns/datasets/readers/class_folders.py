"""Classification data: for each split, a folder of images a class."""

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
from naive_student.input_fns.formats import folders
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions

NAME = "class_folders"
LAYOUT = "train/<class>/, for classification (val/, test/ and unlabeled/ are optional)"
_IMAGE_WORDS = {*folders.IMAGE_FOLDERS, "rgb", "frames", "photos"}
_MASK_WORDS = {*folders.MASK_FOLDERS, *folders.INSTANCE_FOLDERS, "semantic", "segmentation", "gt"}


@dataclasses.dataclass(frozen=True)
class WholeImage(spec.Label):
    """One class for every pixel."""

    path: Path
    class_index: int

    def key(self) -> str:
        return files.digest_of("whole image", self.class_index)

    def load(self, size: spec.Size) -> spec.Annotation:
        return spec.Annotation(np.full(size, self.class_index, np.int32))


def _classes(root: Path, split: str) -> Dict[str, Path]:
    folder = folders.child(root, *folders.SPLIT_NAMES[split])
    found = [path for path in (folders.entries(folder) if folder else []) if path.is_dir()]
    return {unicodedata.normalize("NFC", path.name): path for path in found}


def detect(root: Path) -> bool:
    found = [_classes(root, split) for split in spec.SPLITS]
    names = {name.lower() for classes in found for name in classes}

    def named_with(words: Set[str]) -> List[str]:
        return [name for name in names if words.intersection(re.findall("[a-z]+", name))]

    # Images beside masks are a layout that we do not know. 'mask' beside 'no_mask' is two classes.
    pairs = itertools.product(named_with(_IMAGE_WORDS), named_with(_MASK_WORDS))
    has_masks = any(first != second for first, second in pairs)
    return len(names) > 1 and not has_masks and not names.intersection(folders.IMAGE_FOLDERS)


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    found = {split: _classes(root, split) for split in spec.SPLITS if _classes(root, split)}
    names = list(next(iter(found.values())))
    splits = {}
    for split, classes in found.items():
        samples: List[spec.Sample] = []
        for name, folder in classes.items():
            if name not in names:
                findings.problems.append(
                    f"{folder} is a class that the {next(iter(found))} split lacks. "
                    f"{errors.suggest(name, names)}"
                )
                continue
            label = WholeImage(folder, names.index(name))
            paths = folders.by_name(folders.walk(folder, images.SUFFIXES), folder.parent, findings)
            samples += [spec.Sample(stem, path, label) for stem, path in paths.items()]
        loose = [
            path.name
            for path in folders.entries(folder.parent)
            if path.suffix.lower() in images.SUFFIXES and path.is_file()
        ]
        if loose:
            findings.problems.append(
                f"{folder.parent} holds images outside any class's folder: {errors.short_list(loose)}. "
                "Move them into one, or into unlabeled/."
            )
        splits[split] = tuple(samples)
    listed = tuple(spec.Class(name, spec.default_color(i)) for i, name in enumerate(names))
    return spec.DatasetSpec(listed, splits)
