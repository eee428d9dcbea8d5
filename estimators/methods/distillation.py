"""Soft distillation (Hinton et al. 2015): the student also matches its teacher's probabilities."""

import dataclasses
from typing import List

import gin

from naive_student.base import errors, settings
from naive_student.base.compat import tf
from naive_student.estimators.inference import export
from naive_student.estimators.methods import base
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks.base import Task
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.estimators.training.updates import Update
from naive_student.input_fns import spec
from naive_student.input_fns.labels import soft_labels


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Distillation(settings.Settings, base.Method):
    """Mixes a hard and a soft loss on pseudo-labelled crops. Human labels stay hard.

    Attributes:
      temperature: Flattens both models' probabilities. The soft loss is scaled by its square.
      soft_share: The soft loss's share of the mix.
      source: 'stored' keeps the probabilities that the teacher gave each whole frame. 'graph'
        runs the frozen teacher on each noisy crop, at every step.
    """

    temperature: float = 2.0
    soft_share: float = 0.5
    source: str = "stored"

    def check(self) -> None:
        self.require("temperature", self.temperature > 0, "above 0")
        self.fraction("soft_share")
        self.one_of("source", ("stored", "graph"))

    @property
    def reads_stored_scores(self) -> bool:
        return self.source == "stored"

    def check_round(self, task: Task, optimizer: Optimizer, has_teacher: bool) -> None:
        base.require_logits(self, task)
        if not has_teacher:
            raise errors.InputError(
                "@Distillation() needs a Round.teacher. Set Round.method in the student's scope."
            )

    def updates(self, step: base.Step) -> List[Update]:
        logits = step.model.task.logits(step.forward(), layers.size_of(step.labels))
        teacher = tf.nn.log_softmax(self._teacher_logits(step) / self.temperature)
        student = tf.nn.log_softmax(logits[step.labeled :] / self.temperature)
        divergence = tf.reduce_sum(tf.exp(teacher) * (teacher - student), 3)
        not_void = tf.cast(tf.not_equal(step.labels[step.labeled :], spec.VOID), tf.float32)
        soft = self.soft_share * self.temperature**2 * tf.reduce_mean(divergence * not_void, [1, 2])
        terms = {**step.task_losses(1 - self.soft_share), "soft": tf.pad(soft, [[step.labeled, 0]])}
        return [Update(lambda: terms)]

    def _teacher_logits(self, step: base.Step) -> tf.Tensor:
        """Returns the teachers' log probabilities for the pseudo-labelled crops."""
        if self.reads_stored_scores:
            stored = step.features[soft_labels.KEY][step.labeled :]
            return tf.cast(stored, tf.float32) / -soft_labels.LEVELS_PER_NAT
        images = step.features["image"][step.labeled :]
        probabilities = [
            export.import_scores(folder, images)["probabilities"] for folder in step.teachers
        ]
        mean = tf.stop_gradient(tf.add_n(probabilities) / len(probabilities))
        return tf.log(step.model.task.output_type.as_map(mean) + 1e-12)
