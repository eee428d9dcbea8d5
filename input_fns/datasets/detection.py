"""Lists the built-in readers, and detects which of them a data folder is for."""

import itertools
import os
from pathlib import Path
from types import ModuleType
from typing import Dict, Iterator, List, Optional

from naive_student import errors
from naive_student.input_fns.datasets.annotation_readers import (
    coco,
    coco_panoptic,
    cvat,
    darwin,
    label_studio,
    labelme,
    qupath,
    supervisely,
    ultralytics_semantic,
    via,
    yolo,
)
from naive_student.input_fns.datasets.folder_readers import (
    ade20k,
    camvid,
    cityscapes,
    class_folders,
    plain,
    roboflow,
    voc,
)
from naive_student.input_fns.formats import file_tree, folders, prelabel_manifest

# In order of detection. A format that holds more (stuff classes, void) comes before one that is
# often exported beside it, and the tools' own project formats come after those that they export.
READERS: Dict[str, ModuleType] = {
    "cityscapes": cityscapes,  # CVAT's has a label_colors.txt, as camvid does.
    "camvid": camvid,
    "voc": voc,
    plain.NAME: plain,
    "ade20k": ade20k,
    "ultralytics_semantic": ultralytics_semantic,  # It has a YAML file, as yolo does.
    "yolo": yolo,
    "labelme": labelme,
    "coco_panoptic": coco_panoptic,
    "coco": coco,
    "roboflow": roboflow,
    "supervisely": supervisely,
    "cvat": cvat,
    "label_studio": label_studio,
    "via": via,
    "qupath": qupath,
    "darwin": darwin,
    class_folders.NAME: class_folders,
}
_MAX_SUBFOLDERS_TRIED = 20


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
