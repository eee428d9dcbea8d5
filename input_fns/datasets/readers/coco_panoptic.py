"""COCO panoptic: a JSON file, and a folder of the same name with a PNG of segment ids an image."""

import dataclasses
from pathlib import Path
from typing import Any, Dict, Mapping

import numpy as np

from naive_student import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.readers import coco_files
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import masks
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "images, a COCO panoptic .json for each split, and its PNGs in a folder of the same name"


@dataclasses.dataclass(frozen=True)
class _Segments(spec.Label):
    path: Path
    classes: Mapping[int, int]  # By segment id.
    instances: Mapping[int, int]

    def key(self) -> str:
        return files.digest_of(masks.digest(self.path), self.classes, self.instances)

    def load(self, size: spec.Size) -> spec.Annotation:
        ids = images.read(self.path).astype(np.int32) @ np.array([1, 1 << 8, 1 << 16], np.int32)
        classes = masks.translate(ids, {0: spec.NO_CLASS, **self.classes}, default=-2)
        if classes.min() == -2:
            raise errors.InputError(
                f"{self.path} holds the segment id {ids[classes == -2][0]}, which its "
                "segments_info does not list. Export the PNGs and the JSON together."
            )
        return spec.Annotation(classes, masks.translate(ids, self.instances, default=0))


def detect(root: Path) -> bool:
    return bool(coco_files.candidates(root, "segments_info"))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    chosen = coco_files.by_split(
        root, coco_files.candidates(root, "segments_info"), options, findings
    )
    contents = {path: text_files.read_json(path) for _, path in chosen}
    categories = coco_files.categories(contents)
    with text_files.structure(chosen[0][1], "COCO panoptic JSON"):
        classes = tuple(
            _class(index, category) for index, category in enumerate(categories.values())
        )
    index_of = {category_id: index for index, category_id in enumerate(categories)}
    finder = coco_files.ImageFinder(root, excluded=[path.with_suffix("") for path in contents])
    splits = {}
    for split, path in chosen:
        samples = []
        with findings.collecting(), text_files.structure(path, "COCO panoptic JSON"):
            folder = errors.existing_path(path.with_suffix(""), f"The folder of PNGs for {path}")
            for name, image, _, annotations in finder.entries(
                path, split, contents[path], findings
            ):
                label = None
                for annotation in annotations:
                    by_segment: Dict[int, int] = {}
                    instances: Dict[int, int] = {}
                    for segment in annotation["segments_info"]:
                        index = by_segment[int(segment["id"])] = coco_files.class_index(
                            path, segment, index_of
                        )
                        if classes[index].is_thing and not segment.get("iscrowd"):
                            instances[int(segment["id"])] = len(instances) + 1
                    label = _Segments(folder / annotation["file_name"], by_segment, instances)
                samples.append(spec.Sample(name, image, label))
        splits[split] = tuple(samples)
    return spec.DatasetSpec(classes, splits)


def _class(index: int, category: Dict[str, Any]) -> spec.Class:
    color = category.get("color")
    red, green, blue = bytes(color) if isinstance(color, list) else spec.default_color(index)
    return spec.Class(category["name"], (red, green, blue), bool(category.get("isthing")))
