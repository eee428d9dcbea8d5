"""Scores an export on labelled images, each at its own size."""

from pathlib import Path
from typing import Callable, Sequence

from naive_student.estimators.predictor import Predictor
from naive_student.estimators.tasks import base
from naive_student.input_fns import images, records, segments


def score(
    predictor: Predictor,
    task: base.Task,
    scored: Sequence[records.Record],
    upright: bool,
    progress: Callable[[int], None],
    cached: bool = False,
) -> base.Metrics:
    """With `cached`, a frozen backbone's features come from the cache."""
    classes = predictor.card.classes
    tally = task.empty_tally(classes)
    for done, record in enumerate(scored, 1):
        image = images.read(Path(record.image), upright)
        predicted = (
            predictor.predict_from_views(image, task) if cached else predictor.predict(image)
        )
        tally += task.tally(predicted, segments.read(record, classes, task.USES_INSTANCES), classes)
        progress(done)
    return task.metrics(tally, classes)
