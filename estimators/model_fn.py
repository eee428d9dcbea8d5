"""The `model_fn` for images: builds the EstimatorSpec of any network, task and method."""

import dataclasses
import functools
from pathlib import Path
from typing import Dict, List, Optional, Sequence, Tuple

import numpy as np

from naive_student.compat import tf
from naive_student.estimators import estimator
from naive_student.estimators.distribution import replicas
from naive_student.estimators.distribution.base import Distribution
from naive_student.estimators.methods import base as methods
from naive_student.estimators.metrics import metric_values
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks.base import Tensors
from naive_student.estimators.tasks.model import Model
from naive_student.estimators.training import target_copy, updates
from naive_student.hooks import image_summaries, nan_guard, progress, worker_steps
from naive_student.input_fns.loading import cached_features

_CURVE_POINTS = 200


@dataclasses.dataclass(frozen=True)
class ModelFn:
    """A `model_fn` for any network and task.

    Attributes:
      model: What to run.
      optimizer: How to train. If it keeps a target copy, evaluation reads that.
      steps: The length of the schedule.
      pictures: Which evaluated samples get an image summary.
      rate_factors: Cuts to the learning rate, as (first step, factor).
      hooks: Run after the NaN guard. The saver belongs here.
      method: Makes the updates.
      labeled: How many crops of a training batch have human labels.
      teachers: The teachers' SavedModels, for a method that runs them.
      distribution: How the training is shared. None trains alone, and can start a round: the
        others carry on from a checkpoint.
    """

    model: Model
    optimizer: updates.Optimizer
    steps: int
    pictures: image_summaries.Choice
    rate_factors: Sequence[Tuple[int, float]] = ()
    hooks: Sequence[tf.train.SessionRunHook] = ()
    method: methods.Method = dataclasses.field(default_factory=methods.Method)
    labeled: int = 0
    teachers: Sequence[Path] = ()
    distribution: Optional[Distribution] = None

    def __call__(
        self,
        features: Tensors,
        labels: Optional[tf.Tensor],
        mode: str,
        config: tf.estimator.RunConfig,
    ) -> tf.estimator.EstimatorSpec:
        if mode == tf.estimator.ModeKeys.TRAIN:
            with replicas.building((self.distribution or Distribution()).replica()):
                return self._train(features, labels, Path(config.model_dir))
        features = dict(features)
        outputs = self.model.infer(
            features["image"], encoded=features.pop(cached_features.KEY, None)
        )
        task, domain, size = self.model.task, self.model.domain, tf.shape(features["image"])[1:3]
        predictions = task.decide(task.scores(outputs, size), domain)
        if mode == tf.estimator.ModeKeys.PREDICT:
            return tf.estimator.EstimatorSpec(mode, predictions, scaffold=self._restoring())
        as_seen = layers.resize_labels(labels, domain.working_shape(size))
        losses = tf.add_n(list(task.losses(outputs, as_seen, domain).values()))
        shown = {**features, **predictions, "truth": labels, "loss": losses}
        return tf.estimator.EstimatorSpec(
            mode,
            # The Estimator averages whatever it is given. Hiding the shape lets one loss an image
            # through, so that a small last batch does not weigh as much as a full one.
            loss=tf.placeholder_with_default(losses, shape=None),
            eval_metric_ops=self._metric_ops(predictions, labels),
            evaluation_hooks=[
                self._picture_hook(shown, Path(config.model_dir) / estimator.EVAL_FOLDER)
            ],
            scaffold=self._restoring(),
        )

    def _train(
        self, features: Tensors, labels: tf.Tensor, model_dir: Path
    ) -> tf.estimator.EstimatorSpec:
        replica = replicas.current()
        if replica.count > 1:  # Devices with unequal shares have one input between them.
            for crops in (*features.values(), labels):
                if crops.shape.ndims:
                    crops.set_shape([replica.share(replica.batch_size), *crops.shape[1:]])
        share_done = tf.cast(tf.train.get_global_step(), tf.float32) / self.steps
        labeled = replica.share(self.labeled)
        step = methods.Step(
            self.model, self.optimizer, features, labels, labeled, share_done, self.teachers
        )
        wanted = self.method.updates(step)
        train = updates.build(
            wanted, self.optimizer, self.steps, self.rate_factors, step.target, step.outputs
        )
        guard = nan_guard.NanGuardHook(train.watched, features["name"])
        curves = progress.ScalarsHook(train.curves, model_dir, max(1, self.steps // _CURVE_POINTS))
        if self.distribution:
            tf.add_to_collection(worker_steps.PRESENT, train.present)
            is_chief = not self.distribution.worker
            return tf.estimator.EstimatorSpec(
                tf.estimator.ModeKeys.TRAIN,
                # The stock NaN hook would end a worker before the chief could roll back.
                loss=tf.zeros([]),
                train_op=train.op,
                training_chief_hooks=[guard, curves, *self.hooks] if is_chief else [],
                # Where they share a batch, the chief's guard sees every worker's values.
                training_hooks=[] if is_chief else [*[guard] * (replica.count == 1), *self.hooks],
                scaffold=tf.train.Scaffold(saver=self.distribution.saver()),
            )
        start = step.target.start if step.target else tf.no_op()
        return tf.estimator.EstimatorSpec(
            tf.estimator.ModeKeys.TRAIN,
            loss=train.loss,
            train_op=train.op,
            training_chief_hooks=[guard, curves, *self.hooks],
            # Runs after a warm start, and never on a resume.
            scaffold=tf.train.Scaffold(init_fn=lambda _, session: session.run(start)),
        )

    def _restoring(self) -> Optional[tf.train.Scaffold]:
        if not self.optimizer.has_target:
            return None
        stored_as = {
            variable.op.name + target_copy.SUFFIX * variable.dtype.is_floating: variable
            for variable in tf.global_variables()
        }
        return tf.train.Scaffold(saver=tf.train.Saver(stored_as))

    def _metric_ops(
        self, predictions: Tensors, truth: tf.Tensor
    ) -> Dict[str, Tuple[tf.Tensor, tf.Operation]]:
        """Counts with the task's numpy code, which also scores exports."""
        task, classes = self.model.task, self.model.domain.classes
        total = task.empty_tally(classes)

        def add(*batch: np.ndarray) -> None:
            nonlocal total
            for true, *predicted in zip(*batch):
                total += task.tally(dict(zip(predictions, predicted)), true, classes)

        def read() -> List[np.float64]:
            found = metric_values.flatten(task.metrics(total, classes))
            return [np.float64(np.nan if value is None else value) for value in found.values()]

        names = list(metric_values.flatten(task.metrics(total, classes)))
        update = tf.py_func(add, [truth, *predictions.values()], [])
        values = tf.py_func(read, [], [tf.float64] * len(names))
        return {name: (value, update) for name, value in zip(names, values)}

    def _picture_hook(self, tensors: Tensors, folder: Path) -> tf.train.SessionRunHook:
        task, classes = self.model.task, self.model.domain.classes

        def draw(sample: image_summaries.Sample) -> np.ndarray:
            return np.concatenate(list(task.panels(sample, classes).values()), axis=1)

        score = functools.partial(task.rate, classes=classes)
        return image_summaries.ImageSummaryHook(tensors, self.pictures, score, draw, folder)
