"""Saves the `predict` command's labels: as masks, as a COCO panoptic data set, or as a table."""

from pathlib import Path
from typing import Any, Dict, List, Mapping, Sequence, Union

import numpy as np

from naive_student import csv_tables
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.coco_writer import CocoWriter
from naive_student.input_fns.media import images
from naive_student.output_folders import OutputFolder

# What the writers make in the output folder.
OUTPUT_NAMES = ("labels", "coco", "predictions.csv")

Source = Union[Path, np.ndarray]
Prediction = Mapping[str, np.ndarray]
# One image's part of a file that covers all images. It is plain JSON, so a resumed job can keep it.
Row = Dict[str, Any]


class MaskWriter:
    """Writes labels/<name>.png, a palette PNG of class ids."""

    def __init__(self, outputs: OutputFolder, classes: Sequence[spec.Class]) -> None:
        self._outputs = outputs
        self._classes = classes

    def add(self, name: str, source: Source, prediction: Prediction, with_masks: bool) -> List[Row]:
        """Saves one image's prediction.

        Args:
          name: The image's name, which may hold folders.
          source: Its file, or a video frame as uint8 [H, W, 3].
          prediction: The model's outputs for it.
          with_masks: False writes no file for this image alone, as for most video frames.

        Returns:
          Its rows for `write_tables`.
        """
        if with_masks:
            path = self._outputs.path / "labels" / f"{name}.png"
            with self._outputs.replacing(path, durable=False) as temporary:
                images.write_labels(temporary, prediction["labels"], self._classes)
        return []

    def write_tables(self, rows: Sequence[Row]) -> None:
        """Writes the files that cover all images, from what `add` has returned now or earlier."""


class _CocoRows(CocoWriter):
    """Hands out each image's entries of panoptic.json, and numbers them when it gets them back."""

    def take_row(self) -> Row:
        return {"image": self._images.pop(), "annotation": self._annotations.pop()}

    def write_index(self, rows: Sequence[Row]) -> None:
        for image_id, row in enumerate(rows, 1):
            self._images.append({**row["image"], "id": image_id})
            self._annotations.append({**row["annotation"], "image_id": image_id})
        self.close()


class PanopticWriter(MaskWriter):
    """Also fills coco/ with the images and their segments."""

    def __init__(self, outputs: OutputFolder, classes: Sequence[spec.Class]) -> None:
        super().__init__(outputs, classes)
        self._coco = _CocoRows(outputs, classes)

    def add(self, name: str, source: Source, prediction: Prediction, with_masks: bool) -> List[Row]:
        if not with_masks:
            return []
        super().add(name, source, prediction, with_masks)
        self._coco.add(name, source, prediction)
        return [self._coco.take_row()]

    def write_tables(self, rows: Sequence[Row]) -> None:
        self._coco.write_index(rows)


class ClassTableWriter(MaskWriter):
    """Writes predictions.csv in place of masks, with a row for each image or frame."""

    _COLUMNS = ("name", "class", "confidence")

    def add(self, name: str, source: Source, prediction: Prediction, with_masks: bool) -> List[Row]:
        class_name = self._classes[prediction["labels"]].name
        cells = name, class_name, round(float(prediction["confidence"]), 4)
        return [dict(zip(self._COLUMNS, cells))]

    def write_tables(self, rows: Sequence[Row]) -> None:
        cells = ([row[column] for column in self._COLUMNS] for row in rows)
        table = csv_tables.as_csv(self._COLUMNS, cells)
        self._outputs.write_text(self._outputs.path / "predictions.csv", table)
