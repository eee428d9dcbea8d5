"""Reads a data folder with a built-in or a user's reader, and applies the rules of all formats."""

import dataclasses
import errno
import os
from pathlib import Path
from typing import Callable, Dict, List, Sequence

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.datasets import detection, suspect_labels, unannotated, unread_files
from naive_student.input_fns.datasets.detection import READERS
from naive_student.input_fns.datasets.folder_readers import class_folders, plain
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders, mask_rules, prelabel_manifest, stacks
from naive_student.input_fns.options import DatasetOptions, UnlabeledOptions

_USER_READERS: Dict[str, Callable[[Path], spec.DatasetSpec]] = {}
_BAD_PATH_ERRNOS = (errno.EACCES, errno.ENOENT, errno.ELOOP, errno.EISDIR, errno.ENAMETOOLONG)


def register_reader(name: str, read: Callable[[Path], spec.DatasetSpec]) -> None:
    """Adds a data format of your own.

    Args:
      name: The value of `dataset.format` that chooses it. It is never detected.
      read: Takes the data folder, and returns its classes and samples.
    """
    _USER_READERS[name] = read


def read(
    root: Path, options: DatasetOptions, findings: Findings, footage: Sequence[Path] = ()
) -> spec.DatasetSpec:
    """Lists a data set's classes and samples, without decoding its images.

    Args:
      root: The data folder, or a COCO .json or YOLO .yaml file.
      options: Among them `format`, which overrides detection, `unannotated` and `label_every`.
      findings: Takes the problems with single files, and names the files that are not read.
      footage: Unlabelled files and folders that the caller reads, which may lie in `root`.

    Returns:
      The data set, with each split sorted by name.

    Raises:
      InputError: If the layout is unknown, or the data set as a whole cannot be read.
    """
    options.one_of("format", [*READERS, *_USER_READERS])
    if options.sparse:
        options = dataclasses.replace(options, uncovered="void")
    try:
        name = options.format or detection.detect(root, options.mask_folder)
        dataset = _read(root, name, options, findings)
    except OSError as error:
        path = Path(os.fsdecode(error.filename or os.devnull))
        if error.errno not in _BAD_PATH_ERRNOS or root not in (path, *path.parents):
            raise
        raise errors.InputError(
            f"{path} cannot be read ({error.strerror}). Fix or remove it."
        ) from error
    unlabeled = (*dataset.unlabeled, *folders.unlabeled_folders(root))
    dataset = dataclasses.replace(dataset, unlabeled=unlabeled, format=name)
    # Samples with problems are left out, and their files would be named a second time.
    if not findings.problems:
        _account_for_files(root, dataset, footage, findings)
    dataset = unannotated.apply(_with_sorted_pages(dataset, findings), options, findings)
    # Before any mask is opened, so that a hidden label can have no effect at all.
    dataset = _hide_labels(dataset, options.label_every)
    if name == plain.NAME and options.mask_folder is None:
        suspect_labels.warn_of_field_of_view(dataset, findings)
    if name != class_folders.NAME:
        _warn_of_splits_within_train(dataset, findings)
    return mask_rules.resolve(dataset, options, findings)


def options_for_further_folder(
    root: Path, options: DatasetOptions, first_format: str
) -> DatasetOptions:
    """Returns the settings without those that describe only the first of several data folders."""
    options = dataclasses.replace(options, label_every=1, annotations=None)
    is_ours = prelabel_manifest.read(root) is not None
    try:
        has_first_format = detection.detect(root, options.mask_folder) == first_format
    except errors.InputError:
        has_first_format = True  # A reader that is named may know it, as a user's own does.
    if has_first_format and not is_ours:
        return options
    return dataclasses.replace(
        options, format=None, mask_values=None, mask_folder=None, binary_255=True
    )


def _read(root: Path, name: str, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    if name in _USER_READERS:
        return _USER_READERS[name](root)
    # Detection is wary of class folders, and naming that format overrules it.
    if options.format and name != class_folders.NAME and not READERS[name].detect(root):
        raise errors.InputError(
            f"{root} is not in the {name} format, which needs {READERS[name].LAYOUT}. "
            "Check the path, or remove dataset.format."
        )
    options.require(
        "mask_values",
        options.mask_values != "instances" or name == plain.NAME,
        f"'ids' or 'colors' in the {name} format",
    )
    if options.mask_folder and name != plain.NAME:
        findings.warnings.append(f"dataset.mask_folder has no effect in the {name} format.")
    dataset = READERS[name].read(root, options, findings)
    suspect_labels.warn_of_predictions(dataset, findings)
    return dataset


def _account_for_files(
    root: Path, dataset: spec.DatasetSpec, footage: Sequence[Path], findings: Findings
) -> None:
    def other_formats() -> List[str]:
        return [name for name in detection.formats_of(root) if name != dataset.format]

    void_mask = UnlabeledOptions().void_mask
    if void_mask:
        footage = [*footage, root / Path(void_mask).expanduser()]
    if prelabel_manifest.read(root):
        footage = [*footage, *(root / name for name in prelabel_manifest.COMPANIONS)]
    if dataset.format in _USER_READERS:
        unread_files.note_unused_images(root, dataset, footage, findings)
    else:
        unread_files.report(root, dataset, footage, other_formats, findings)


def _warn_of_splits_within_train(dataset: spec.DatasetSpec, findings: Findings) -> None:
    """Warns where a subfolder such as val2017/ is read as a part of the train split."""
    names = (sample.name for sample in dataset.splits.get("train", ()) if sample.label)
    for folder in sorted({name.partition("/")[0] for name in names if "/" in name}):
        split = folders.split_named_in(folder)
        if split in ("val", "test") and split not in dataset.splits:
            findings.warnings.append(
                f"The images in {folder}/ are trained on. To make them the {split} split, name "
                f"their folders {split}/, and those of the others train/."
            )


def _with_sorted_pages(dataset: spec.DatasetSpec, findings: Findings) -> spec.DatasetSpec:
    """Sorts each split by name, and makes a sample of each page of a stack."""
    splits = {}
    for split in spec.SPLITS:
        if split in dataset.splits:
            pages = []
            for sample in sorted(dataset.splits[split], key=lambda sample: sample.name):
                with findings.collecting():
                    pages += stacks.split(sample)
            splits[split] = tuple(pages)
    return dataclasses.replace(dataset, splits=splits)


def _hide_labels(dataset: spec.DatasetSpec, label_every: int) -> spec.DatasetSpec:
    """Keeps every n-th train label."""
    if "train" not in dataset.splits:
        return dataset
    labeled = [sample.name for sample in dataset.splits["train"] if sample.label]
    kept_labels = set(labeled[::label_every])
    train = tuple(
        sample if sample.name in kept_labels else sample._replace(label=None)
        for sample in dataset.splits["train"]
    )
    return dataclasses.replace(dataset, splits={**dataset.splits, "train": train})
