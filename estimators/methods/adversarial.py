"""Adversarial training for segmentation, after Hung et al. (2018)."""

import dataclasses
from typing import List

import gin

from naive_student import errors, settings
from naive_student.compat import tf
from naive_student.estimators.methods import base
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks.base import Task, Tensors
from naive_student.estimators.training.updates import Optimizer, Update
from naive_student.input_fns import spec

SCOPE = "discriminator"
_CELL = 2  # Label maps are judged at half their size.


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Adversarial(settings.Settings, base.Method):
    """A discriminator tells predicted label maps from true ones, and the network tries to pass.

    Attributes:
      weight: Of the network's loss for being found out, on labelled and unlabelled crops.
      period: The discriminator trains on every n-th step.
      learning_rate: The discriminator's peak, with Adam.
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
        size = [side // _CELL for side in layers.size_of(step.labels)]
        labels = layers.resize_labels(step.labels, size)
        known = tf.cast(tf.not_equal(labels, spec.VOID), tf.float32)[..., None]
        predicted = tf.nn.softmax(step.model.task.logits(step.forward(), size)) * known

        def of_network() -> Tensors:
            found_out = tf.nn.softplus(-self._realness(predicted))
            return {**step.task_losses(0.0), "adversarial": self.weight * found_out}

        def of_discriminator() -> Tensors:
            true = tf.one_hot(labels[: step.labeled], len(step.model.domain.classes))
            return {
                "on_true": tf.nn.softplus(-self._realness(true)),
                "on_predicted": tf.nn.softplus(self._realness(tf.stop_gradient(predicted))),
            }

        adam = Optimizer.plain(learning_rate=self.learning_rate, momentum=0.5, weight_decay=0.0)
        return [Update(of_network), Update(of_discriminator, [SCOPE], adam, self.period)]

    def _realness(self, maps: tf.Tensor) -> tf.Tensor:
        """Returns a logit for each patch, as [N, h, w, 1]."""
        with tf.variable_scope(SCOPE, reuse=tf.AUTO_REUSE):
            for level in range(3):
                maps = layers.conv(maps, f"conv{level}", self.width << level, side=3, stride=2)
                maps = tf.nn.leaky_relu(maps)
            return layers.conv(maps, "logit", 1)
