"""Scores an export on labelled images, each at its own size."""

from pathlib import Path
from typing import Any, Callable, Sequence

import numpy as np

from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.tasks import base
from naive_student.input_fns import records
from naive_student.input_fns.formats import segments
from naive_student.input_fns.media import images, tiles


def skipped_outputs(predictor: Predictor, image: np.ndarray) -> bool:
    """A very large image is scored without the outputs that only take memory."""
    return image.shape[0] * image.shape[1] > tiles.MAX_PIXELS


def score(
    predictor: Predictor,
    task: base.Task,
    scored: Sequence[records.Record],
    upright: bool,
    progress: Callable[[int], None],
    cached: bool = False,
    on_sample: Callable[[records.Record, base.Arrays, Any], None] = lambda *_: None,
) -> Any:
    """Returns the summed tally.

    Args:
      predictor: The model.
      task: What counts.
      scored: The images.
      upright: Whether EXIF rotation applies.
      progress: Told how many are done.
      cached: Whether a frozen backbone's features come from the cache.
      on_sample: Given each record, its prediction with 'image' and 'truth', and its own tally.
    """
    classes = predictor.metadata.classes
    total = task.empty_tally(classes)
    for done, record in enumerate(scored, 1):
        image = images.read(Path(record.image), upright)
        truth = segments.read(record, classes, task.USES_INSTANCES)
        if cached:
            found = predictor.predict_from_views(image, task)
        else:
            found = predictor.predict(image, skipped_outputs(predictor, image))
        tally = task.tally(found, truth, classes)
        on_sample(record, {**found, "image": image, "truth": truth}, tally)
        total += tally
        progress(done)
    return total
