"""Reads Cityscapes: gtFine's label ids, train ids or instance ids, as the 19 evaluated classes.

CVAT's export in this format keeps its images in imgsFine/, and has classes and subsets of its own.
"""

import dataclasses
import os
from pathlib import Path
from typing import Dict, List, Optional, Tuple

import numpy as np

from naive_student.base import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists, folders, masks
from naive_student.input_fns.labels.mask_values import census, mask_files
from naive_student.input_fns.media import text_files
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "leftImg8bit/ and gtFine/, or CVAT's imgsFine/, gtFine/ and label_colors.txt"

# Label id, name and colour, in train id order. From 24 on they are things.
_CLASSES = (
    (7, "road", (128, 64, 128)),
    (8, "sidewalk", (244, 35, 232)),
    (11, "building", (70, 70, 70)),
    (12, "wall", (102, 102, 156)),
    (13, "fence", (190, 153, 153)),
    (17, "pole", (153, 153, 153)),
    (19, "traffic light", (250, 170, 30)),
    (20, "traffic sign", (220, 220, 0)),
    (21, "vegetation", (107, 142, 35)),
    (22, "terrain", (152, 251, 152)),
    (23, "sky", (70, 130, 180)),
    (24, "person", (220, 20, 60)),
    (25, "rider", (255, 0, 0)),
    (26, "car", (0, 0, 142)),
    (27, "truck", (0, 0, 70)),
    (28, "bus", (0, 60, 100)),
    (31, "train", (0, 80, 100)),
    (32, "motorcycle", (0, 0, 230)),
    (33, "bicycle", (119, 11, 32)),
)
_BY_LABEL_ID = {
    **dict.fromkeys([*range(34), 255], spec.NO_CLASS),
    **{label_id: index for index, (label_id, _, _) in enumerate(_CLASSES)},
}
# Some tools write void as 19, the first id past the classes.
_BY_TRAIN_ID = {**{index: index for index in range(19)}, 19: spec.NO_CLASS, 255: spec.NO_CLASS}
_KINDS = ("labelids", "labeltrainids", "instanceids")  # The first that exists gives the classes.
_UNKNOWN = -2  # Neither a class nor void.


