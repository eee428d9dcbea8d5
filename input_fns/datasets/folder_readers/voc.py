"""Reads Pascal VOC's layout, and CVAT's 'Segmentation mask' export, which adds labelmap.txt."""

from pathlib import Path
from typing import Dict, List, Optional, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import class_lists, folders, masks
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
_BORDER_COLOR = (224, 224, 192)


def detect(root: Path) -> bool:
    """Whether `root` has SegmentationClass/."""
    return folders.child(root, "SegmentationClass") is not None


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the samples. With SegmentationObject/, every class but the first is a thing."""
    classes, table = _read_classes(root, findings)
    image_folder = folders.child(root, "JPEGImages", "images")
    if image_folder is None:
        raise errors.InputError(
            f"{root / 'JPEGImages'} is missing. Put the images there, or export again with them."
        )
    instance_masks = folders.images_in(folders.child(root, "SegmentationObject"), findings)
    image_paths = folders.images_in(image_folder, findings)
    class_masks = folders.images_in(folders.child(root, "SegmentationClass"), findings)
    samples = {}
    for sample in folders.mask_samples(image_paths, class_masks, findings):
        if sample.label and sample.name in instance_masks:
            instances = instance_masks[sample.name]
            label = masks.MaskFileWithInstances(sample.label.path, instances=instances)
            sample = sample._replace(label=label)
        samples[sample.name] = sample
    if instance_masks:
        classes = tuple(class_._replace(is_thing=index > 0) for index, class_ in enumerate(classes))
    split_by_name = _read_split_lists(root, samples, findings)
    splits: Dict[str, List[spec.Sample]] = {split: [] for split in split_by_name.values()}
    for name, sample in samples.items():
        splits.setdefault(split_by_name.get(name, "train"), []).append(sample)
    return spec.DatasetSpec(
        classes, {split: tuple(splits[split]) for split in splits}, mask_table=table
    )


def _palette_color(index: int) -> spec.Color:
    """Returns an id's colour in VOC's palette, which deals its bits to R, G and B in turn."""
    red, green, blue = (
        sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(8))
        for channel in range(3)
    )
    return red, green, blue


def _read_classes(root: Path, findings: Findings) -> Tuple[Tuple[spec.Class, ...], spec.MaskTable]:
    """Reads whichever class list there is. One without colours gets VOC's palette."""
    labelmap = folders.child(root, "labelmap.txt")
    if labelmap:
        return class_lists.build(class_lists.read_labelmap(labelmap), str(labelmap))
    source: Optional[Path] = folders.child(
        root, "class_names.txt", "classes.txt", "class_id_to_name.json"
    )
    if source is None:
        findings.notes.append("There is no labelmap.txt, so the classes are Pascal VOC's 21.")
        lines = [class_lists.ClassLine(name) for name in _VOC_CLASS_NAMES]
    elif source.suffix.lower() == ".json":
        with text_files.parsing(source, "as a map from ids 0, 1, 2… to names"):
            names = {
                int(key): text_files.normalize(name)
                for key, name in text_files.read_json(source).items()
            }
            names.pop(spec.VOID, None)
            lines = [class_lists.ClassLine(names[i], None, str(source)) for i in range(len(names))]
    else:
        lines = class_lists.read_plain(source)
    if not any(line.color for line in lines):
        lines = [line._replace(color=_palette_color(index)) for index, line in enumerate(lines)]
        if len(lines) <= spec.MAX_CLASSES:
            lines.append(class_lists.ClassLine("void", _BORDER_COLOR))
    return class_lists.build(lines, str(source or root / "labelmap.txt"))


def _read_split_lists(
    root: Path, samples: Dict[str, spec.Sample], findings: Findings
) -> Dict[str, str]:
    """Returns the split of each image that a list names. The other images are for training."""
    folder = folders.child(folders.child(root, "ImageSets"), "Segmentation")
    split_by_name: Dict[str, str] = {}
    for split, names in folders.SPLIT_NAMES.items():
        path = folders.child(folder, *(f"{name}.txt" for name in names))
        for location, line in text_files.lines(path) if path else []:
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
