"""Saves the `predict` command's labels: as masks, as a COCO panoptic data set, or as a table."""

from pathlib import Path
from typing import List, Mapping, Sequence, Union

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


class MaskWriter:
    """Writes labels/<name>.png, a palette PNG of class ids."""

    def __init__(self, outputs: OutputFolder, classes: Sequence[spec.Class]) -> None:
        self._outputs = outputs
        self._classes = classes

    def add(self, name: str, source: Source, prediction: Prediction, with_masks: bool) -> None:
        """Saves one image's prediction.

        Args:
          name: The image's name, which may hold folders.
          source: Its file, or a video frame as uint8 [H, W, 3].
          prediction: The model's outputs for it.
          with_masks: False writes no file for this image alone, as for most video frames.
        """
        if with_masks:
            path = self._outputs.path / "labels" / f"{name}.png"
            with self._outputs.replacing(path, durable=False) as temporary:
                images.write_labels(temporary, prediction["labels"], self._classes)

    def close(self) -> None:
        """Writes the files that cover all images."""


class PanopticWriter(MaskWriter):
    """Also fills coco/ with the images and their segments."""

    def __init__(self, outputs: OutputFolder, classes: Sequence[spec.Class]) -> None:
        super().__init__(outputs, classes)
        self._coco = CocoWriter(outputs, classes)

    def add(self, name: str, source: Source, prediction: Prediction, with_masks: bool) -> None:
        super().add(name, source, prediction, with_masks)
        if with_masks:
            self._coco.add(name, source, prediction)

    def close(self) -> None:
        self._coco.close()


class ClassTableWriter(MaskWriter):
    """Writes predictions.csv in place of masks, with a row for each image or frame."""

    def __init__(self, outputs: OutputFolder, classes: Sequence[spec.Class]) -> None:
        super().__init__(outputs, classes)
        self._rows: List[Sequence[object]] = []

    def add(self, name: str, source: Source, prediction: Prediction, with_masks: bool) -> None:
        class_name = self._classes[prediction["labels"]].name
        self._rows.append([name, class_name, round(float(prediction["confidence"]), 4)])

    def close(self) -> None:
        table = csv_tables.as_csv(["name", "class", "confidence"], self._rows)
        self._outputs.write_text(self._outputs.path / "predictions.csv", table)
