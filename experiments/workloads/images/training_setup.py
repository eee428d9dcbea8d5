"""Builds the `model_fn` and the `input_fn`s that train one segmentation or classification model.

If its backbone is frozen, the backbone's features are computed and cached before training.
"""

import dataclasses
import functools
from pathlib import Path
from typing import Callable, Dict, List, Optional, Sequence, Tuple

from naive_student import errors, files
from naive_student.compat import tf
from naive_student.estimators.distribution.base import Distribution
from naive_student.estimators.inference import feature_cache
from naive_student.estimators.model_fn import ModelFn
from naive_student.estimators.networks import network
from naive_student.estimators.training import checkpoints, pretrained
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.ipc.rendezvous import Topic
from naive_student.experiments.planning import rounds
from naive_student.experiments.store import pseudo_labels
from naive_student.experiments.workloads import base
from naive_student.input_fns import records
from naive_student.input_fns.loading import cached_features, pipeline
from naive_student.input_fns.media import cache

_WeightsSource = Tuple[Path, Dict[str, str]]
_BACKBONE_WEIGHTS: Topic[_WeightsSource] = Topic("backbone_weights", _WeightsSource)
_FEATURES_CACHED: Topic[bool] = Topic("features_cached", bool)


class ImageTrainingSetup(base.TrainingSetup):
    """Batches of augmented crops, with human labels and any pseudo-labels."""

    eval_input_fn: pipeline.InputFn

    def __init__(self, context: Context, data: records.Data) -> None:
        self._context = context
        self._data = data
        plan = context.plan
        self._model_fn = ModelFn(
            plan.model(data),
            plan.optimizer,
            plan.steps,
            plan.image_summaries,
            method=plan.method,
            labeled=plan.round.batch_counts[0],
            teachers=[context.run.round(name).saved_model for name in context.job.teachers],
        )
        self.shapes = self._model_fn.model.summary().shapes
        features = self._frozen_features()
        unlabeled = data.unlabeled if plan.method.READS_UNLABELED else []
        if plan.round.teacher:
            unlabeled = pseudo_labels.as_records(context.folder, data, plan.labeling.keep_share)
        read_scores = functools.partial(pseudo_labels.read_scores, context.folder)
        self._batches = plan.batches(data, unlabeled, features, read_scores)
        self.eval_input_fn = pipeline.eval_input(
            data, data.val, plan.evaluation.batch_size, plan.round.task.USES_INSTANCES, features
        )
        self._input_fns = [self.eval_input_fn]
        if features:
            self._fill_feature_cache(features)

    def model_fn(
        self,
        hooks: Sequence[tf.train.SessionRunHook],
        rate_factors: Sequence[Tuple[int, float]],
        distribution: Optional[Distribution],
    ) -> ModelFn:
        return dataclasses.replace(
            self._model_fn, hooks=hooks, rate_factors=rate_factors, distribution=distribution
        )

    def train_input_fn(
        self,
        start: int,
        stop: int,
        batch_at: Callable[[int], int],
        distribution: Optional[Distribution],
    ) -> pipeline.InputFn:
        threads = self._context.plan.runtime.input_threads
        slices = (distribution or Distribution()).batch_slices()
        input_fn = pipeline.train_input(self._batches, start, stop, batch_at, threads, slices)
        self._input_fns = [input_fn, self.eval_input_fn]
        return input_fn

    def warm_start_source(self) -> _WeightsSource:
        plan, prefix, scope = self._context.plan, self._context.job.warm_start, None
        if prefix is None:
            raise errors.InputError(
                f"Round {plan.name} has a frozen backbone, and no weights for it. Set "
                "Round.warm_start_from."
            )
        if plan.round.warm_start_from == rounds.PRETRAINED:
            checkpoints.check_path(files.cache_dir(), "NAIVE_STUDENT_CACHE")
            prefix = pretrained.as_checkpoint(plan.round.network.backbone, prefix)
            scope = network.BACKBONE
        stored_shapes = {name: tuple(shape) for name, shape in tf.train.list_variables(str(prefix))}
        return prefix, plan.warm_start.plan(self.shapes, stored_shapes, str(prefix), scope)

    def sample_names(self, batch_number: int) -> List[str]:
        return [name.decode() for name in self._batches(batch_number)["name"]]

    def input_failure(self) -> Optional[Exception]:
        return next((input_fn.failure for input_fn in self._input_fns if input_fn.failure), None)

    def _backbone_weights_source(self) -> _WeightsSource:
        """The chief decides, as only it may set a damaged checkpoint aside."""
        context = self._context
        if not context.role.is_chief:
            return context.rendezvous.from_chief(_BACKBONE_WEIGHTS)
        latest = checkpoints.recover(context.folder.path, context.reporter.warn)
        if latest is None:
            source = self.warm_start_source()
        else:
            prefix = checkpoints.prefix_at_step(context.folder.path, latest)
            source = prefix, {name: name for name in self.shapes}
        context.rendezvous.post(_BACKBONE_WEIGHTS, source)
        return source

    def _frozen_features(self) -> Optional[cached_features.FeatureSource]:
        model = self._model_fn.model
        stride = model.network.backbone.frozen_stride()
        if not stride:
            return None
        prefix, stored_names = self._backbone_weights_source()
        stored = checkpoints.read(prefix)
        weights = {name: stored[stored_name] for name, stored_name in stored_names.items()}
        session_config = self._context.plan.runtime.session_config()
        backbone = feature_cache.BackboneRunner(model, weights, session_config)
        key = str(feature_cache.cache_key(model, weights))
        return cached_features.FeatureSource(stride, feature_cache.FeatureCache(key, backbone))

    def _fill_feature_cache(self, features: cached_features.FeatureSource) -> None:
        """Runs ahead of training, where it can be shown, shared out and interrupted."""
        context, views = self._context, list(self._batches.views())
        numbers = context.role.shard(range(len(views) + self.eval_input_fn.numbers[1]))
        for done, number in enumerate(numbers, 1):
            context.reporter.heartbeat()
            if number < len(views):
                record, view = views[number]
                image = cache.read_image(Path(record.image), self._data.decoding)
                features.compute(image[:, ::-1] if view.mirrored else image, view.zoom)
            else:
                self.eval_input_fn.make_batch(number - len(views))
            context.reporter.progress(done, len(numbers), "encoding")
        context.rendezvous.post(_FEATURES_CACHED, True)
        if context.role.is_chief:
            context.rendezvous.gather(_FEATURES_CACHED, context.role.workers[1:])
