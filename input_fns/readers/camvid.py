"""Reads CamVid: SegNet's copy with 11 class ids, or colour masks with label_colors.txt."""

from pathlib import Path
from typing import Dict, List

from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists, folders
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "train/ and trainannot/, or label_colors.txt with images and their *_L.png masks"

_CLASSES = (
    ("sky", (128, 128, 128)),
    ("building", (128, 0, 0)),
    ("pole", (192, 192, 128)),
    ("road", (128, 64, 128)),
    ("pavement", (60, 40, 222)),
    ("tree", (128, 128, 0)),
    ("sign", (192, 128, 128)),
    ("fence", (64, 64, 128)),
    ("car", (64, 0, 128)),
    ("pedestrian", (64, 64, 0)),
    ("bicyclist", (0, 128, 192)),
)


def detect(root: Path) -> bool:
    """Whether `root` has label_colors.txt, or a folder such as trainannot/."""
    mask_folders = [f"{split}annot" for split in spec.SPLITS]
    return any(folders.child(root, name) for name in ("label_colors.txt", *mask_folders))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the samples. A file's path tells its split, and whether it is an image or a mask."""
    class_list = folders.child(root, "label_colors.txt")
    if class_list:
        classes, table = class_lists.build(
            class_lists.read_label_colors(class_list), str(class_list)
        )
    else:
        lines = [class_lists.ClassLine(*line) for line in (*_CLASSES, ("void", (0, 0, 0)))]
        classes, table = class_lists.build(lines, "a label_colors.txt")
        # SegNet's masks use the first id past the classes for void.
        table = table._replace(
            ids={**table.ids, len(classes): spec.NO_CLASS}, has_implied_ids=False
        )
    image_paths: Dict[str, List[Path]] = {}
    mask_paths: Dict[str, List[Path]] = {}
    for path in folders.walk(root, images.SUFFIXES):
        parents = [part.lower() for part in path.relative_to(root).parent.parts]
        if parents and parents[0] in folders.UNLABELED_FOLDERS:
            continue
        words = " ".join(parents).replace("annot", " labels ")
        split = folders.split_named_in(words)
        if split or class_list:
            is_mask = path.stem.lower().endswith("_l") or "label" in words or "mask" in words
            (mask_paths if is_mask else image_paths).setdefault(split or "train", []).append(path)

    splits = {
        split: folders.mask_samples(
            folders.by_name_in_common_folder(image_paths.get(split, []), findings),
            folders.by_name_in_common_folder(mask_paths.get(split, []), findings),
            findings,
        )
        for split in spec.SPLITS
        if split in image_paths or split in mask_paths
    }
    split_lists = [folders.child(root, f"{split}.txt") for split in splits if len(splits) > 1]
    return spec.DatasetSpec(
        classes,
        splits,
        mask_table=table,
        other_files=(class_list,) if class_list else (),
        skipped={path: "the folders give the splits" for path in split_lists if path},
    )
