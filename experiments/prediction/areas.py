"""areas.csv: each class's pixels in each image or frame, and a panoptic model's counts."""

from typing import List, Sequence

import numpy as np

from naive_student.base import output_folders
from naive_student.experiments.prediction.output_layout import PredictedFrame
from naive_student.input_fns import records, spec
from naive_student.input_fns.media import images
from naive_student.input_fns.writers.base import Row

KEY = "areas"  # Tells these rows from a writer's.
_IMAGE, _SECONDS = "image", "seconds"


def measure(image: str, frame: PredictedFrame, classes: Sequence[spec.Class]) -> Row:
    """Returns the row of one image or frame, at its own size. `image` is the first cell."""
    prediction = frame.prediction
    enlarged = images.resize_labels(prediction["labels"], frame.pixels.shape[:2])
    row = {
        _IMAGE: image,
        _SECONDS: frame.seconds,
        KEY: records.count_pixels(enlarged, len(classes)),
    }
    if "instances" in prediction:
        (labels, numbers), _ = records.runs(prediction["labels"], prediction["instances"])
        row["instances"] = [
            np.count_nonzero(np.unique(numbers[labels == index]))
            for index, class_ in enumerate(classes)
            if class_.is_thing
        ]
    return row


def as_csv(rows: Sequence[Row], classes: Sequence[spec.Class]) -> str:
    """Returns the table. It has times only if there is video, and counts only if there are any."""
    leading = [_IMAGE, _SECONDS] if any(row[_SECONDS] is not None for row in rows) else [_IMAGE]
    counted: List[str] = []
    if any("instances" in row for row in rows):
        counted = [f"{class_.name} instances" for class_ in classes if class_.is_thing]
    names = [
        f"{class_.name} (class)" if class_.name in (*leading, *counted) else class_.name
        for class_ in classes
    ]
    cells = ([*(row[key] for key in leading), *row[KEY], *row.get("instances", ())] for row in rows)
    return output_folders.as_csv([*leading, *names, *counted], cells)
