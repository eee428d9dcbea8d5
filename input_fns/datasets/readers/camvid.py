"""CamVid: SegNet's copy with 11 class ids, or colour masks with label_colors.txt."""

from pathlib import Path
from typing import Dict, List

from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import class_lists, folders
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
    annotated = [f"{split}annot" for split in spec.SPLITS]
    return any(folders.child(root, name) for name in ("label_colors.txt", *annotated))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    colors = folders.child(root, "label_colors.txt")
    if colors:
        classes, table = class_lists.build(class_lists.read_label_colors(colors), str(colors))
    else:
        entries = [class_lists.Entry(name, color) for name, color in _CLASSES]
        classes, table = class_lists.build(
            [*entries, class_lists.Entry("void", (0, 0, 0))], "a label_colors.txt"
        )
        table = table._replace(ids={**table.ids, len(classes): spec.NO_CLASS})
    # The train.txt lists are not used: they hold paths from their authors' machine.
    pictures: Dict[str, List[Path]] = {}
    masks: Dict[str, List[Path]] = {}
    for path in folders.walk(root, images.SUFFIXES):
        above = [part.lower() for part in path.relative_to(root).parent.parts]
        if above and above[0] in folders.UNLABELED_FOLDERS:
            continue
        place = " ".join(above).replace("annot", " labels ")
        split = folders.split_named_in(place)
        if split or colors:
            is_mask = path.stem.lower().endswith("_l") or "label" in place or "mask" in place
            (masks if is_mask else pictures).setdefault(split or "train", []).append(path)

    def named(paths: List[Path]) -> Dict[str, Path]:
        return folders.by_name(paths, folders.common_parent(paths), findings) if paths else {}

    splits = {
        split: folders.as_mask_samples(
            folders.pair(named(pictures.get(split, [])), named(masks.get(split, [])), findings)
        )
        for split in spec.SPLITS
        if split in pictures or split in masks
    }
    return spec.DatasetSpec(classes, splits, mask_table=table)
