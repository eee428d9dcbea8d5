"""Exports a round and its fold models inside a stage, and loads those exports."""

import dataclasses
import functools
from pathlib import Path
from typing import List, Sequence

import numpy as np

from naive_student.estimators.inference import export, precisions
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.tasks.model import ModelSummary
from naive_student.estimators.training import checkpoints
from naive_student.experiments.planning import planner
from naive_student.experiments.rounds.context import Context
from naive_student.experiments.store import training_images
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.input_fns import records
from naive_student.input_fns.media import cache
from naive_student.input_fns.options import DatasetOptions

_PIXELS_TO_CHECK = 1000  # Of each class, if one image has as many.


def write(context: Context, data: records.Data, summary: ModelSummary) -> None:
    """Exports the round's best weights and its fold models, and checks the fast engine."""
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
            context.reporter.safe_point,
        )
    of_round = export.Metadata.load(folder.saved_model)
    # A method may run its teacher inside the graph, where there are no cached features.
    needs_backbone = any(other.round.method for other in planner.plans())
    for fold in range(len(folder.fold_model_digests())):
        context.reporter.safe_point()
        fold_model = folder.fold_model(fold)
        model = plan.model(data.of_fold(fold))
        export.write(
            fold_model.saved_model,
            model if needs_backbone else model.head_only(),
            {**weights, **checkpoints.read(fold_model.weights)},
            options,
            data.decoding,
            is_fast,
        )
        # It runs as its round does, so that the two share the cached features.
        dataclasses.replace(
            export.Metadata.load(fold_model.saved_model),
            features=of_round.features,
            precisions=of_round.precisions,
        ).save(fold_model.saved_model)


def covering_all_classes(labeled: Sequence[records.Record]) -> List[records.Record]:
    """Chooses few images that together show enough of every class, the rarest first."""
    pixels = np.array([record.pixels for record in labeled])
    enough = np.minimum(pixels.max(axis=0), _PIXELS_TO_CHECK)
    chosen: List[int] = []
    for class_id in np.argsort(pixels.sum(axis=0), kind="stable"):
        if pixels[chosen, class_id].sum() < enough[class_id]:
            chosen.append(int(pixels[:, class_id].argmax()))
    return [labeled[index] for index in chosen]


def load(context: Context, folder: RoundDir) -> Predictor:
    """Loads a round's export, or a fold model's, which borrows its round's frozen backbone."""
    is_announced = context.role.is_chief and folder is context.folder
    say = context.reporter.say if is_announced else lambda text: None
    predictor = context.plan.runtime.load_model(folder.saved_model, say=say)
    if folder.of_round is not folder:
        predictor.backbone_owner = functools.lru_cache(1)(lambda: load(context, folder.of_round))
    return predictor
