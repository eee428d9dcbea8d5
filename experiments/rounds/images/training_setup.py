"""Builds the `model_fn` and the `input_fn`s that train one segmentation or classification model.

If its backbone is frozen, the backbone's features are computed and cached before training.
"""

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Dict, List, Mapping, NamedTuple, Optional, Tuple

import numpy as np

from naive_student.base import errors, files
from naive_student.base.compat import tf
from naive_student.estimators.distribution.base import Distribution
from naive_student.estimators.metrics import metric_values
from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.estimators.model_fn import ModelFn
from naive_student.estimators.networks import network
from naive_student.estimators.networks.network import BACKBONE
from naive_student.estimators.tasks.model import Model, ModelSummary
from naive_student.estimators.training import checkpoints, warm_start
from naive_student.experiments.console import counted
from naive_student.experiments.planning import rounds
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.rounds import base
from naive_student.experiments.rounds.context import Context, Topic
from naive_student.experiments.rounds.images import sparse_labels
from naive_student.experiments.store import pseudo_labels
from naive_student.input_fns import records
from naive_student.input_fns.loading import batches, pipeline
from naive_student.input_fns.media import cache

_IMAGES_PICTURED = 3  # Where there is nothing to score on, to show that the model learns.
_FEATURES_CACHED: Topic[bool] = Topic("features_cached", bool)

# A checkpoint, and its name for each variable to load.
WeightsSource = Tuple[Path, Dict[str, str]]
Weights = Mapping[str, np.ndarray]
_WRITTEN: Topic[bool] = Topic("frozen_weights_written", bool)


class FrozenBackbone(NamedTuple):
    """A backbone's weights by name, and its features, from the cache where that has them."""

    weights: Weights
    features: batches.FeatureSource


def build_model_fn(plan: Plan, data: records.Data) -> ModelFn:
    """Returns a round's `model_fn`, as yet without teachers or the trainer's hooks."""
    # A method may run the network on images of its own making, which have no cached features.
    return ModelFn(
        plan.model(data) if plan.round.method else plan.model(data).head_only(),
        plan.optimizer,
        plan.steps,
        plan.image_summaries,
        method=plan.method,
        labeled=plan.round.batch_counts[0],
        eval_name=plan.evaluated_split,
    )


