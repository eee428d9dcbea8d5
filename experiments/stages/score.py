"""Exports a round's best weights, and scores that export on validation and test."""

import dataclasses
import statistics
from typing import Any, Dict

from naive_student.estimators import checkpoints, export
from naive_student.estimators.predictor import Predictor
from naive_student.experiments import scoring
from naive_student.experiments.stages.job import Context
from naive_student.input_fns.options import DatasetOptions


def run(context: Context) -> Dict[str, Any]:
    data, plan, folder = context.data, context.plan, context.folder
    dataset = dataclasses.asdict(DatasetOptions())
    export.write(folder.saved_model, plan.model(data), checkpoints.read(folder.weights), dataset)
    predictor = Predictor(folder.saved_model, plan.runtime.session_config())

    def progress(_: int) -> None:
        context.reporter.beat()
        context.reporter.progress(len(predictor.seconds), len(data.val) + len(data.test))

    metrics = {
        split: scoring.score(predictor, plan.round.task, scored, data.upright, progress)
        for split, scored in (("val", data.val), ("test", data.test))
        if scored
    }
    milliseconds = round(1000 * statistics.median_low(predictor.seconds), 1)
    return {
        "metrics": metrics,
        "ms_per_image": milliseconds,
        "digest": export.digest(folder.saved_model),
    }
