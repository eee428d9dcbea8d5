"""The score stage: exports a round's best weights, and scores that export on val and test."""

import dataclasses
import itertools
import statistics
from pathlib import Path

from naive_student.estimators.inference import export
from naive_student.estimators.training import checkpoints
from naive_student.experiments.evaluation import scoring
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.store import eval_artifacts, training_images
from naive_student.experiments.store.stage_records import ScoreResult
from naive_student.input_fns import records
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions

_MIN_TIMED_CALLS = 2  # The first also optimizes the graph, and the lower time counts.


def run(context: Context, data: records.Data) -> ScoreResult:
    """Writes the SavedModel and the report's examples, and returns the metrics and the latency."""
    plan, folder, reporter = context.plan, context.folder, context.reporter
    weights, dataset_options = (
        checkpoints.read(folder.weights),
        dataclasses.asdict(DatasetOptions()),
    )
    export.write(folder.saved_model, plan.model(data), weights, dataset_options, data.decoding)
    training_images.write(folder.saved_model, data)
    predictor = plan.runtime.load_model(folder.saved_model)

    use_feature_cache, images_done = bool(predictor.metadata.features), itertools.count(1)

    def progress(_: int) -> None:
        reporter.heartbeat()
        reporter.progress(next(images_done), len(data.val) + len(data.test))

    task, metrics, collectors = plan.round.task, {}, {}
    for name, split in (("val", data.val), ("test", data.test)):
        if split:
            collectors[name] = eval_artifacts.Collector(task, data.classes, split, name == "val")
            tally = scoring.score(
                predictor,
                task,
                split,
                data.decoding,
                progress,
                use_feature_cache,
                collectors[name].add,
            )
            metrics[name] = task.metrics(tally, data.classes)
    eval_artifacts.write(folder.eval_artifacts, collectors, reporter.heartbeat)
    # Latency is what a user of the export would see: warmed up, and without the cache.
    while len(predictor.latencies) < _MIN_TIMED_CALLS:
        scoring.predict(predictor, images.read(Path(data.val[0].image), data.decoding))
        reporter.heartbeat()
    milliseconds = round(1000 * statistics.median_low(predictor.latencies), 1)
    return ScoreResult(metrics, milliseconds, export.digest(folder.saved_model))
