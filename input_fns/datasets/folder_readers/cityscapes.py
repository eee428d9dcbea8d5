"""Reads Cityscapes: gtFine's label ids, train ids or instance ids, as the 19 evaluated classes."""

import dataclasses
from pathlib import Path
from typing import Dict, Optional

import numpy as np

from naive_student import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders, masks
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "leftImg8bit/ and gtFine/"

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
    """

    path: Path
    kind: str
    instances: Optional[Path]

    def key(self) -> str:
        digests = [masks.file_digest(path) for path in (self.path, self.instances) if path]
        return files.digest_of(self.kind, digests)

    def load(self, size: spec.Size) -> spec.Annotation:
        values = masks.read(self.path).values
        if self.kind == "instanceids":
            values = np.where(values >= 1000, values // 1000, values)
        class_by_value = _BY_TRAIN_ID if self.kind == "labeltrainids" else _BY_LABEL_ID
        classes = masks.map_values(values, class_by_value, default=_UNKNOWN)
        if classes.min() == _UNKNOWN:
            raise errors.InputError(
                f"{self.path} holds {values[classes == _UNKNOWN][0]}, which is no Cityscapes id. "
                "Correct the mask, or use the plain layout for classes of your own."
            )
        if self.instances is None:
            return spec.Annotation(classes)
        ids = masks.read(self.instances).values.astype(np.int32)
        ids[ids < 1000] = 0
        return masks.with_instances(classes, ids, self.path, self.instances)


def detect(root: Path) -> bool:
    """Whether `root` has leftImg8bit/, and a split in gtFine/."""
    labels = folders.child(root, "gtFine")
    return bool(folders.child(root, "leftImg8bit")) and any(
        folders.child(labels, *names) for names in folders.SPLIT_NAMES.values()
    )


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the samples. train_extra and the training sequences are unlabelled footage."""
    image_root, label_root = folders.child(root, "leftImg8bit"), folders.child(root, "gtFine")
    splits = {}
    for split, names in folders.SPLIT_NAMES.items():
        image_folder = folders.child(image_root, *names)
        label_folder = folders.child(label_root, *names)
        if image_folder is None and label_folder is None:
            continue
        image_paths = {
            name[: -len("_leftImg8bit")] if name.lower().endswith("_leftimg8bit") else name: path
            for name, path in folders.images_in(image_folder, findings).items()
        }
        masks_by_name: Dict[str, Dict[str, Path]] = {}
        for name, path in folders.images_in(label_folder, findings).items():
            stem, _, kind = name.lower().rpartition("_gtfine_")
            if kind in _KINDS:
                masks_by_name.setdefault(name[: len(stem)], {})[kind] = path
        labels = {}
        for name, path_by_kind in masks_by_name.items():
            kind = min(path_by_kind, key=_KINDS.index)
            labels[name] = _GtFine(path_by_kind[kind], kind, path_by_kind.get("instanceids"))
        label_by_path = {label.path: label for label in labels.values()}
        pairs = folders.pair(
            image_paths, {name: label.path for name, label in labels.items()}, findings
        )
        splits[split] = tuple(
            spec.Sample(name, image, label_by_path[mask] if mask else None)
            for name, image, mask in pairs
        )
    # The val and test sequences surround the frames that are scored, so they stay out.
    unlabeled = [
        folders.child(folders.child(root, "leftImg8bit_sequence"), "train"),
        folders.child(image_root, "train_extra"),
    ]
    classes = tuple(spec.Class(name, color, label_id >= 24) for label_id, name, color in _CLASSES)
    return spec.DatasetSpec(classes, splits, tuple(folder for folder in unlabeled if folder))
