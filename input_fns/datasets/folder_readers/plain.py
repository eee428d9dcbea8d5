"""Reads the plain layout: classes.txt, and for each split a folder of images and one of masks."""

from pathlib import Path
from typing import Dict, Iterator, NamedTuple, Optional

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import class_lists, folders, masks
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "classes.txt, train/images/ and train/labels/ (val/, test/ and unlabeled/ are optional)"
_CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt")


class _SplitFolders(NamedTuple):
    images: Optional[Path]
    masks: Optional[Path]
    instances: Optional[Path]


def _find_splits(root: Path) -> Dict[str, _SplitFolders]:
    """Finds each split's folders, in the manner of train/images, images/train or just images."""

    def subfolders(folder: Path) -> _SplitFolders:
        kinds = folders.IMAGE_FOLDERS, folders.MASK_FOLDERS, folders.INSTANCE_FOLDERS
        return _SplitFolders(*(folders.child(folder, *names) for names in kinds))

    top_level, splits = subfolders(root), {}
    for split, names in folders.SPLIT_NAMES.items():
        folder = folders.child(root, *names)
        if folder and folder.is_dir():
            splits[split] = subfolders(folder)
        elif folders.child(top_level.images, *names):
            splits[split] = _SplitFolders(*(folders.child(parent, *names) for parent in top_level))
    return splits or ({"train": top_level} if top_level.images else {})


def detect(root: Path) -> bool:
    """Whether `root` has masks beside its images, or a class list and no other label files."""
    splits = _find_splits(root).values()
    if any(
        folders.walk(paths.masks or paths.instances, images.SUFFIXES)
        for paths in splits
        if paths.images
    ):
        return True
    # With no mask at all, it is still this layout unless another format's labels are there.
    class_list = folders.child(root, *_CLASS_LISTS)
    return bool(
        splits
        and class_list
        and folders.walk(root, (".txt", ".json", ".yaml", ".yml")) == [class_list]
    )


def _samples(
    paths: _SplitFolders, class_count: int, options: DatasetOptions, findings: Findings
) -> Iterator[spec.Sample]:
    if options.mask_values == "instances":
        paths = _SplitFolders(paths.images, None, paths.masks or paths.instances)
    if paths.instances and not paths.masks and class_count != 2:
        raise errors.InputError(
            f"The masks in {paths.instances} hold instances, and with {class_count} classes that "
            "does not tell their class. List two classes, or give class masks in labels/ and "
            "these in instances/."
        )
    image_paths = folders.images_in(paths.images, findings)
    class_masks, instance_masks = (
        folders.pair(image_paths, folders.images_in(folder, findings), findings)
        for folder in (paths.masks, paths.instances)
    )
    for (name, image, mask), (_, _, instances) in zip(class_masks, instance_masks):
        label: Optional[spec.Label] = None
        if paths.masks and paths.instances and bool(mask) != bool(instances):
            findings.problems.append(
                f"{mask or instances} has no counterpart in "
                f"{paths.instances if mask else paths.masks}. Add one; an image without instances "
                "takes a mask of zeros."
            )
        elif mask and instances:
            label = masks.MaskFileWithInstances(mask, instances=instances)
        elif mask:
            label = masks.MaskFile(mask)
        elif instances:
            label = masks.InstanceMaskFile(instances, options.upright)
        yield spec.Sample(name, image, label)


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples, and warns of folders that are not part of the layout."""
    path = folders.child(root, *_CLASS_LISTS)
    if path is None:
        raise errors.InputError(
            f"{root / 'classes.txt'} is missing. Write it with one class name a line, in id order; "
            "for colour masks, add each colour, as in 'road #6EC1E4'."
        )
    classes, table = class_lists.build(class_lists.read_plain(path), str(path))
    splits = {
        split: tuple(_samples(paths, len(classes), options, findings))
        for split, paths in _find_splits(root).items()
    }
    layout_names = [*folders.UNLABELED_FOLDERS, *folders.IMAGE_FOLDERS, *folders.MASK_FOLDERS]
    layout_names += folders.INSTANCE_FOLDERS
    layout_names += [name for names in folders.SPLIT_NAMES.values() for name in names]
    for folder in folders.children(root):
        if folder.is_dir() and folder.name.lower() not in layout_names:
            closest = errors.closest_name(folder.name, [*spec.SPLITS, "validation", "unlabeled"])
            hint = f" Did you mean '{closest}'?" if closest else ""
            findings.warnings.append(f"{folder} is no part of the layout, and is not read.{hint}")
    return spec.DatasetSpec(classes, splits, mask_table=table)
