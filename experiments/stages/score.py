"""Exports a round's best weights, and scores that export on validation and test."""

import dataclasses
import itertools
import statistics
from pathlib import Path
from typing import Any, Dict

from naive_student.estimators import checkpoints, export
from naive_student.estimators.predictor import Predictor
from naive_student.experiments import details, scoring
from naive_student.experiments.stages.job import Context
from naive_student.input_fns import images
from naive_student.input_fns.options import DatasetOptions

_TIMED_CALLS = 2  # The first also optimizes the graph, and the lower time counts.


def run(context: Context) -> Dict[str, Any]:
    data, plan, folder = context.data, context.plan, context.folder
    dataset = dataclasses.asdict(DatasetOptions())
    export.write(folder.saved_model, plan.model(data), checkpoints.read(folder.weights), dataset)
    predictor = Predictor(folder.saved_model, plan.runtime.session_config())

    cached, counter = bool(predictor.card.features), itertools.count(1)

    def progress(_: int) -> None:
        context.reporter.beat()
        context.reporter.progress(next(counter), len(data.val) + len(data.test))

    task, metrics, kept = plan.round.task, {}, {}
    for split, scored in (("val", data.val), ("test", data.test)):
        if scored:
            kept[split] = details.Collector(task, data.classes, scored, split == "val")
            tally = scoring.score(
                predictor, task, scored, data.upright, progress, cached, kept[split].add
            )
            metrics[split] = task.metrics(tally, data.classes)
    details.write(folder.details, kept, context.reporter.beat)
    # Latency is what a user of the export would see: warmed up, and without the cache.
    while len(predictor.seconds) < _TIMED_CALLS:
        image = images.read(Path(data.val[0].image), data.upright)
        predictor.predict(image, scoring.skipped_outputs(predictor, image))
        context.reporter.beat()
    milliseconds = round(1000 * statistics.median_low(predictor.seconds), 1)
    return {
        "metrics": metrics,
        "ms_per_image": milliseconds,
        "digest": export.digest(folder.saved_model),
    }
