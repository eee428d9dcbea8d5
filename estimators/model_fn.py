"""The `model_fn` for images: builds the EstimatorSpec of any network, task and method."""

import dataclasses
import functools
from pathlib import Path
from typing import Dict, List, Mapping, Optional, Sequence, Tuple

import numpy as np

from naive_student.base.compat import tf
from naive_student.estimators import estimator
from naive_student.estimators.distribution import base
from naive_student.estimators.methods import base as methods
from naive_student.estimators.metrics import metric_values
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks.base import Tensors
from naive_student.estimators.tasks.model import Model
from naive_student.estimators.training import target_copy, updates
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.hooks import image_summaries, nan_guard, progress, step_counter
from naive_student.input_fns.loading import batches

_POINTS_PER_CURVE = 200  # In TensorBoard, over a whole round.


@dataclasses.dataclass(frozen=True)
class ModelFn:
    """A `model_fn` for any network and task.

    Attributes:
      model: The network and task to build.
      optimizer: How to train. If it keeps a target copy, evaluation reads that.
      steps: The length of the learning rate's schedule.
      summary_samples: Which evaluated samples get an image summary.
      rate_factors: Cuts to the learning rate, as (first step, factor).
      hooks: Run after the NaN guard. The saver belongs here.
      method: Turns a training batch into updates.
      labeled: How many crops of a training batch have human labels.
      teachers: The teachers' SavedModels, for a method that runs them.
      distribution: How the training is shared. None trains on one device. Only that can start a
        round: distributed training resumes from a checkpoint.
      eval_name: What the Estimator evaluates under, which names the folder of the summaries.
      first_values: For variables that start from a solution, by name.
    """

    model: Model
    optimizer: Optimizer
    steps: int
    summary_samples: image_summaries.Choice
    rate_factors: Sequence[Tuple[int, float]] = ()
    hooks: Sequence[tf.train.SessionRunHook] = ()
    method: methods.Method = dataclasses.field(default_factory=methods.Method)
    labeled: int = 0
    teachers: Sequence[Path] = ()
    distribution: Optional[base.Distribution] = None
    eval_name: str = estimator.EVAL_NAME
    first_values: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __call__(
        self,
        features: Tensors,
        labels: Optional[tf.Tensor],
        mode: str,
        config: tf.estimator.RunConfig,
    ) -> tf.estimator.EstimatorSpec:
        """Builds the graph of one mode.

        Args:
          features: 'image', uint8 RGB [N, H, W, 3], 'name', string [N], and any of the others
            that `Step.features` describes.
          labels: int32 [N, H, W] segment ids, with 255 for void. None when predicting.
          mode: One of tf.estimator.ModeKeys.
          config: Gives the folder for summaries.

        Returns:
          The spec, whose predictions are those of `Task.decide`.
        """
        if mode == tf.estimator.ModeKeys.TRAIN:
            with base.as_current_replica((self.distribution or base.Distribution()).replica()):
                return self._train_spec(features, labels, Path(config.model_dir))
        features = dict(features)
        encoded = features.pop(batches.FEATURES_KEY, None)
        outputs = self.model.infer(features["image"], encoded=encoded)
        task, domain, size = self.model.task, self.model.domain, tf.shape(features["image"])[1:3]
        predictions = self.model.decide(outputs, size)
        if mode == tf.estimator.ModeKeys.PREDICT:
            return tf.estimator.EstimatorSpec(mode, predictions, scaffold=self._target_scaffold())
        working_labels = layers.resize_labels(labels, domain.working_shape(size))
        losses = tf.add_n(list(task.losses(outputs, working_labels, domain).values()))
        samples = {**features, **predictions, "truth": labels, "loss": losses}
        return tf.estimator.EstimatorSpec(
            mode,
            # The Estimator averages whatever it is given. Hiding the shape lets one loss an image
            # through, so that a small last batch does not weigh as much as a full one.
            loss=tf.placeholder_with_default(losses, shape=None),
            eval_metric_ops=self._metric_ops(predictions, labels),
            evaluation_hooks=[self._image_summary_hook(samples, Path(config.model_dir))],
            scaffold=self._target_scaffold(),
        )

    def _train_spec(
        self, features: Tensors, labels: tf.Tensor, model_dir: Path
    ) -> tf.estimator.EstimatorSpec:
        replica = base.current_replica()
        if replica.count > 1:  # Devices with unequal shares have one input between them.
            for tensor in (*features.values(), labels):
                if tensor.shape.ndims:
                    tensor.set_shape([replica.share(replica.batch_size), *tensor.shape[1:]])
        share_done = tf.cast(tf.train.get_global_step(), tf.float32) / self.steps
        labeled = replica.share(self.labeled)
        step = methods.Step(
            self.model, self.optimizer, features, labels, labeled, share_done, self.teachers
        )
        step_updates = self.method.updates(step)  # This sets the step's outputs and target.
        train = updates.build(
            step_updates, self.optimizer, self.steps, self.rate_factors, step.target, step.outputs
        )
        guard = nan_guard.NanGuardHook(train.must_be_finite, features["name"])
        every = max(1, self.steps // _POINTS_PER_CURVE)
        chief_hooks = [guard, progress.ScalarsHook(train.scalars, model_dir, every), *self.hooks]
        if self.distribution:
            tf.add_to_collection(step_counter.PARTICIPANTS, train.participants)
            is_chief = not self.distribution.worker
            # Where workers share a batch, the chief's guard sees the values of all.
            worker_hooks = self.hooks if replica.count > 1 else [guard, *self.hooks]
            return tf.estimator.EstimatorSpec(
                tf.estimator.ModeKeys.TRAIN,
                # The stock NaN hook would end a worker before the chief could roll back.
                loss=tf.zeros([]),
                train_op=train.op,
                training_chief_hooks=chief_hooks if is_chief else [],
                training_hooks=[] if is_chief else worker_hooks,
                scaffold=tf.train.Scaffold(saver=self.distribution.saver()),
            )
        init_target = step.target.start if step.target else tf.no_op()
        variables = {variable.op.name: variable for variable in tf.global_variables()}

        def initialize(_: tf.train.Scaffold, session: tf.Session) -> None:
            for name, value in self.first_values.items():
                variables[name].load(value, session)
            session.run(init_target)

        return tf.estimator.EstimatorSpec(
            tf.estimator.ModeKeys.TRAIN,
            loss=train.loss,
            train_op=train.op,
            training_chief_hooks=chief_hooks,
            # Runs after a warm start, and never on a resume.
            scaffold=tf.train.Scaffold(init_fn=initialize),
        )

    def _target_scaffold(self) -> Optional[tf.train.Scaffold]:
        """Returns a Scaffold that restores the network from its target copy, if it has one."""
        if not self.optimizer.has_target:
            return None
        by_stored_name = {
            variable.op.name + (target_copy.SUFFIX if variable.dtype.is_floating else ""): variable
            for variable in tf.global_variables()
        }
        return tf.train.Scaffold(saver=tf.train.Saver(by_stored_name))

    def _metric_ops(
        self, predictions: Tensors, labels: tf.Tensor
    ) -> Dict[str, Tuple[tf.Tensor, tf.Operation]]:
        """Builds `eval_metric_ops` around the task's NumPy code, which also scores exports."""
        task, classes = self.model.task, self.model.domain.classes
        total = task.empty_tally(classes)

        def add_batch(*batch: np.ndarray) -> None:
            nonlocal total
            for truth, *predicted in zip(*batch):
                total += task.tally(dict(zip(predictions, predicted)), truth, classes)

        def read_values() -> List[np.float64]:
            metrics = metric_values.flatten(task.metrics(total, classes))
            return [np.float64(np.nan if value is None else value) for value in metrics.values()]

        names = list(metric_values.flatten(task.metrics(total, classes)))
        update_op = tf.py_func(add_batch, [labels, *predictions.values()], [])
        values = tf.py_func(read_values, [], [tf.float64] * len(names))
        return {name: (value, update_op) for name, value in zip(names, values)}

    def _image_summary_hook(self, samples: Tensors, model_dir: Path) -> tf.train.SessionRunHook:
        task, classes = self.model.task, self.model.domain.classes

        def draw(sample: image_summaries.Sample) -> np.ndarray:
            return np.concatenate(list(task.panels(sample, classes).values()), axis=1)

        score = functools.partial(task.rate, classes=classes)
        folder = model_dir / f"eval_{self.eval_name}"
        return image_summaries.ImageSummaryHook(samples, self.summary_samples, score, draw, folder)
