"""Reads the plain layout: classes.txt, and for each split a folder of images and one of masks."""

from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.folder_readers import mask_names, plain_folders
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import class_lists, folders, masks
from naive_student.input_fns.options import DatasetOptions

NAME = "plain"
LAYOUT = "classes.txt, train/images/ and train/labels/ (val/, test/ and unlabeled/ are optional)"
_CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt")


class _SplitFiles(NamedTuple):
    folders: plain_folders.SplitFolders
    images: Dict[str, Path]
    masks: mask_names.SortedMasks


def is_complete(root: Path, mask_folder: Optional[str] = None) -> bool:
    """Whether `root` has both a class list and masks. With less, it may be another format."""
    return plain_folders.has_masks(root, mask_folder) and bool(folders.child(root, *_CLASS_LISTS))


def detect(root: Path) -> bool:
    """Whether `root` has masks beside its images, or a class list and a split."""
    if plain_folders.has_splits(root) and folders.child(root, *_CLASS_LISTS):
        return True
    return plain_folders.has_masks(root) or plain_folders.has_label_folder(root)


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples."""
    path = folders.child(root, *_CLASS_LISTS)
    if path is None:
        raise errors.InputError(
            f"{root / 'classes.txt'} is missing. Write it with one class name a line, in id order; "
            "for colour masks, add each colour, as in 'road #6EC1E4'."
        )
    classes, table = class_lists.build(class_lists.read_plain(path), str(path))
    files_by_split = {
        split: _list_files(paths, classes, options, findings)
        for split, paths in plain_folders.find(root, options.mask_folder).items()
    }
    uncovered = spec.NO_CLASS
    all_masks = [split_files.masks for split_files in files_by_split.values()]
    if any(split_masks.per_class for split_masks in all_masks):
        classes, uncovered = _with_uncovered_class(path, classes, all_masks, options, findings)
    splits = {
        split: tuple(_samples(split_files, classes, uncovered, options, findings))
        for split, split_files in files_by_split.items()
    }
    skipped = {
        mask: "it is a second annotator's"
        for split_masks in all_masks
        for mask in split_masks.second_opinions
    }
    return spec.DatasetSpec(classes, splits, mask_table=table, other_files=(path,), skipped=skipped)


def _list_files(
    paths: plain_folders.SplitFolders,
    classes: Sequence[spec.Class],
    options: DatasetOptions,
    findings: Findings,
) -> _SplitFiles:
    if options.mask_values == "instances":
        paths = plain_folders.SplitFolders(paths.images, None, paths.masks or paths.instances)
    if paths.instances and not paths.masks and len(classes) != 2:
        raise errors.InputError(
            f"The masks in {paths.instances} hold instances, and with {len(classes)} classes that "
            "does not tell their class. List two classes, or give class masks in labels/ and "
            "these in instances/."
        )
    image_paths = folders.images_in(paths.images, findings)
    mask_paths = folders.images_in(paths.masks, findings)
    class_names = [class_.name for class_ in classes]
    sorted_masks = mask_names.sort(image_paths, mask_paths, class_names, findings)
    return _SplitFiles(paths, image_paths, sorted_masks)


def _with_uncovered_class(
    class_list: Path,
    classes: Tuple[spec.Class, ...],
    all_masks: List[mask_names.SortedMasks],
    options: DatasetOptions,
    findings: Findings,
) -> Tuple[Tuple[spec.Class, ...], int]:
    """Decides what lies outside the masks of single classes.

    Returns:
      The classes, with a background first if they had none, and the index for such pixels.
    """
    with_files: Set[str] = {
        name
        for split_masks in all_masks
        for class_masks in split_masks.per_class.values()
        for name, _ in class_masks
    }
    index = spec.background_index(classes)
    if options.uncovered == "void":
        index = spec.NO_CLASS
    elif index is None and classes[0].name not in with_files:
        index = 0
    elif index is None:
        if any(split_masks.whole for split_masks in all_masks):
            findings.problems.append(
                f"{class_list} has no class for what lies outside the masks of single classes. "
                "Add 'background', or set dataset.uncovered = 'void'."
            )
        classes, index = (spec.BACKGROUND, *classes), 0
    meaning = "void" if index == spec.NO_CLASS else f"'{classes[index].name}'"
    findings.notes.append(
        f"Each class has its own mask files, and pixels outside them are {meaning}. "
        "dataset.uncovered sets that."
    )
    return classes, index


def _samples(
    split_files: _SplitFiles,
    classes: Sequence[spec.Class],
    uncovered: int,
    options: DatasetOptions,
    findings: Findings,
) -> Iterator[spec.Sample]:
    paths, image_paths, sorted_masks = split_files
    index_by_name = {class_.name: index for index, class_ in enumerate(classes)}
    class_masks = folders.pair(image_paths, sorted_masks.whole, findings)
    instance_paths = folders.images_in(paths.instances, findings)
    instance_masks = folders.pair(image_paths, instance_paths, findings)
    for (name, image, mask), (_, _, instances) in zip(class_masks, instance_masks):
        label: Optional[spec.Label] = None
        per_class = sorted(
            (index_by_name[class_name], path)
            for class_name, path in sorted_masks.per_class.get(name, ())
        )
        if per_class and mask:
            findings.problems.append(
                f"{image} has both a mask of all classes, {mask}, and one of a single class, "
                f"{per_class[0][1]}. Keep one kind."
            )
        elif per_class:
            first = per_class[0][1]
            label = masks.MaskFilePerClass(first, tuple(per_class), uncovered, options.upright)
        elif paths.masks and paths.instances and bool(mask) != bool(instances):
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
