"""The adversarial training method for semi-supervised segmentation, after Hung et al. (2018)."""

import dataclasses
from typing import List

import gin

from naive_student.base import errors, settings
from naive_student.base.compat import tf
from naive_student.estimators.methods import base
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks.base import Task, Tensors
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.estimators.training.updates import Update
from naive_student.input_fns import spec

_SCOPE = "discriminator"
_DOWNSCALE = 2  # The discriminator sees label maps at half their size.


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Adversarial(settings.Settings, base.Method):
    """A discriminator tells predicted label maps from true ones, and the network tries to fool it.

    Attributes:
      weight: Of the network's adversarial loss, on labelled and unlabelled crops.
      period: The discriminator trains on every n-th step.
      learning_rate: The peak of the discriminator's schedule, with Adam.
      width: The channels of its first layer.
    """

    READS_UNLABELED = True

    weight: float = 0.01
    period: int = 1
    learning_rate: float = 2e-4
    width: int = 16

    def check(self) -> None:
        self.at_least(0, "weight", "learning_rate")
        self.at_least(1, "period", "width")

    def check_round(self, task: Task, optimizer: Optimizer, has_teacher: bool) -> None:
        base.require_logits(self, task)
        if not task.output_type.HAS_MASK:
            raise errors.InputError("@Adversarial() judges label maps. Set Round.method = None.")

    def updates(self, step: base.Step) -> List[Update]:
        size = [side // _DOWNSCALE for side in layers.size_of(step.labels)]
        labels = layers.resize_labels(step.labels, size)
        not_void = tf.cast(tf.not_equal(labels, spec.VOID), tf.float32)[..., None]
        predicted = tf.nn.softmax(step.model.task.logits(step.forward(), size)) * not_void

        def network_loss() -> Tensors:
            loss = tf.nn.softplus(-self._discriminate(predicted))
            return {**step.task_losses(0.0), "adversarial": self.weight * loss}

        def discriminator_loss() -> Tensors:
            truth = tf.one_hot(labels[: step.labeled], len(step.model.domain.classes))
            return {
                "on_true": tf.nn.softplus(-self._discriminate(truth)),
                "on_predicted": tf.nn.softplus(self._discriminate(tf.stop_gradient(predicted))),
            }

        adam = Optimizer.plain(learning_rate=self.learning_rate, momentum=0.5, weight_decay=0.0)
        return [Update(network_loss), Update(discriminator_loss, [_SCOPE], adam, self.period)]

    def _discriminate(self, maps: tf.Tensor) -> tf.Tensor:
        """Takes [N, H, W, classes]. Returns [N, h, w, 1]: the logit that each patch is true."""
        with tf.variable_scope(_SCOPE, reuse=tf.AUTO_REUSE):
            for level in range(3):
                maps = layers.conv(maps, f"conv{level}", self.width << level, side=3, stride=2)
                maps = tf.nn.leaky_relu(maps)
            return layers.conv(maps, "logit", 1)
