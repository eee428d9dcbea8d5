"""Exports a round's best weights, and scores that export on validation and test."""

import dataclasses
import itertools
import statistics
from pathlib import Path
from typing import Any, Dict

from naive_student.estimators.inference import export
from naive_student.estimators.training import checkpoints
from naive_student.experiments.evaluation import scoring
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.store import eval_artifacts
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions

_TIMED_CALLS = 2  # The first also optimizes the graph, and the lower time counts.


def run(context: Context) -> Dict[str, Any]:
    data, plan, folder = context.data, context.plan, context.folder
    dataset = dataclasses.asdict(DatasetOptions())
    export.write(folder.saved_model, plan.model(data), checkpoints.read(folder.weights), dataset)
    predictor = plan.runtime.load_model(folder.saved_model)

    cached, counter = bool(predictor.metadata.features), itertools.count(1)

    def progress(_: int) -> None:
        context.reporter.beat()
        context.reporter.progress(next(counter), len(data.val) + len(data.test))

    task, metrics, kept = plan.round.task, {}, {}
    for split, scored in (("val", data.val), ("test", data.test)):
        if scored:
            kept[split] = eval_artifacts.Collector(task, data.classes, scored, split == "val")
            tally = scoring.score(
                predictor, task, scored, data.upright, progress, cached, kept[split].add
            )
            metrics[split] = task.metrics(tally, data.classes)
    eval_artifacts.write(folder.details, kept, context.reporter.beat)
    # Latency is what a user of the export would see: warmed up, and without the cache.
    while len(predictor.latencies) < _TIMED_CALLS:
        image = images.read(Path(data.val[0].image), data.upright)
        predictor.predict(image, scoring.skipped_outputs(predictor, image))
        context.reporter.beat()
    milliseconds = round(1000 * statistics.median_low(predictor.latencies), 1)
    return {
        "metrics": metrics,
        "ms_per_image": milliseconds,
        "digest": export.digest(folder.saved_model),
    }
