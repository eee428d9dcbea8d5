"""Scores an export on labelled images, each at its own size."""

from pathlib import Path
from typing import Any, Callable, Sequence

from naive_student.estimators.predictor import Predictor
from naive_student.estimators.tasks import base
from naive_student.input_fns import images, records, segments, tiles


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
    classes = predictor.card.classes
    total = task.empty_tally(classes)
    for done, record in enumerate(scored, 1):
        image = images.read(Path(record.image), upright)
        truth = segments.read(record, classes, task.USES_INSTANCES)
        if cached:
            found = predictor.predict_from_views(image, task)
        else:
            found = predictor.predict(
                image, predictor.spare_outputs * (truth.size > tiles.MAX_PIXELS)
            )
        tally = task.tally(found, truth, classes)
        on_sample(record, {**found, "image": image, "truth": truth}, tally)
        total += tally
        progress(done)
    return total
