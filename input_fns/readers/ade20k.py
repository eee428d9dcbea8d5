"""Reads ADE20K's scene parsing data (ADEChallengeData2016), whose ids start at 1. 0 is void."""

import collections
from pathlib import Path
from typing import Dict

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists, folders
from naive_student.input_fns.media import text_files
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "objectInfo150.txt, images/training/ and annotations/training/"
_CLASS_LIST = "objectInfo150.txt"


def detect(root: Path) -> bool:
    """Whether `root` has objectInfo150.txt and images/."""
    return bool(folders.child(root, _CLASS_LIST) and folders.child(root, "images"))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples."""
    path = folders.child(root, _CLASS_LIST)
    assert path is not None
    name_by_id = _read_classes(path)
    index_by_id = {class_id: index for index, class_id in enumerate(name_by_id)}
    table = spec.MaskTable({0: spec.NO_CLASS, 255: spec.NO_CLASS, **index_by_id}, {}, str(path))
    image_root, mask_root = folders.child(root, "images"), folders.child(root, "annotations")
    image_folders, mask_folders = map(folders.split_folders, (image_root, mask_root))
    splits = {}
    for split in image_folders or ["train"]:
        mask_folder = mask_folders.get(split) if image_folders else mask_root
        image_paths = folders.images_in(image_folders.get(split, image_root), findings)
        mask_paths = folders.images_in(mask_folder, findings)
        splits[split] = folders.mask_samples(image_paths, mask_paths, findings)
    scenes = folders.child(root, "sceneCategories.txt")
    return spec.DatasetSpec(
        class_lists.named(name_by_id.values()),
        splits,
        mask_table=table,
        other_files=(path,),
        skipped={scenes: "it names whole scenes"} if scenes else {},
    )


def _read_classes(path: Path) -> Dict[int, str]:
    """Reads lines of 'id ratio train val name, synonym, …', after a heading.

    Returns:
      Names in id order. Each is the first synonym, or all of them if two classes share that.
    """
    synonyms_by_id = {}
    lines = text_files.lines(path)
    column_count = len(lines[0][1].split()) if lines else 0
    for location, line in lines[1:]:
        with text_files.parsing(location, f"as '{lines[0][1]}'"):
            fields = line.split(maxsplit=column_count - 1)
            synonyms_by_id[int(fields[0])] = fields[column_count - 1]
    if not synonyms_by_id or column_count < 2 or not lines[0][1].lower().startswith("idx"):
        raise errors.InputError(
            f"{path} has no classes under the heading 'Idx Ratio Train Val Name'. Restore it."
        )
    firsts = {key: text.partition(",")[0].strip() for key, text in synonyms_by_id.items()}
    counts = collections.Counter(firsts.values())
    return {
        key: name if counts[name] == 1 else synonyms_by_id[key]
        for key, name in sorted(firsts.items())
    }
