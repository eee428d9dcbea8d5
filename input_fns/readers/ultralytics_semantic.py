"""Reads Ultralytics' semantic layout: a YAML file of classes and splits, and a PNG for each image.

The masks lie as YOLO's label files do, under `masks_dir` in place of labels/.
"""

from pathlib import Path
from typing import Dict, Tuple

from naive_student.base import errors
from naive_student.base.migrations import JsonObject
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists, folders, masks
from naive_student.input_fns.media import text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import plain, yolo_files

LAYOUT = "data.yaml with the class names and masks_dir, images/ and masks/*.png"
_DEFAULT_MASKS = "masks"


def detect(root: Path) -> bool:
    """Whether `root` is or holds a YAML file with `masks_dir`, or one with only masks to go by."""
    try:
        path = yolo_files.find_yaml(root)
        if path is None:
            return False
        content = text_files.read_yaml(path)
        with text_files.parsing(path, "as an Ultralytics data set"):
            if yolo_files.text_of(content, "masks_dir"):
                return True
            by_split = yolo_files.find_sources(path, content, Findings()).by_split
    except errors.InputError:
        return False  # The file may belong to something else. If not, the YOLO reader reports it.
    if plain.find_class_list(root):
        return False  # The plain layout.
    # Beside a list of images, the folders are expected where the list is.
    image_folders = [
        yolo_files.image_folder(source) if source.is_dir() else source.parent / "images"
        for source in by_split.get("train", ())
    ]

    def has_labels(folder_name: str, suffix: str) -> bool:
        locate = yolo_files.label_locator(folder_name)
        places = [locate(folder) for folder in image_folders if locate(folder) != folder]
        return any(folders.walk(place, (suffix,)) for place in places)

    return has_labels(_DEFAULT_MASKS, ".png") and not has_labels("labels", ".txt")


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes, and each image with its mask. One without a mask is unlabelled."""
    path = yolo_files.find_yaml(root)
    assert path is not None, "detect comes first"
    content = text_files.read_yaml(path)
    with text_files.parsing(path, "as an Ultralytics data set"):
        classes, table = _read_classes(path, content)
        sources = yolo_files.find_sources(path, content, findings)
    other_files = [path, *sources.list_files()]
    class_list = plain.find_class_list(root)
    if class_list and not content.get("label_mapping"):
        # The YAML file has no colours, so a list of the same classes may add them.
        lines = class_lists.read_plain(class_list)
        if [line.name for line in lines] == [class_.name for class_ in classes]:
            classes, table = class_lists.build(lines, str(class_list))
            other_files.append(class_list)

    masks_dir, splits = yolo_files.text_of(content, "masks_dir") or _DEFAULT_MASKS, {}
    pairs_by_split = yolo_files.pair_splits(sources, path.parent, masks_dir, ".png", findings)
    for split, pairs in pairs_by_split.items():
        samples = []
        for name, image, mask in pairs:
            if mask == image:
                raise errors.InputError(
                    f"{image} lies in no folder named images, so its mask has no place under "
                    f"{masks_dir}. Move it into one, and correct {path}."
                )
            samples.append(spec.Sample(name, image, masks.MaskFile(mask) if mask else None))
        splits[split] = tuple(samples)
    return spec.DatasetSpec(
        classes, splits, mask_table=table, other_files=tuple(other_files), skipped=sources.skipped
    )


def _read_classes(path: Path, content: JsonObject) -> Tuple[Tuple[spec.Class, ...], spec.MaskTable]:
    """Reads `names`, and `label_mapping`, which turns the masks' values into their ids."""
    name_by_id = yolo_files.class_names(content)
    if len(name_by_id) == 1:  # Ultralytics' binary task: 1 is the class, and 0 is all else.
        (name,) = name_by_id.values()
        name_by_id = {0: "background", 1: name}
    index_by_name = {name: index for index, name in enumerate(dict.fromkeys(name_by_id.values()))}
    index_by_id: Dict[int, int] = dict.fromkeys((spec.VOID, 65535), spec.NO_CLASS)
    index_by_id.update({class_id: index_by_name[name] for class_id, name in name_by_id.items()})
    index_by_value = dict(index_by_id)
    mapping = content.get("label_mapping")
    for value in mapping if isinstance(mapping, dict) else ():
        target = yolo_files.text_of(content["label_mapping"], value)
        class_id = spec.VOID if target in ("", "ignore_label") else int(target)
        if class_id not in index_by_id:
            raise ValueError(f"label_mapping turns {value} into {class_id}, which 'names' lacks")
        index_by_value[int(value)] = index_by_id[class_id]
    return class_lists.named(index_by_name), spec.MaskTable(index_by_value, {}, str(path))
