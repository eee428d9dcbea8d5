"""Writes the plain layout: classes.txt, images/, labels/, and a panoptic model's instances/."""

import csv
import io
from typing import Any, Sequence, Tuple

import numpy as np

from naive_student.input_fns import spec
from naive_student.input_fns.datasets.writers import base
from naive_student.input_fns.media import images


class MasksWriter(base.DatasetWriter):
    """Keeps every pixel as it was predicted."""

    HOW_TO_OPEN = "Paint the masks in {folder}/labels, with the colours of classes.txt."

    def _add_label(
        self, image: base.WrittenImage, prediction: base.Prediction
    ) -> Tuple[Any, spec.Annotation]:
        labels, instances = prediction["labels"], prediction.get("instances")
        folder, name = self._outputs.path, f"{image.stem}.png"
        with self._outputs.replacing(folder / "labels" / name, durable=False) as temporary:
            images.write_labels(temporary, labels, self._classes)
        if instances is not None:
            with self._outputs.replacing(folder / "instances" / name, durable=False) as temporary:
                images.write(temporary, instances.astype(np.uint16), "PNG")
        classes = np.where(labels == spec.VOID, spec.NO_CLASS, labels.astype(np.int16))
        return None, spec.Annotation(classes, instances)

    def write_index(self, rows: Sequence[base.Row]) -> None:
        if self._classes:
            # Under a header and in quotes, no name can be taken for an id or a colour.
            text = io.StringIO()
            table = csv.writer(text, lineterminator="\n")
            table.writerow(["id", "name", "color"])
            for index, class_ in enumerate(self._classes):
                table.writerow([index, class_.name, base.hex_color(class_)])
            self._write_text("classes.txt", text.getvalue())
