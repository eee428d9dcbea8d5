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
) -> base.Metrics:
    classes = predictor.card.classes
    tally = task.empty_tally(classes)
    for done, record in enumerate(scored, 1):
        predicted = predictor.predict(images.read(Path(record.image), upright))
        tally += task.tally(predicted, segments.read(record, classes, task.USES_INSTANCES), classes)
        progress(done)
    return task.metrics(tally, classes)
