"""Exports a round and its twins inside a stage, and loads those exports."""

import dataclasses
import functools
from pathlib import Path
from typing import List, Sequence

import numpy as np

from naive_student.estimators.inference import export, precisions
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.tasks.model import ModelSummary
from naive_student.estimators.training import checkpoints
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.planning import planner
from naive_student.experiments.store import run_dir, training_images
from naive_student.input_fns import records
from naive_student.input_fns.media import cache
from naive_student.input_fns.options import DatasetOptions

_PIXELS_TO_CHECK = 1000  # Of each class, if one image has as many.


def write(context: Context, data: records.Data, summary: ModelSummary) -> None:
    """Exports the round's best weights, checks the fast engine on them, and exports its twins."""
    plan, folder = context.plan, context.folder
    weights, options = checkpoints.read(folder.weights), dataclasses.asdict(DatasetOptions())
    multiply_adds = summary.multiply_adds_of_image(data.typical_side)
    is_fast = plan.runtime.suits_fast_engine(multiply_adds)
    export.write(folder.saved_model, plan.model(data), weights, options, data.decoding, is_fast)
    training_images.write(folder.saved_model, data)
    if is_fast:
        checked = covering_all_classes(data.train)
        precisions.check(
            folder.saved_model,
            [cache.read_image(Path(record.image), data.decoding) for record in checked],
            plan.runtime.session_config(),
            context.reporter.heartbeat,
        )
    of_round = export.Metadata.load(folder.saved_model)
    # A method may run its teacher inside the graph, where there are no cached features.
    needs_backbone = any(other.round.method for other in planner.plans())
    for fold in range(len(folder.twin_digests())):
        context.reporter.heartbeat()
        twin = context.run.round(run_dir.twin_name(plan.name, fold))
        model = plan.model(data.of_twin(fold))
        export.write(
            twin.saved_model,
            model if needs_backbone else model.head_only(),
            {**weights, **checkpoints.read(twin.weights)},
            options,
            data.decoding,
            is_fast,
        )
        # It runs as its round does, so that the two share the cached features.
        dataclasses.replace(
            export.Metadata.load(twin.saved_model),
            features=of_round.features,
            precisions=of_round.precisions,
        ).save(twin.saved_model)


def covering_all_classes(labeled: Sequence[records.Record]) -> List[records.Record]:
    """Chooses few images that together show enough of every class, the rarest first."""
    pixels = np.array([record.pixels for record in labeled])
    enough = np.minimum(pixels.max(axis=0), _PIXELS_TO_CHECK)
    chosen: List[int] = []
    for class_id in np.argsort(pixels.sum(axis=0), kind="stable"):
        if pixels[chosen, class_id].sum() < enough[class_id]:
            chosen.append(int(pixels[:, class_id].argmax()))
    return [labeled[index] for index in chosen]


def load(context: Context, name: str) -> Predictor:
    """Loads a round's export, or a twin's, which borrows a frozen backbone from its round's."""
    round_name = run_dir.round_of(name)
    is_announced = context.role.is_chief and name == context.job.round

    def say(text: str) -> None:
        if is_announced:
            context.reporter.say(text)

    saved_model = context.run.round(name).saved_model
    predictor = context.plan.runtime.load_model(saved_model, say=say)
    if name != round_name:
        predictor.backbone_owner = functools.lru_cache(1)(lambda: load(context, round_name))
    return predictor
