"""Computes a SavedModel's metrics on labelled images, each at its own size."""

from pathlib import Path
from typing import Any, Callable, Sequence

import numpy as np

from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.estimators.tasks import base
from naive_student.input_fns import records
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.formats import segments
from naive_student.input_fns.media import images, tiles


def predict(predictor: Predictor, image: np.ndarray) -> Prediction:
    """Predicts on uint8 [H, W, 3]. A very large image skips the outputs that only take memory."""
    return predictor.predict(image, labels_only=image.shape[0] * image.shape[1] > tiles.MAX_PIXELS)


def score(
    predictor: Predictor,
    task: base.Task,
    split: Sequence[records.Record],
    decoding: Decoding,
    progress: Callable[[int], None],
) -> Any:
    """Predicts on every image, and adds up the task's counts.

    Args:
      predictor: The model.
      task: Does the counting.
      split: The labelled images.
      decoding: How the images are read.
      progress: Told how many are done.

    Returns:
      The summed counts, for `task.metrics`.
    """
    classes = predictor.metadata.classes
    total = task.empty_tally(classes)
    for done, record in enumerate(split, 1):
        image = images.read(Path(record.image), decoding)
        truth = segments.read(record, classes, task.USES_INSTANCES)
        total += task.tally(predict(predictor, image), truth, classes)
        progress(done)
    return total
