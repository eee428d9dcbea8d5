"""Pascal VOC, and CVAT's 'Segmentation mask' export, which adds labelmap.txt."""

from pathlib import Path
from typing import Dict, List, Optional, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import class_lists, folders, masks
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "JPEGImages/ and SegmentationClass/ (labelmap.txt and ImageSets/ are optional)"

_NAMES = [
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
_BORDER = (224, 224, 192)


def detect(root: Path) -> bool:
    return folders.child(root, "SegmentationClass") is not None


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    classes, table = _classes(root, findings)
    image_folder = folders.child(root, "JPEGImages", "images")
    if image_folder is None:
        raise errors.InputError(
            f"{root / 'JPEGImages'} is missing. Put the images there, or export again with them."
        )
    objects = folders.images_in(folders.child(root, "SegmentationObject"), findings)
    samples = {}
    for sample in folders.mask_samples(
        image_folder, folders.child(root, "SegmentationClass"), findings
    ):
        if sample.label and sample.name in objects:
            sample = sample._replace(
                label=masks.WithInstances(sample.label.path, instances=objects[sample.name])
            )
        samples[sample.name] = sample
    if objects:
        classes = tuple(entry._replace(is_thing=index > 0) for index, entry in enumerate(classes))
    listed = _listed_splits(root, samples, findings)
    splits: Dict[str, List[spec.Sample]] = {split: [] for split in listed.values()}
    for name, sample in samples.items():
        splits.setdefault(listed.get(name, "train"), []).append(sample)
    return spec.DatasetSpec(
        classes, {split: tuple(found) for split, found in splits.items()}, mask_table=table
    )


def _color(index: int) -> spec.Color:
    """VOC's palette deals an id's bits to red, green and blue in turn, from the top bit down."""
    red, green, blue = (
        sum((index >> (3 * place + channel) & 1) << (7 - place) for place in range(8))
        for channel in range(3)
    )
    return red, green, blue


def _classes(root: Path, findings: Findings) -> Tuple[Tuple[spec.Class, ...], spec.MaskTable]:
    labelmap = folders.child(root, "labelmap.txt")
    if labelmap:
        return class_lists.build(class_lists.read_labelmap(labelmap), str(labelmap))
    source: Optional[Path] = folders.child(
        root, "class_names.txt", "classes.txt", "class_id_to_name.json"
    )
    if source is None:
        findings.notes.append("There is no labelmap.txt, so the classes are Pascal VOC's 21.")
        entries = [class_lists.Entry(name) for name in _NAMES]
    elif source.suffix.lower() == ".json":
        with text_files.structure(source, "as a map from ids 0, 1, 2… to names"):
            names = {
                int(key): text_files.clean(name)
                for key, name in text_files.read_json(source).items()
            }
            names.pop(spec.VOID, None)
            entries = [class_lists.Entry(names[i], None, str(source)) for i in range(len(names))]
    else:
        entries = class_lists.read_plain(source)
    if not any(entry.color for entry in entries):
        entries = [entry._replace(color=_color(index)) for index, entry in enumerate(entries)]
        if len(entries) <= spec.MAX_CLASSES:
            entries.append(class_lists.Entry("void", _BORDER))
    return class_lists.build(entries, str(source or root / "labelmap.txt"))


def _listed_splits(
    root: Path, samples: Dict[str, spec.Sample], findings: Findings
) -> Dict[str, str]:
    """Returns the split of each image that a list names. The other images are for training."""
    folder = folders.child(folders.child(root, "ImageSets"), "Segmentation")
    listed: Dict[str, str] = {}
    for split, names in folders.SPLIT_NAMES.items():
        path = folders.child(folder, *(f"{name}.txt" for name in names))
        for place, line in text_files.lines(path) if path else []:
            has_suffix = line.lower().endswith(images.SUFFIXES)
            name = (
                line
                if line in samples
                else folders.safe_name(line if has_suffix else f"{line}.png")
            )
            if name not in samples:
                findings.problems.append(
                    f"{place} names '{line}', which has no image. Add it, or remove the line."
                )
            elif listed.setdefault(name, split) != split:
                findings.problems.append(
                    f"{place}: '{line}' is in {listed[name]} too. Keep it in one split."
                )
    return listed
