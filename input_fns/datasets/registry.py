"""Detects a data folder's format and reads it with that format's reader, built-in or a user's."""

import dataclasses
from pathlib import Path
from types import ModuleType
from typing import Callable, Dict

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.annotation_readers import (
    coco,
    coco_panoptic,
    cvat,
    label_studio,
    labelme,
    supervisely,
    ultralytics_semantic,
    yolo,
)
from naive_student.input_fns.datasets.folder_readers import (
    camvid,
    cityscapes,
    class_folders,
    plain,
    voc,
)
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders, mask_rules, stacks
from naive_student.input_fns.options import DatasetOptions

# In order of detection. A format that holds more (stuff classes, void) comes before one that is
# often exported beside it.
READERS: Dict[str, ModuleType] = {
    "cityscapes": cityscapes,
    "camvid": camvid,
    "voc": voc,
    "supervisely": supervisely,
    "cvat": cvat,
    "label_studio": label_studio,
    "ultralytics_semantic": ultralytics_semantic,
    "plain": plain,
    "yolo": yolo,
    "labelme": labelme,
    "coco_panoptic": coco_panoptic,
    "coco": coco,
    class_folders.NAME: class_folders,
}
_USER_READERS: Dict[str, Callable[[Path], spec.DatasetSpec]] = {}


def register_reader(name: str, read: Callable[[Path], spec.DatasetSpec]) -> None:
    """Adds a data format of your own.

    Args:
      name: The value of `dataset.format` that chooses it. It is never detected.
      read: Takes the data folder, and returns its classes and samples.
    """
    _USER_READERS[name] = read


def _read(root: Path, name: str, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    if name in _USER_READERS:
        return _USER_READERS[name](root)
    if not READERS[name].detect(root):
        raise errors.InputError(
            f"{root} is not in the {name} format, which needs {READERS[name].LAYOUT}. "
            "Check the path, or remove dataset.format."
        )
    options.require(
        "mask_values",
        options.mask_values != "instances" or name == "plain",
        f"'ids' or 'colors' in the {name} format",
    )
    return READERS[name].read(root, options, findings)


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists a data set's classes and samples, without decoding its images.

    Args:
      root: The data folder, or a COCO .json or YOLO .yaml file.
      options: Among them `format`, which overrides detection, and `label_every`.
      findings: Takes the problems with single files.

    Returns:
      The data set, with each split sorted by name.

    Raises:
      InputError: If the layout is unknown, or the data set as a whole cannot be read.
    """
    options.one_of("format", [*READERS, *_USER_READERS])
    name = options.format or _detect(root)
    dataset = _read(root, name, options, findings)
    splits = {}
    for split in spec.SPLITS:
        if split in dataset.splits:
            pages = []
            for sample in sorted(dataset.splits[split], key=lambda sample: sample.name):
                with findings.collecting():
                    pages += stacks.split(sample)
            splits[split] = tuple(pages)
    # Before any mask is opened, so that a hidden label can have no effect at all.
    if "train" in splits:
        labeled = [sample.name for sample in splits["train"] if sample.label]
        kept_labels = set(labeled[:: options.label_every])
        splits["train"] = tuple(
            sample if sample.name in kept_labels else sample._replace(label=None)
            for sample in splits["train"]
        )
    unlabeled = (*dataset.unlabeled, *folders.unlabeled_folders(root))
    dataset = dataclasses.replace(dataset, splits=splits, unlabeled=unlabeled, format=name)
    return mask_rules.resolve(dataset, options, findings)


def _detect(root: Path) -> str:
    for name, reader in READERS.items():
        if reader.detect(root):
            return name
    contents = errors.short_list(path.name for path in folders.children(root)) or "nothing"
    layouts = "\n".join(f"  {name}: {reader.LAYOUT}" for name, reader in READERS.items())
    raise errors.InputError(
        f"{root} is in no layout that we know (it holds {contents}). Point --data_dir at a folder "
        f"with one of these:\n{layouts}"
    )
