"""One reader a format.

Each module has LAYOUT, `detect(root)` and `read(root, options, findings)`.
"""

import dataclasses
from pathlib import Path
from typing import Any, Callable, Dict

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.readers import (
    camvid,
    cityscapes,
    class_folders,
    coco,
    coco_panoptic,
    labelme,
    plain,
    voc,
    yolo,
)
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders, mask_rules
from naive_student.input_fns.options import DatasetOptions

# In order of detection. A format that holds more (stuff classes, void) comes before one that is
# often exported beside it.
READERS: Dict[str, Any] = {
    "cityscapes": cityscapes,
    "camvid": camvid,
    "voc": voc,
    "plain": plain,
    "yolo": yolo,
    "labelme": labelme,
    "coco_panoptic": coco_panoptic,
    "coco": coco,
    class_folders.NAME: class_folders,
}
_OWN: Dict[str, Callable[[Path], spec.DatasetSpec]] = {}


def register_reader(name: str, read: Callable[[Path], spec.DatasetSpec]) -> None:
    """Adds a format of your own, which is used when `dataset.format` names it."""
    _OWN[name] = read


def _read(root: Path, name: str, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    if name in _OWN:
        return _OWN[name](root)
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
    """Reads the data set at `root`. Faults in single files go to `findings`; others raise."""
    options.one_of("format", [*READERS, *_OWN])
    name = options.format or _detect(root)
    dataset = _read(root, name, options, findings)
    splits = {
        split: tuple(sorted(dataset.splits[split], key=lambda sample: sample.name))
        for split in spec.SPLITS
        if split in dataset.splits
    }
    # Before any mask is opened, so that a hidden label can have no effect at all.
    if "train" in splits:
        labeled = [sample.name for sample in splits["train"] if sample.label]
        kept = set(labeled[:: options.label_every])
        splits["train"] = tuple(
            sample if sample.name in kept else sample._replace(label=None)
            for sample in splits["train"]
        )
    unlabeled = (*dataset.unlabeled, *folders.unlabeled(root))
    dataset = dataclasses.replace(dataset, splits=splits, unlabeled=unlabeled, format=name)
    return mask_rules.resolve(dataset, options, findings)


def _detect(root: Path) -> str:
    for name, reader in READERS.items():
        if reader.detect(root):
            return name
    holds = errors.short_list(path.name for path in folders.entries(root)) or "nothing"
    layouts = "\n".join(f"  {name}: {reader.LAYOUT}" for name, reader in READERS.items())
    raise errors.InputError(
        f"{root} is in no layout that we know (it holds {holds}). Point --data_dir at a folder "
        f"with one of these:\n{layouts}"
    )
