"""What a round trains on and with: its model_fn, its batches, and a frozen backbone's features."""

import contextlib
import functools
from pathlib import Path
from typing import Dict, Iterator, Optional, Tuple

from naive_student import errors, files
from naive_student.compat import tf
from naive_student.estimators import model_fn
from naive_student.estimators.inference import feature_cache
from naive_student.estimators.networks import network
from naive_student.estimators.training import checkpoints, pretrained
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.planning import rounds
from naive_student.experiments.store import pseudo_labels
from naive_student.input_fns.loading import cached_features, pipeline
from naive_student.input_fns.media import cache


@contextlib.contextmanager
def original_failures(*inputs: pipeline.InputFn) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise next((source.failure for source in inputs if source.failure), error) from None


class Feed:
    """Every worker builds the same one.

    Attributes:
      model_fn: Without hooks.
      shapes: Of the network's variables.
      batches: For training.
      val: The validation input.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        plan, data = context.plan, context.data
        self.model_fn = model_fn.ModelFn(
            plan.model(data),
            plan.optimizer,
            plan.steps,
            plan.pictures,
            method=plan.method,
            labeled=plan.round.batch_counts[0],
            teachers=[context.run.round(name).saved_model for name in context.job.teachers],
        )
        self.shapes = self.model_fn.model.summary().shapes
        features = self._frozen_features()
        pseudo = data.unlabeled if plan.method.READS_UNLABELED else []
        if plan.round.teacher:
            pseudo = pseudo_labels.as_records(context.folder, data, plan.labeling.keep_share)
        scores = functools.partial(pseudo_labels.read_scores, context.folder)
        self.batches = plan.batches(data, pseudo, features, scores)
        self.val = pipeline.eval_input(
            data, data.val, plan.evaluation.batch_size, plan.round.task.USES_INSTANCES, features
        )
        if features:
            self._encode_all(features)

    def source(self) -> Tuple[Path, Dict[str, str]]:
        """Returns the checkpoint to start from, and its name for each variable to load."""
        plan, prefix, scope = self._context.plan, Path(str(self._context.job.warm_start)), None
        if plan.round.warm_start_from == rounds.PRETRAINED:
            checkpoints.check_path(files.cache_dir(), "NAIVE_STUDENT_CACHE")
            prefix = pretrained.as_checkpoint(plan.round.network.backbone, prefix)
            scope = network.BACKBONE
        theirs = {name: tuple(shape) for name, shape in tf.train.list_variables(str(prefix))}
        return prefix, plan.warm_start.plan(self.shapes, theirs, str(prefix), scope)

    def _frozen_weights(self) -> Tuple[str, Dict[str, str]]:
        context = self._context
        latest = checkpoints.recover(context.folder.path, context.reporter.warn)
        if latest is not None:
            prefix = checkpoints.prefix_at_step(context.folder.path, latest)
            return str(prefix), {name: name for name in self.shapes}
        if context.job.warm_start is None:
            raise errors.InputError(
                f"Round {context.plan.name} has a frozen backbone, and no weights for it. Set "
                "Round.warm_start_from."
            )
        prefix, loaded = self.source()
        return str(prefix), loaded

    def _frozen_features(self) -> Optional[cached_features.FeatureSource]:
        model, team = self.model_fn.model, self._context.team
        stride = model.network.backbone.frozen_stride()
        if not stride:
            return None
        prefix, loaded = team.from_chief("weights", self._frozen_weights)
        stored = checkpoints.read(Path(prefix))
        weights = {name: stored[theirs] for name, theirs in loaded.items()}
        encoder = feature_cache.BackboneRunner(
            model, weights, self._context.plan.runtime.session_config()
        )
        return cached_features.FeatureSource(
            stride,
            feature_cache.FeatureCache(str(feature_cache.cache_key(model, weights)), encoder),
        )

    def _encode_all(self, features: cached_features.FeatureSource) -> None:
        """Fills the cache ahead of training, where it can be shown and interrupted."""
        context, views = self._context, list(self.batches.views())
        numbers = context.team.shard(range(len(views) + self.val.numbers[1]))
        for done, number in enumerate(numbers, 1):
            context.reporter.beat()
            if number < len(views):
                record, view = views[number]
                image = cache.read_image(Path(record.image), context.data.upright)
                features.compute(image[:, ::-1] if view.mirrored else image, view.zoom)
            else:
                self.val.make_batch(number - len(views))
            context.reporter.progress(done, len(numbers), "encoding")
        context.team.post("encoded")
        context.team.gather("encoded", context.team.workers[1:] * context.team.is_chief)
