"""The plain layout: a class list, and for each split a folder of images and one of masks."""

from pathlib import Path
from typing import Dict, Optional, Tuple

from naive_student import errors
from naive_student.input_fns import class_lists, folders, images, spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "classes.txt, train/images/ and train/labels/ (val/, test/ and unlabeled/ are optional)"
_CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt")


def _places(root: Path) -> Dict[str, Tuple[Optional[Path], Optional[Path]]]:
    """Finds each split's images and masks, in train/images, images/train or just images."""
    image_root = folders.child(root, *folders.IMAGE_FOLDERS)
    places = {}
    for split, names in folders.SPLIT_NAMES.items():
        folder = folders.child(root, *names)
        if folder and folder.is_dir():
            places[split] = (
                folders.child(folder, *folders.IMAGE_FOLDERS),
                folders.child(folder, *folders.MASK_FOLDERS),
            )
        elif folders.child(image_root, *names):
            mask_root = folders.child(root, *folders.MASK_FOLDERS)
            places[split] = folders.child(image_root, *names), folders.child(mask_root, *names)
    if image_root and not places:
        places["train"] = image_root, folders.child(root, *folders.MASK_FOLDERS)
    return places


def detect(root: Path) -> bool:
    places = _places(root).values()
    if any(folders.walk(masks, images.SUFFIXES) for pictures, masks in places if pictures):
        return True
    # With no mask at all, it is still this layout unless another format's labels are there.
    listed = folders.child(root, *_CLASS_LISTS)
    return bool(
        places and listed and folders.walk(root, (".txt", ".json", ".yaml", ".yml")) == [listed]
    )


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    path = folders.child(root, *_CLASS_LISTS)
    if path is None:
        raise errors.InputError(
            f"{root / 'classes.txt'} is missing. Write it with one class name a line, in id order; "
            "for colour masks, add each colour, as in 'road #6EC1E4'."
        )
    classes, table = class_lists.build(class_lists.read_plain(path), str(path))
    splits = {}
    for split, (pictures, masks) in _places(root).items():
        splits[split] = folders.mask_samples(pictures, masks, findings)
    for folder in folders.entries(root):
        close = errors.nearest(folder.name, [*spec.SPLITS, "validation", "unlabeled"])
        known = [*folders.UNLABELED_FOLDERS, *folders.IMAGE_FOLDERS, *folders.MASK_FOLDERS]
        known += [name for names in folders.SPLIT_NAMES.values() for name in names]
        if folder.is_dir() and folder.name.lower() not in known:
            hint = f" Did you mean '{close}'?" if close else ""
            findings.warnings.append(f"{folder} is no part of the layout, and is not read.{hint}")
    return spec.DatasetSpec(classes, splits, mask_table=table)
