"""Gives the `predict` command's labels: as masks, as a COCO panoptic data set, or as a table."""

from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Sequence, Tuple

import numpy as np

from naive_student import csv_tables
from naive_student.input_fns import spec
from naive_student.input_fns.datasets import coco_writer
from naive_student.input_fns.media import images
from naive_student.output_folders import Files

LABELS, _TABLE = "labels", "predictions.csv"
OUTPUT_NAMES = (LABELS, "coco", _TABLE)  # What the writers make in the output folder.

Prediction = Mapping[str, np.ndarray]
# One image's part of a file that covers all images. It is plain JSON, so a resumed job can keep it.
Row = Dict[str, Any]


class MaskWriter:
    """Gives labels/<name>.png, a palette PNG of class ids.

    Attributes:
      INDEX: The files that cover all images.
    """

    INDEX: Sequence[str] = ()

    def __init__(self, classes: Sequence[spec.Class]) -> None:
        self._classes = classes

    def image_files(
        self, name: str, pixels: np.ndarray, original: Optional[Path], prediction: Prediction
    ) -> Tuple[Files, List[Row]]:
        """Returns the files of one image alone, and their rows for `index`.

        Args:
          name: The image's name, which may hold folders.
          pixels: uint8 RGB [H, W, 3].
          original: Its file, if it has one.
          prediction: The model's outputs for it. Smaller maps are enlarged to [H, W].
        """

        def write(path: Path) -> None:
            labels = images.resize_labels(prediction["labels"], pixels.shape[:2])
            images.write_labels(path, labels, self._classes)

        return {f"{LABELS}/{name}.png": write}, []

    def summary(self, name: str, prediction: Prediction) -> List[Row]:
        """Returns the rows for `index` that even a frame with no files of its own has."""
        return []

    def index(self, rows: Sequence[Row]) -> Files:
        """Returns the files of INDEX. It passes over the rows of other writers."""
        return {}


class PanopticWriter(MaskWriter):
    """Also fills coco/ with the images and their segments."""

    INDEX = (coco_writer.INDEX,)

    def image_files(
        self, name: str, pixels: np.ndarray, original: Optional[Path], prediction: Prediction
    ) -> Tuple[Files, List[Row]]:
        mask, _ = super().image_files(name, pixels, original, prediction)
        coco, row = coco_writer.image_files(name, pixels, original, prediction, self._classes)
        return {**coco, **mask}, [row]

    def index(self, rows: Sequence[Row]) -> Files:
        return coco_writer.index([row for row in rows if "annotation" in row], self._classes)


class ClassTableWriter(MaskWriter):
    """Gives predictions.csv in place of masks, with a row for each image or frame."""

    INDEX = (_TABLE,)
    _COLUMNS = ("name", "class", "confidence")

    def image_files(
        self, name: str, pixels: np.ndarray, original: Optional[Path], prediction: Prediction
    ) -> Tuple[Files, List[Row]]:
        return {}, []

    def summary(self, name: str, prediction: Prediction) -> List[Row]:
        class_name = self._classes[prediction["labels"]].name
        cells = name, class_name, round(float(prediction["confidence"]), 4)
        return [dict(zip(self._COLUMNS, cells))]

    def index(self, rows: Sequence[Row]) -> Files:
        cells = ([row[column] for column in self._COLUMNS] for row in rows if "class" in row)
        return {_TABLE: csv_tables.as_csv(self._COLUMNS, cells)}
