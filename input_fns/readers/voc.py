"""Reads Pascal VOC's layout, also as CVAT, labelme and Supervisely export it with a class list."""

import re
from pathlib import Path
from typing import Dict, List, Optional, Sequence

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists, folders, masks
from naive_student.input_fns.labels.mask_values import census
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "JPEGImages/ and SegmentationClass/ (labelmap.txt and ImageSets/ are optional)"

_VOC_CLASS_NAMES = [
    "background",
    "aeroplane",
    "bicycle",
    "bird",
    "boat",
    "bottle",
    "bus",
    "car",
    "cat",
    "chair",
    "cow",
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
]
_BLACK, _BORDER_COLOR = (0, 0, 0), (224, 224, 192)
# The first group that has a file gives the classes.
_CLASS_LISTS = (
    ("labelmap.txt",),
    ("class_names.txt", "classes.txt", "class_id_to_name.json"),
    ("colors.txt",),
    ("labels.txt", "classes.csv", "class_dict.csv"),
)
_LIKE_A_CLASS_LIST = re.compile(
    r".*(class|labels|label_?map|categories|colou?rs).*\.(txt|csv|json|ya?ml|pbtxt)|.*\.names",
    re.IGNORECASE,
)


def detect(root: Path) -> bool:
    """Whether `root` has SegmentationClass/."""
    return folders.child(root, "SegmentationClass") is not None


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the samples. With SegmentationObject/, every class but the first is a thing."""
    image_folder = folders.child(root, "JPEGImages", "images")
    if image_folder is None:
        raise errors.InputError(
            f"{root / 'JPEGImages'} is missing. Put the images there, or export again with them."
        )
    instance_masks = folders.images_in(folders.child(root, "SegmentationObject"), findings)
    image_paths = folders.images_in(image_folder, findings)
    class_masks = folders.images_in(folders.child(root, "SegmentationClass"), findings)
    samples, unused = {}, dict(instance_masks)
    for sample in folders.mask_samples(image_paths, class_masks, findings):
        if sample.label and sample.name in instance_masks:
            instances = unused.pop(sample.name)
            label = masks.MaskFileWithInstances(sample.label.path, instances=instances)
            sample = sample._replace(label=label)
        samples[sample.name] = sample
    class_list = _find_class_list(root)
    if class_list:
        lines = _read_class_list(class_list)
    else:
        # Only the first mask is looked at, as `dataset.label_every` may hide any other.
        labels = (sample.label.path for sample in samples.values() if sample.label)
        _check_classes_are_vocs(root, next(labels, None))
        findings.notes.append("There is no labelmap.txt, so the classes are Pascal VOC's 21.")
        lines = _with_palette([class_lists.ClassLine(name) for name in _VOC_CLASS_NAMES])
    classes, table = class_lists.build(lines, str(class_list or root / "labelmap.txt"))
    if instance_masks:
        classes = tuple(class_._replace(is_thing=index > 0) for index, class_ in enumerate(classes))
    split_lists = _find_split_lists(root)
    split_by_name = _read_split_lists(split_lists, samples, findings)
    splits: Dict[str, List[spec.Sample]] = {split: [] for split in split_by_name.values()}
    for name, sample in samples.items():
        splits.setdefault(split_by_name.get(name, "train"), []).append(sample)
    other_files = tuple(filter(None, [class_list, *split_lists.values()]))
    skipped = dict.fromkeys(unused.values(), "its image has no class mask")
    return spec.DatasetSpec(
        classes,
        {split: tuple(splits[split]) for split in splits},
        mask_table=table,
        other_files=other_files,
        skipped={**skipped, **_passed_over(root, other_files)},
    )


def _passed_over(root: Path, read_files: Sequence[Path]) -> Dict[Path, str]:
    """Returns the usual parts of such a folder that segmentation does not need, and why."""
    skipped = {}
    for path in folders.children(root):
        name = path.name.lower()
        if name == "annotations" and not folders.walk(path, (".json", *images.SUFFIXES)):
            skipped[path] = "it has only boxes"
        elif re.fullmatch("segmentation(class|object)(npy|visualization)", name):
            skipped[path] = "it repeats the masks"
        elif any(name in names for names in _CLASS_LISTS) and path not in read_files:
            skipped[path] = f"the classes come from {read_files[0].name}"
    for folder in folders.children(folders.child(root, "ImageSets")):
        if folder.name.lower() == "main" and not folders.child(folder.parent, "Segmentation"):
            # Its val.txt is then the only word on what is set aside.
            for path in folders.children(folder):
                if path.stem.lower() not in spec.SPLITS:
                    skipped[path] = "it is a list for other tasks"
        elif folder.name.lower() in ("main", "layout", "action"):
            skipped[folder] = "its lists are for other tasks"
        elif folder.name.lower() == "segmentation":
            for path in folders.children(folder):
                if path.name.lower() in ("trainval.txt", "default.txt"):
                    skipped[path] = "images that no other list names are for training"
    return skipped


def _palette_color(index: int) -> spec.Color:
    """Returns an id's colour in VOC's palette, which deals its bits to R, G and B in turn."""
    red, green, blue = (
        sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(8))
        for channel in range(3)
    )
    return red, green, blue


def _find_class_list(root: Path) -> Optional[Path]:
    return next(filter(None, (folders.child(root, *names) for names in _CLASS_LISTS)), None)


def _read_class_list(path: Path) -> List[class_lists.ClassLine]:
    name = path.name.lower()
    if name == "labelmap.txt":
        return class_lists.read_labelmap(path)
    if name == "colors.txt":
        return _read_supervisely_colors(path)
    if name.endswith(".json"):
        with text_files.parsing(path, "as a map from ids 0, 1, 2… to names"):
            names = {int(key): text for key, text in text_files.read_json(path).items()}
            names.pop(spec.VOID, None)
            lines = [
                class_lists.ClassLine(text_files.normalize(names[key]), None, str(path), key)
                for key in sorted(names)
            ]
            return _with_palette(lines)
    # labelme's own labels.txt starts with the name that it gives to void.
    lines = [line for line in class_lists.read_plain(path) if line.name != "__ignore__"]
    return _with_palette(lines)


def _read_supervisely_colors(path: Path) -> List[class_lists.ClassLine]:
    """Reads a list that leaves out the black background, and calls void borders 'neutral'."""
    lines = [
        line._replace(name="void") if line.name == "neutral" else line
        for line in class_lists.read_names_and_colors(path)
    ]
    colors = [line.color for line in lines]
    if _BORDER_COLOR not in colors:
        lines.append(class_lists.ClassLine("void", _BORDER_COLOR))
    if _BLACK not in colors:
        is_named = any(line.name == "background" for line in lines)
        lines.insert(0, class_lists.ClassLine("void" if is_named else "background", _BLACK))
    return lines


def _with_palette(lines: List[class_lists.ClassLine]) -> List[class_lists.ClassLine]:
    """Gives VOC's palette to a class list without colours."""
    if any(line.color for line in lines):
        return lines
    colored = [
        line._replace(color=_palette_color(index if line.id is None else line.id))
        for index, line in enumerate(lines)
    ]
    has_border = any(line.color == _BORDER_COLOR for line in colored)
    return colored if has_border else [*colored, class_lists.ClassLine("void", _BORDER_COLOR)]


