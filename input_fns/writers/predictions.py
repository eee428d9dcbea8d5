"""Writes what `predict` adds to masks: a COCO panoptic data set, or else a table of classes."""

import json
from pathlib import Path
from typing import List, Sequence

import numpy as np

from naive_student.base import output_folders
from naive_student.input_fns import spec
from naive_student.input_fns.labels import segments
from naive_student.input_fns.media import images
from naive_student.input_fns.writers import base
from naive_student.input_fns.writers.masks import MasksWriter

TABLE, _PANOPTIC = "predictions.csv", "coco/panoptic.json"
OUTPUT_NAMES = ("labels", "coco", TABLE)  # What these writers and MasksWriter make.


class PanopticWriter(MasksWriter):
    """Gives the masks of classes, and fills coco/ with the images and their segments."""

    INDEX = (_PANOPTIC,)

    def label(self, image: base.WrittenImage, prediction: base.Prediction) -> base.WrittenLabel:
        ids = segments.pack(prediction, self._classes)
        mask = super().label(image, {"labels": prediction["labels"]})

        def write_ids(path: Path) -> None:
            # COCO's void is 0, and its ids are spread over the three channels, red lowest.
            coco_ids = np.where(ids == spec.VOID, 0, ids + 1)
            channels = np.dstack([coco_ids & 255, coco_ids >> 8 & 255, coco_ids >> 16])
            images.write(path, images.resize_labels(channels.astype(np.uint8), image.size), "PNG")

        def write_jpeg(path: Path) -> None:
            images.write(path, image.pixels, "JPEG", quality=95)

        write_image = output_folders.copy_of(image.original) if image.original else write_jpeg
        files: output_folders.Files = {
            f"coco/images/{image.file_name}": write_image,
            f"coco/panoptic/{image.stem}.png": write_ids,
            **mask.files,
        }
        height, width = image.size
        info = _segments_info(ids, prediction["confidence"], image.size)
        entries = {
            "image": {"id": 0, "file_name": image.file_name, "height": height, "width": width},
            "annotation": {"image_id": 0, "file_name": f"{image.stem}.png", "segments_info": info},
        }
        return mask._replace(files=files, entries=entries)

    def index(self, rows: Sequence[base.Row]) -> output_folders.Files:
        numbered = list(enumerate((row for row in rows if "annotation" in row), 1))
        content = {
            "images": [{**row["image"], "id": number} for number, row in numbered],
            "annotations": [{**row["annotation"], "image_id": number} for number, row in numbered],
            "categories": [
                {
                    "id": number,
                    "name": each.name,
                    "isthing": int(each.is_thing),
                    "color": each.color,
                }
                for number, each in enumerate(self._classes, 1)
            ],
        }
        return {_PANOPTIC: json.dumps(content, indent=1) + "\n" if numbered else None}


class ClassTableWriter(base.Writer):
    """Gives predictions.csv in place of masks, with a row for each image or frame."""

    INDEX = (TABLE,)
    _COLUMNS = ("name", "class", "confidence")

    def label(self, image: base.WrittenImage, prediction: base.Prediction) -> base.WrittenLabel:
        return base.WrittenLabel({}, None, spec.Annotation(prediction["labels"]))

    def summary(self, name: str, prediction: base.Prediction) -> List[base.Row]:
        class_name = self._classes[prediction["labels"]].name
        cells = name, class_name, round(float(prediction["confidence"]), 4)
        return [dict(zip(self._COLUMNS, cells))]

    def index(self, rows: Sequence[base.Row]) -> output_folders.Files:
        cells = ([row[column] for column in self._COLUMNS] for row in rows if "class" in row)
        return {TABLE: output_folders.as_csv(self._COLUMNS, cells)}


def _segments_info(ids: np.ndarray, confidence: np.ndarray, size: spec.Size) -> List[base.Row]:
    """Measures each segment as it is at `size`, without enlarging it."""
    # For each row and each column of the image, the one of the map that it shows.
    row_of, column_of = (
        images.resize_labels(np.arange(own)[:, None], (full, 1))[:, 0]
        for own, full in zip(ids.shape, size)
    )
    pixel_areas = np.outer(np.bincount(row_of), np.bincount(column_of))
    listed = []
    for panoptic_id in np.unique(ids[ids != spec.VOID]).tolist():
        inside = ids == panoptic_id
        top, bottom = np.flatnonzero(inside.any(axis=1)[row_of])[[0, -1]].tolist()
        left, right = np.flatnonzero(inside.any(axis=0)[column_of])[[0, -1]].tolist()
        listed.append(
            {
                "id": panoptic_id + 1,
                "category_id": (panoptic_id & 255) + 1,
                "iscrowd": 0,
                "area": int(pixel_areas[inside].sum()),
                "bbox": [left, top, right - left + 1, bottom - top + 1],
                "score": round(float(confidence[inside].mean()), 4),
            }
        )
    return listed