@dataclasses.dataclass(frozen=True)
class _GtFine(spec.Label):
    """One image's gtFine files.

    Attributes:
      path: The mask that gives the classes.
      kind: Which of _KINDS that is.
      instances: The instanceIds mask, which holds 1000 * label id + number for an instance.
      class_count: For classes of the user's own, whose ids are their indices. None for the 19.
    """

    path: Path
    kind: str
    instances: Optional[Path]
    class_count: Optional[int] = None

    def files(self) -> Tuple[Path, ...]:
        return (self.path, self.instances) if self.instances else (self.path,)

    def is_blank(self, background: int) -> bool:
        # A mask that cannot be read is reported when it is loaded.
        taken = census.take_all([self.path], Findings())
        return any(mask.values == [background] for mask in taken.values())

    def key(self) -> str:
        digests = [mask_files.digest(path) for path in self.files()]
        if self.class_count is not None:
            return files.digest_of(self.kind, digests, self.class_count)
        return files.digest_of(self.kind, digests)

    def load(self, size: spec.Size) -> spec.Annotation:
        values = masks.read(self.path).values
        if self.kind == "instanceids":
            values = np.where(values >= 1000, values // 1000, values)
        class_by_value = _BY_TRAIN_ID if self.kind == "labeltrainids" else _BY_LABEL_ID
        if self.class_count is not None:
            class_by_value = {255: spec.NO_CLASS, **dict(enumerate(range(self.class_count)))}
        classes = masks.map_values(values, class_by_value, default=_UNKNOWN)
        if classes.min() == _UNKNOWN:
            raise errors.InputError(
                f"{self.path} holds {values[classes == _UNKNOWN][0]}, which is no Cityscapes id. "
                "Correct the mask, or list classes of your own in label_colors.txt, from "
                "'0 0 0 background' on."
            )
        if self.instances is None:
            return spec.Annotation(classes)
        ids = masks.read(self.instances).values.astype(np.int32)
        ids[ids < 1000] = 0
        return masks.with_instances(classes, ids, self.path, self.instances)


def _image_root(root: Path) -> Optional[Path]:
    exported = folders.child(folders.child(root, "imgsFine"), "leftImg8bit")
    return folders.child(root, "leftImg8bit") or exported


def _class_list(root: Path) -> Optional[Path]:
    return folders.child(root, "label_colors.txt", "label_color.txt")


def detect(root: Path) -> bool:
    """Whether `root` has gtFine/, with a split and its images or with CVAT's class list."""
    labels = folders.child(root, "gtFine")
    if labels and (_class_list(root) or folders.child(root, "imgsFine")):
        return True
    return bool(_image_root(root)) and any(
        folders.child(labels, *names) for names in folders.SPLIT_NAMES.values()
    )


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the samples. train_extra and the training sequences are unlabelled footage."""
    image_root, label_root = _image_root(root), folders.child(root, "gtFine")
    if image_root is None:
        raise errors.InputError(
            f"{root / 'imgsFine/leftImg8bit'} is missing. Export again with the images."
        )
    is_export, class_list = image_root.parent != root, _class_list(root)
    own_classes = _read_own_classes(class_list, is_export) if class_list else ()
    splits = {}
    skipped: Dict[Path, str] = {}
    subsets_by_split = _subsets(image_root, label_root, any_name=is_export or bool(own_classes))
    for split, subsets in subsets_by_split.items():
        samples = []
        for names in subsets:
            image_folder, label_folder = (
                folders.child(parent, *names) for parent in (image_root, label_root)
            )
            labels = _labels(label_folder, len(own_classes) or None, findings)
            skipped.update(_other_copies(label_folder, labels))
            prefix = f"{names[0]}/" if len(subsets) > 1 else ""
            samples += _samples(prefix, image_folder, labels, findings)
        splits[split] = tuple(samples)
    # The val and test sequences surround the frames that are scored, so they stay out.
    sequences = folders.child(root, "leftImg8bit_sequence")
    unlabeled = [folders.child(sequences, "train"), folders.child(image_root, "train_extra")]
    for folder, reason in (
        (folders.child(sequences, "val"), "it surrounds frames that are scored"),
        (folders.child(sequences, "test"), "it surrounds frames that are scored"),
        (folders.child(root, "gtCoarse"), "only fine labels are used"),
    ):
        if folder:
            skipped[folder] = reason
    classes = tuple(spec.Class(name, color, label_id >= 24) for label_id, name, color in _CLASSES)
    return spec.DatasetSpec(
        own_classes or classes,
        splits,
        tuple(folder for folder in unlabeled if folder),
        other_files=(class_list,) if class_list and own_classes else (),
        skipped=skipped,
    )


def _read_own_classes(path: Path, is_export: bool) -> Tuple[spec.Class, ...]:
    """Reads CVAT's list, whose line numbers are the ids. Another tool's list gives no classes."""
    # CVAT starts with the background, which no list of Cityscapes' own classes does.
    if not is_export and "background" not in text_files.read(path).partition("\n")[0]:
        return ()
    return tuple(
        spec.Class(line.name, line.color or spec.default_color(index))
        for index, line in enumerate(class_lists.read_label_colors(path))
    )


def _subsets(
    image_root: Path, label_root: Optional[Path], any_name: bool
) -> Dict[str, List[Tuple[str, ...]]]:
    """Lists each split's subsets, each as the names that its folders may have.

    With `any_name`, a folder that is named for no split, like CVAT's default/, is for training.
    """
    subsets: Dict[str, List[Tuple[str, ...]]] = {}
    paths = [*folders.children(image_root), *folders.children(label_root)]
    names = {path.name.lower(): path.name for path in paths if os.path.isdir(path)}
    for split, split_names in folders.SPLIT_NAMES.items():
        if [names.pop(name) for name in split_names if name in names]:
            subsets[split] = [split_names]
    names.pop("train_extra", None)
    for name in sorted(names.values()) if any_name else ():
        subsets.setdefault(folders.split_named_in(name) or "train", []).append((name,))
    return subsets


def _labels(
    folder: Optional[Path], class_count: Optional[int], findings: Findings
) -> Dict[str, _GtFine]:
    masks_by_name: Dict[str, Dict[str, Path]] = {}
    for name, path in folders.images_in(folder, findings).items():
        stem, _, kind = name.lower().rpartition("_gtfine_")
        if kind in _KINDS:
            masks_by_name.setdefault(name[: len(stem)], {})[kind] = path
    labels = {}
    for name, path_by_kind in masks_by_name.items():
        kind = min(path_by_kind, key=_KINDS.index)
        instances = path_by_kind.get("instanceids")
        labels[name] = _GtFine(path_by_kind[kind], kind, instances, class_count)
    return labels


def _other_copies(folder: Optional[Path], labels: Dict[str, _GtFine]) -> Dict[Path, str]:
    """Returns the colour masks, polygons and so on of images whose ids are read."""

    def frame(path: Path) -> Tuple[Path, str]:
        return path.parent, path.name.lower().rpartition("_gtfine_")[0]

    used = {path for label in labels.values() for path in label.files()}
    frames = set(map(frame, used))
    return {
        path: "it repeats a label in another form"
        for path in folders.walk(folder)
        if path not in used and frame(path) in frames
    }


def _samples(
    prefix: str, image_folder: Optional[Path], labels: Dict[str, _GtFine], findings: Findings
) -> List[spec.Sample]:
    image_paths = {
        name[: -len("_leftImg8bit")] if name.lower().endswith("_leftimg8bit") else name: path
        for name, path in folders.images_in(image_folder, findings).items()
    }
    label_by_path = {label.path: label for label in labels.values()}
    label_paths = {name: label.path for name, label in labels.items()}
    return [
        spec.Sample(prefix + name, image, label_by_path[mask] if mask else None)
        for name, image, mask in folders.pair(image_paths, label_paths, findings)
    ]
