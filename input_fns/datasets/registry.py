"""Reads a data folder with a built-in or a user's reader, and applies the rules of all formats."""

import dataclasses
import errno
import os
import re
from pathlib import Path
from typing import Callable, Dict, Sequence

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.datasets import (
    detection,
    set_aside,
    suspect_labels,
    unannotated,
    unread_files,
)
from naive_student.input_fns.datasets.detection import READERS
from naive_student.input_fns.datasets.folder_readers import class_folders, plain
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import (
    file_tree,
    folders,
    mask_rules,
    prelabel_manifest,
    stacks,
)
from naive_student.input_fns.options import DatasetOptions, UnlabeledOptions

_USER_READERS: Dict[str, Callable[[Path], spec.DatasetSpec]] = {}
_BAD_PATH_ERRNOS = (errno.EACCES, errno.ENOENT, errno.ELOOP, errno.EISDIR, errno.ENAMETOOLONG)
_LABEL_STUDIO_BRUSH = re.compile(r"task-\d+-annotation-\d+-by-.*\.(png|npy)")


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
    except errors.InputError:
        _refuse_brush_files(root, findings)
        raise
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
    if findings.problems:
        _refuse_brush_files(root, findings)
    else:
        dataset = _account_for_files(root, dataset, footage, options, findings)
    dataset = unannotated.apply(_with_sorted_pages(dataset, findings), options, findings)
    # Before any mask is opened, so that a hidden label can have no effect at all.
    dataset = _hide_labels(dataset, options.label_every)
    if name == plain.NAME and options.mask_folder is None:
        suspect_labels.refuse_field_of_view(dataset, findings)
    dataset = mask_rules.resolve(dataset, options, findings)
    # What a user's reader lists is meant, and a model's empty guess is a pre-label like any other.
    may_ask = name not in _USER_READERS and not prelabel_manifest.read(root)
    return unannotated.settle_empty_labels(root, dataset, may_ask, options, findings)


def options_for_further_folder(
    root: Path, options: DatasetOptions, first_format: str
) -> DatasetOptions:
    """Returns the settings without those that describe only the first of several data folders."""
    options = dataclasses.replace(options, label_every=1, annotations=None)
    if not isinstance(options.splits, str):
        options = dataclasses.replace(options, splits=None)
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
    if options.uncovered == "background":
        suspect_labels.refuse_lost_background(root, dataset, findings)
    return dataset


def _refuse_brush_files(root: Path, findings: Findings) -> None:
    """Names the export to choose, where the one that could not be read never can be."""
    paths = file_tree.scan(root)[0]
    brush = next((path for path in paths if _LABEL_STUDIO_BRUSH.fullmatch(path.name)), None)
    if brush:
        findings.problems[:] = [
            f"{brush} is from Label Studio's 'Brush labels' export, which does not say whose mask "
            "it is. Export the project as JSON instead, and copy the images beside that file."
        ]
        findings.raise_problems()


def _account_for_files(
    root: Path,
    dataset: spec.DatasetSpec,
    footage: Sequence[Path],
    options: DatasetOptions,
    findings: Findings,
) -> spec.DatasetSpec:
    """Applies the lists and folders that set images aside, and names the files that are left."""
    void_mask = UnlabeledOptions().void_mask
    if void_mask:
        footage = [*footage, root / Path(void_mask).expanduser()]
    if prelabel_manifest.read(root):
        footage = [*footage, *(root / name for name in prelabel_manifest.COMPANIONS)]
    listing = unread_files.Listing(root, dataset, footage)
    if dataset.format in _USER_READERS:
        unread_files.note_unused_images(listing, findings)
        return dataset
    beside = folders.children(root.parent) if root.is_file() else []
    unread = listing.unread or [path for path in beside if path not in dataset.other_files]
    dataset = set_aside.apply(root, dataset, unread, options, findings)
    other_formats = (name for name in detection.formats_of(root) if name != dataset.format)
    unread_files.report(listing, dataset, other_formats, options, findings)
    return dataset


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
