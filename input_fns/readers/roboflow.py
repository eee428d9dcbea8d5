"""Reads Roboflow's mask export, in which each image's mask lies beside it."""

from pathlib import Path
from typing import Dict, Iterable, Optional

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists, folders
from naive_student.input_fns.media import text_files
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "train/ with _classes.csv, images and their *_mask.png (valid/ and test/ are optional)"
_CLASS_LIST = "_classes.csv"


def _class_list(folder: Optional[Path]) -> Optional[Path]:
    """Returns a folder's list of pixel values. The multi-label export's file is not one."""
    path = folders.child(folder, _CLASS_LIST)
    lines = text_files.lines(path) if path else []
    return path if lines and lines[0][1].lower().lstrip('"').startswith("pixel value") else None


def _split_folders(root: Path) -> Dict[str, Path]:
    """Returns the folder of each split. `root` may be one such folder itself."""
    return folders.split_folders(root) or {"train": root}


def detect(root: Path) -> bool:
    """Whether `root` or a split has a _classes.csv of pixel values."""
    return any(map(_class_list, [root, *_split_folders(root).values()]))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes, in order of their pixel values, and the samples."""
    split_folders = _split_folders(root)
    paths = [path for path in map(_class_list, [*split_folders.values(), root]) if path]
    name_by_value = {0: spec.BACKGROUND.name, **_read_class_lists(paths)}
    names = list(dict.fromkeys(name for _, name in sorted(name_by_value.items())))
    index_by_value = {value: names.index(name) for value, name in name_by_value.items()}
    table = spec.MaskTable({spec.VOID: spec.NO_CLASS, **index_by_value}, {}, str(paths[0]))
    splits = {}
    for split, folder in split_folders.items():
        image_paths = folders.images_in(folder, findings)
        for name in list(image_paths):
            if name.partition("/")[0].lower() in folders.UNLABELED_FOLDERS and folder == root:
                del image_paths[name]
        mask_names = [name for name in image_paths if name.lower().endswith("_mask")]
        mask_paths = {name: image_paths.pop(name) for name in mask_names}
        splits[split] = folders.mask_samples(image_paths, mask_paths, findings)
    return spec.DatasetSpec(
        class_lists.named(names), splits, mask_table=table, other_files=tuple(paths)
    )


def _read_class_lists(paths: Iterable[Path]) -> Dict[int, str]:
    """Merges the splits' lines of 'value, name'. A name may hold commas."""
    name_by_value: Dict[int, str] = {}
    for path in paths:
        for location, line in text_files.records(path)[1:]:
            with text_files.parsing(location, "as 'pixel value, class'"):
                fields = text_files.normalize(line).split(",", 1)
                number, name = (field.strip(' "') for field in fields)
                value = int(number)
            if name_by_value.setdefault(value, name) != name:
                raise errors.InputError(
                    f"{location} calls the value {value} '{name}', but it is also "
                    f"'{name_by_value[value]}'. Export all splits from one version."
                )
    return name_by_value