def _check_classes_are_vocs(root: Path, first_mask: Optional[Path]) -> None:
    """Raises an InputError if data without a class list shows signs of classes of its own."""
    signs = [
        f"{path.name} seems to list others"
        for path in folders.children(root)
        if path.is_file() and _LIKE_A_CLASS_LIST.fullmatch(path.name)
    ]
    # VOC keeps a list of images for each class, such as Main/cat_train.txt.
    for path in folders.children(folders.child(folders.child(root, "ImageSets"), "Main")):
        name, _, split = path.stem.rpartition("_")
        if name and split in ("train", "val", "trainval") and name not in _VOC_CLASS_NAMES:
            signs.append(f"{path} is for '{name}'")
    boxes = first_mask and root / "Annotations" / f"{first_mask.stem}.xml"
    if boxes and boxes.is_file():
        names = re.findall(r"<object>\s*<name>\s*([^<]*?)\s*</name>", text_files.read(boxes))
        signs += [f"{boxes} names '{name}'" for name in names if name not in _VOC_CLASS_NAMES]
    # An unreadable mask is reported with the others.
    for path, mask in census.take_all(filter(None, [first_mask]), Findings()).items():
        shown = {census.unpack(color or 0) for color in mask.colors}
        voc_colors = {_palette_color(index) for index in range(256)}
        if mask.kind == "palette" and any(len(set(color)) > 1 for color in shown - voc_colors):
            signs.append(f"{path} has other colours than VOC's")
    if signs:
        raise errors.InputError(
            f"{root} has no class list, and its classes do not seem to be Pascal VOC's 21: "
            f"{signs[0]}. Write {root / 'classes.txt'} with one name a line, in id order; for "
            "colour masks, add each colour, as in 'road #6EC1E4'."
        )


def _find_split_lists(root: Path) -> Dict[str, Path]:
    folder = folders.child(folders.child(root, "ImageSets"), "Segmentation")
    paths = {
        split: folders.child(folder, *(f"{name}.txt" for name in names))
        for split, names in folders.SPLIT_NAMES.items()
    }
    return {split: path for split, path in paths.items() if path}


def _read_split_lists(
    split_lists: Dict[str, Path], samples: Dict[str, spec.Sample], findings: Findings
) -> Dict[str, str]:
    """Returns the split of each image that a list names. The other images are for training."""
    split_by_name: Dict[str, str] = {}
    for split, path in split_lists.items():
        for location, line in text_files.lines(path):
            has_suffix = line.lower().endswith(images.SUFFIXES)
            file_name = line if has_suffix else f"{line}.png"
            name = line if line in samples else folders.sample_name(file_name)
            if name not in samples:
                findings.problems.append(
                    f"{location} names '{line}', which has no image. Add it, or remove the line."
                )
            elif split_by_name.setdefault(name, split) != split:
                findings.problems.append(
                    f"{location}: '{line}' is in {split_by_name[name]} too. Keep it in one split."
                )
    return split_by_name