class ImageTrainingSetup(base.TrainingSetup):
    """Batches of augmented crops, with human labels and any pseudo-labels."""

    eval_input_fn: pipeline.InputFn

    def __init__(
        self,
        context: Context,
        data: records.Data,
        summary: ModelSummary,
        backbone: Optional[FrozenBackbone] = None,
    ) -> None:
        """Takes the summary of the whole model, and its frozen backbone if that is loaded."""
        self._context = context
        self._summary = summary
        self._data = data
        plan = context.plan
        self.backbone = backbone or self._load_backbone(plan.model(data))
        teachers = [teacher.saved_model for teacher in context.teachers]
        self._model_fn = dataclasses.replace(build_model_fn(plan, data), teachers=teachers)
        model = self._model_fn.model
        left_out = self.backbone.weights if self.backbone and model.without_backbone else {}
        self._left_out = left_out
        self.shapes = {
            name: shape for name, shape in summary.shapes.items() if name not in left_out
        }
        features = self.backbone.features if self.backbone else None
        unlabeled = data.unlabeled if plan.method.READS_UNLABELED else []
        if plan.round.teacher:
            unlabeled = pseudo_labels.as_records(context.folder, data, plan.labeling.keep_share)
        read_scores = functools.partial(pseudo_labels.read_scores, context.folder)
        self._batches = plan.batches(data, unlabeled, features, read_scores)
        self._evaluated = evaluated = (
            data.val
            or pseudo_labels.held_out_records(context.folder, data)
            or records.spread(data.unlabeled or data.train, _IMAGES_PICTURED)
        )
        self.eval_input_fn = pipeline.eval_input(
            data, evaluated, plan.evaluation.batch_size, plan.round.task.USES_INSTANCES, features
        )
        self._input_fns = [self.eval_input_fn]
        if features:
            self._fill_feature_cache(features)
            for head in model.network.solved_heads(model.task.heads(model.domain)):
                train, values = sparse_labels.solve(
                    data, head, features, context.reporter.safe_point
                )
                self._model_fn = dataclasses.replace(self._model_fn, first_values=values)
                filled = dataclasses.replace(data, train=train)
                self._batches = plan.batches(filled, unlabeled, features, read_scores)

    def model_fn(self, attempt: base.Attempt) -> ModelFn:
        *_, rate_factors, hooks, distribution = attempt
        return dataclasses.replace(
            self._model_fn, hooks=hooks, rate_factors=rate_factors, distribution=distribution
        )

    def train_input_fn(self, attempt: base.Attempt) -> pipeline.InputFn:
        threads = self._context.plan.runtime.input_threads
        slices = (attempt.distribution or Distribution()).batch_slices()
        input_fn = pipeline.train_input(
            self._batches, attempt.start, attempt.stop, attempt.batch_at, threads, slices
        )
        self._input_fns = [input_fn, self.eval_input_fn]
        return input_fn

    def warm_start_source(self) -> WeightsSource:
        plan, prefix, scope = self._context.plan, self._context.warm_start, None
        if prefix is None:
            raise errors.InputError(
                f"Round {plan.name} has a frozen backbone, and no weights for it. Set "
                "Round.warm_start_from."
            )
        if plan.round.warm_start_from == rounds.PRETRAINED:
            if plan.is_fold_model and self._left_out:
                return prefix, {}
            checkpoints.check_path(files.cache_dir(), "NAIVE_STUDENT_CACHE")
            prefix = warm_start.as_checkpoint(plan.round.network.backbone, prefix)
            scope = network.BACKBONE
        stored_shapes = {name: tuple(shape) for name, shape in tf.train.list_variables(str(prefix))}
        return prefix, plan.warm_start.plan(self._summary.shapes, stored_shapes, str(prefix), scope)

    def describe_evaluation(self, plan: Plan, metrics: Metrics) -> str:
        if plan.evaluated_split != "unlabeled":
            return super().describe_evaluation(plan, metrics)
        frames = counted(len(self._evaluated), "unlabelled frame")
        if not self._evaluated[0].label:
            return f"pictured on {frames}, as it trains on every label"
        score = plan.objective.formatted(metric_values.flatten(metrics).get(plan.metric))
        return f"{plan.metric} {score} against its teacher, on {frames} that it does not train on"

    def sample_names(self, batch_number: int) -> List[str]:
        return [name.decode() for name in self._batches(batch_number)["name"]]

    def explain(self, error: tf.errors.OpError) -> Exception:
        # TensorFlow passes on an exception from the input code only as text.
        return next((input_fn.failure for input_fn in self._input_fns if input_fn.failure), error)

    def frozen_weights(self) -> Weights:
        return {} if self._context.plan.is_fold_model else self._left_out  # Its round has them.

    def _load_backbone(self, model: Model) -> Optional[FrozenBackbone]:
        """Returns a round's backbone, which its fold models share, or None if it is not frozen."""
        context, data, stride = self._context, self._data, model.network.backbone.frozen_stride()
        if not stride:
            return None
        weights = self._backbone_weights()
        image = cache.read_image(Path(data.train[0].image), data.decoding)
        is_announced = context.role.is_chief and not context.plan.is_fold_model
        say = context.reporter.say if is_announced else lambda text: None
        features = context.plan.runtime.load_backbone(model, weights, self._summary, image, say)
        return FrozenBackbone(weights, batches.FeatureSource(stride, features.reader))

    def _backbone_weights(self) -> Weights:
        """Returns the backbone's weights by name.

        They never change, so they are written once and not with each checkpoint. A round that has
        started then needs its source no longer.
        """
        context = self._context
        if context.plan.is_fold_model:
            return _read_backbone(context.folder.of_round.weights)
        prefix = context.folder.frozen_weights
        if not context.role.is_chief:
            context.rendezvous.from_chief(_WRITTEN)
            return _read_backbone(prefix)
        latest = checkpoints.recover(context.folder.path, context.reporter.warn)
        frozen: Weights = {}
        if latest is not None:
            # A checkpoint has them if its graph had the backbone.
            with contextlib.suppress(checkpoints.DamagedCheckpoint):
                frozen = _read_backbone(prefix)
            frozen = frozen or _read_backbone(
                checkpoints.prefix_at_step(context.folder.path, latest)
            )
        if not frozen:
            source, stored_names = self.warm_start_source()
            stored = checkpoints.read(source)
            frozen = _of_backbone({name: stored[stored_names[name]] for name in stored_names})
        checkpoints.write(prefix, frozen)
        context.rendezvous.post(_WRITTEN, True)
        return frozen

    def _fill_feature_cache(self, features: batches.FeatureSource) -> None:
        """Runs ahead of training, where it can be shown, shared out and interrupted."""
        context, views = self._context, list(self._batches.views())
        numbers = context.role.shard(range(len(views) + self.eval_input_fn.stop))
        for done, number in enumerate(numbers, 1):
            context.reporter.safe_point()
            if number < len(views):
                record, view = views[number]
                image = cache.read_image(Path(record.image), self._data.decoding)
                features.compute(image[:, ::-1] if view.mirrored else image, view.zoom)
            else:
                self.eval_input_fn.make_batch(number - len(views))
            context.progress("encoding", done, len(numbers))
        context.rendezvous.post(_FEATURES_CACHED, True)
        if context.role.is_chief:
            context.rendezvous.gather(_FEATURES_CACHED, context.role.workers[1:])


def _of_backbone(tensors: Weights) -> Weights:
    return {name: value for name, value in tensors.items() if name.startswith(f"{BACKBONE}/")}


def _read_backbone(prefix: Path) -> Weights:
    return _of_backbone(checkpoints.read(prefix))
