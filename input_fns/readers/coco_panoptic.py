"""Reads COCO panoptic data: a JSON file, and a folder with each image's PNG of segment ids."""

import dataclasses
from pathlib import Path
from typing import Dict, Mapping

import numpy as np

from naive_student.base import errors, files
from naive_student.base.migrations import JsonObject
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import masks
from naive_student.input_fns.labels.mask_values import mask_files
from naive_student.input_fns.media import image_files, images, text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import coco_files

LAYOUT = "images, a COCO panoptic .json for each split, and its PNGs in a folder of the same name"
_UNKNOWN = -2  # Neither a class nor void.


@dataclasses.dataclass(frozen=True)
class _Segments(spec.Label):
    """One image's panoptic label.

    Attributes:
      path: A PNG whose pixels are segment ids, as R + 256 * G + 256² * B. 0 is void.
      classes: The class index of each segment id.
      instances: The instance number of each segment that is a thing and no crowd.
    """

    path: Path
    classes: Mapping[int, int]
    instances: Mapping[int, int]

    def key(self) -> str:
        return files.digest_of(mask_files.digest(self.path), self.classes, self.instances)

    def load(self, size: spec.Size) -> spec.Annotation:
        colors = images.read(self.path)
        class_by_id = {0: spec.NO_CLASS, **self.classes}
        class_dtype = np.min_scalar_type(_UNKNOWN - max([0, *self.classes.values()]))
        classes = np.empty(colors.shape[:2], class_dtype)
        instances = np.empty(colors.shape[:2], np.min_scalar_type(max(len(self.instances), 256)))
        # A few rows at a time, as the ids and their look-ups take tens of bytes a pixel.
        for rows in image_files.strips(colors.shape):
            ids = colors[rows].astype(np.int32) @ np.array([1, 1 << 8, 1 << 16], np.int32)
            classes[rows] = masks.map_values(ids, class_by_id, default=_UNKNOWN)
            instances[rows] = masks.map_values(ids, self.instances, default=0)
            if classes[rows].min() == _UNKNOWN:
                raise errors.InputError(
                    f"{self.path} holds the segment id {ids[classes[rows] == _UNKNOWN][0]}, which "
                    "its segments_info does not list. Export the PNGs and the JSON together."
                )
        return spec.Annotation(classes, instances)


def detect(root: Path) -> bool:
    """Whether `root` is or holds a COCO file with `segments_info`."""
    return bool(coco_files.candidates(root, "segments_info"))


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples. An image without an annotation is unlabelled."""
    json_files, skipped = coco_files.select(root, "segments_info", options, findings)
    contents = {path: text_files.read_json(path) for path in json_files.values()}
    categories = coco_files.categories(contents)
    index_by_category = {category_id: index for index, category_id in enumerate(categories)}
    finder = coco_files.ImageFinder(root, excluded=[path.with_suffix("") for path in contents])
    with text_files.parsing(next(iter(contents)), "COCO panoptic JSON"):
        classes = tuple(_to_class(index, each) for index, each in enumerate(categories.values()))
        things = [
            segment
            for content in contents.values()
            for annotation in content["annotations"]
            for segment in annotation["segments_info"]
            if categories.get(int(segment["category_id"]), {}).get("isthing")
        ]
        has_no_crowds = coco_files.crowds_are_instances(things, options, findings)
    splits = {}
    for split, path in json_files.items():
        samples = []
        with findings.collecting(), text_files.parsing(path, "COCO panoptic JSON"):
            folder = errors.existing_path(path.with_suffix(""), f"The folder of PNGs for {path}")
            for image in finder.annotated_images(path, split, contents[path], findings):
                label = None
                for annotation in image.annotations:
                    by_segment: Dict[int, int] = {}
                    instances: Dict[int, int] = {}
                    for segment in annotation["segments_info"]:
                        index = coco_files.class_index(path, segment, index_by_category)
                        by_segment[int(segment["id"])] = index
                        if classes[index].is_thing and (
                            has_no_crowds or not coco_files.is_crowd(segment)
                        ):
                            instances[int(segment["id"])] = len(instances) + 1
                    label = _Segments(folder / annotation["file_name"], by_segment, instances)
                samples.append(spec.Sample(image.name, image.path, label))
        splits[split] = tuple(samples)
    return spec.DatasetSpec(classes, splits, other_files=tuple(contents), skipped=skipped)


def _to_class(index: int, category: JsonObject) -> spec.Class:
    color = category.get("color")
    red, green, blue = bytes(color) if isinstance(color, list) else spec.default_color(index)
    return spec.Class(category["name"], (red, green, blue), bool(category.get("isthing")))
