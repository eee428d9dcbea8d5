"""Finds the reader for a data folder, reads it, and applies the rules of all formats."""

import dataclasses
import errno
import importlib
import itertools
import os
import re
from pathlib import Path
from typing import Callable, Dict, Iterator, List, Optional, Sequence

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import file_tree, folders, mask_rules, prelabel_manifest, stacks
from naive_student.input_fns.options import DatasetOptions, UnlabeledOptions
from naive_student.input_fns.readers import (
    class_folders,
    plain,
    set_aside,
    unannotated,
    unread_files,
)

# In order of detection. A format that holds more (stuff classes, void) comes before one that is
# often exported beside it, and the tools' own project formats come after those that they export.
_FORMATS = (
    "cityscapes",  # CVAT's has a label_colors.txt, as camvid does.
    "camvid",
    "voc",
    plain.NAME,
    "ade20k",
    "ultralytics_semantic",  # It has a YAML file, as yolo does.
    "yolo",
    "labelme",
    "coco_panoptic",
    "coco",
    "roboflow",
    "supervisely",
    "cvat",
    "label_studio",
    "via",
    "qupath",
    "darwin",
    class_folders.NAME,
)
# Each has a module of its name, with LAYOUT, `detect` and `read`.
READERS = {name: importlib.import_module(f"{__package__}.{name}") for name in _FORMATS}
_MAX_SUBFOLDERS_TRIED = 20

_USER_READERS: Dict[str, Callable[[Path], spec.DatasetSpec]] = {}
_BAD_PATH_ERRNOS = (errno.EACCES, errno.ENOENT, errno.ELOOP, errno.EISDIR, errno.ENAMETOOLONG)
_LABEL_STUDIO_BRUSH = re.compile(r"task-\d+-annotation-\d+-by-.*\.(png|npy)")


def _fits(root: Path, name: str, mask_folder: Optional[str] = None) -> bool:
    if name == plain.NAME:
        return plain.is_complete(root, mask_folder)
    return bool(READERS[name].detect(root))


def detect(root: Path, mask_folder: Optional[str] = None) -> str:
    """Returns the name of the first format that a data folder or file is in.

    Args:
      root: The data folder, or a file of annotations.
      mask_folder: `dataset.mask_folder`.

    Raises:
      InputError: If there is none. It lists the layouts.
    """
    unlistable = None
    for name in READERS:
        try:
            # Half of the plain layout is worth its reader's advice, and is no set of classes.
            if name == class_folders.NAME and plain.detect(root) and not _has_only_classes(root):
                return plain.NAME
            if _fits(root, name, mask_folder):
                return name
        except file_tree.UnlistableError as error:  # The right reader may not need that folder.
            unlistable = unlistable or error
    raise unlistable or _unknown_layout(root)


def _has_only_classes(root: Path) -> bool:
    """Whether a class list lies beside class folders, rather than beside images and masks."""
    return bool(folders.child(root, *folders.SPLIT_NAMES["train"])) and class_folders.detect(root)


def formats_of(root: Path) -> Iterator[str]:
    """Yields the formats with label files that a folder is in, as advice. It raises nothing."""
    for name in READERS:
        try:
            if name != class_folders.NAME and _fits(root, name):
                yield name
        except (errors.InputError, OSError):
            continue


def _unknown_layout(root: Path) -> errors.InputError:
    if file_tree.is_predictions_folder(root):
        return errors.InputError(
            f"{root} was written by `predict`, and is no data set. For one, add --format to that "
            "command. Or copy the masks that you have corrected, and their images, into the plain "
            "layout."
        )
    if prelabel_manifest.read(root):
        return errors.InputError(
            f"{root} has no labels yet. Label the images in {root / prelabel_manifest.IMAGES}, and "
            "give --data_dir the folder that your tool saves or exports to."
        )
    contents = errors.short_list(path.name for path in folders.children(root)) or "nothing"
    layouts = "\n".join(f"  {name}: {reader.LAYOUT}" for name, reader in READERS.items())
    hints = "".join(f" {hint}" for hint in _hints(root))
    return errors.InputError(
        f"{root} is in no layout that we know (it holds {contents}).{hints} Point --data_dir at a "
        f"folder with one of these:\n{layouts}"
    )


def _hints(root: Path) -> List[str]:
    """Names a data set one or two levels down, as an archive leaves it, and entries passed over."""
    outside_splits = [path for path in _subfolders(root) if not folders.split_named_in(path.name)]
    first_level = outside_splits[:_MAX_SUBFOLDERS_TRIED]
    second_level = (path for folder in first_level for path in _subfolders(folder))
    for folder in [*first_level, *itertools.islice(second_level, _MAX_SUBFOLDERS_TRIED)]:
        name = next(formats_of(folder), None)
        if name:
            return [f"{folder} seems to be in the {name} format."]
    return [skip.message for skip in file_tree.scan(root)[1][:3]]


def _subfolders(folder: Path) -> List[Path]:
    paths = folders.children(folder) if os.access(folder, os.R_OK) else []
    return [path for path in paths if os.path.isdir(path)]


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
        name = options.format or detect(root, options.mask_folder)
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
    labeled = enumerate(dataset.labeled("train"))
    dataset = dataset.without_labels(each for n, each in labeled if n % options.label_every)
    if name == plain.NAME and options.mask_folder is None:
        unannotated.refuse_field_of_view(dataset, findings)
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
        has_first_format = detect(root, options.mask_folder) == first_format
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
    is_valid = options.mask_values != "instances" or name == plain.NAME
    options.require("mask_values", is_valid, f"'ids' or 'colors' in the {name} format")
    if options.mask_folder and name != plain.NAME:
        findings.warnings.append(f"dataset.mask_folder has no effect in the {name} format.")
    dataset = READERS[name].read(root, options, findings)
    if options.prelabels != "keep":
        unannotated.refuse_unlisted_predictions(dataset, findings)
    if options.uncovered == "background":
        unannotated.refuse_lost_background(root, dataset, findings)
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
    other_formats = (name for name in formats_of(root) if name != dataset.format)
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
