"""The mean teacher method (Tarvainen and Valpola 2017), with FixMatch's weak and strong views."""

import dataclasses
from typing import List

import gin

from naive_student.base import errors, settings
from naive_student.base.compat import tf
from naive_student.estimators.distribution.base import current_replica
from naive_student.estimators.methods import base
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks.base import Domain, Task, Tensors
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.estimators.training.updates import Update
from naive_student.input_fns import spec
from naive_student.input_fns.loading import batches


@gin.configurable
@dataclasses.dataclass(frozen=True)
class MeanTeacher(settings.Settings, base.Method):
    """The target copy labels clean unlabelled crops, and the network learns from noisy ones.

    Attributes:
      weight: Of the unlabelled crops' loss, which has no class weights.
      ramp: The share of the steps over which that weight rises from 0.
      threshold: Labels with less confidence are void.
      cutmix: The share of noisy crops that get a box, and its labels, from their neighbour.
    """

    READS_UNLABELED = True

    weight: float = 1.0
    ramp: float = 0.2
    threshold: float = 0.0
    cutmix: float = 0.5

    def check(self) -> None:
        self.at_least(0, "weight")
        self.fraction("ramp", "threshold", "cutmix")

    def check_round(self, task: Task, optimizer: Optimizer, has_teacher: bool) -> None:
        base.require_logits(self, task)
        if not optimizer.has_target:
            raise errors.InputError(
                "@MeanTeacher() needs a target copy. Set optimizer.average_decay = 0.99, or "
                "optimizer.copy_every."
            )

    def updates(self, step: base.Step) -> List[Update]:
        model, labeled, images = step.model, step.labeled, step.features["image"]
        boxes = self._cutmix_boxes(*step.labels[labeled:].shape.as_list()[:2])

        def cutmix(crops: tf.Tensor, in_box: tf.Tensor) -> tf.Tensor:
            return tf.where_v2(in_box, tf.roll(crops, 1, 0), crops)

        step.forward(tf.concat([images[:labeled], cutmix(images[labeled:], boxes[..., None])], 0))
        assert step.target is not None
        with step.target.scope():
            outputs = model.outputs(step.features[batches.WEAK][labeled:], training=False)
        probabilities = tf.nn.softmax(model.task.logits(outputs, layers.size_of(step.labels)))
        is_confident = tf.reduce_max(probabilities, 3) >= self.threshold
        pseudo_labels = tf.where_v2(
            is_confident & tf.not_equal(step.labels[labeled:], spec.VOID),
            tf.argmax(probabilities, 3, output_type=tf.int32),
            spec.VOID,
        )
        # Class weights on its own labels would feed back, until the rare classes fill the image.
        unweighted = model.domain._replace(class_pixels=[1] * len(model.domain.classes))

        def losses(part: slice, labels: tf.Tensor, domain: Domain) -> Tensors:
            return model.task.losses({k: v[part] for k, v in step.outputs.items()}, labels, domain)

        human = losses(slice(labeled), step.labels[:labeled], model.domain)
        pseudo = losses(slice(labeled, None), cutmix(pseudo_labels, boxes), unweighted)
        weight = self.weight * tf.minimum(step.progress / max(self.ramp, 1e-9), 1.0)
        terms = {name: tf.concat([human[name], weight * pseudo[name]], 0) for name in human}
        return [Update(lambda: terms)]

    def _cutmix_boxes(self, crops: int, side: int) -> tf.Tensor:
        """Returns bool [crops, side, side], as a pure function of the step, for exact resumes."""
        seed = tf.stack([tf.train.get_global_step(), current_replica().index])
        chance, *draws = tf.unstack(tf.random.stateless_uniform([5, crops, 1], seed))
        position, spans = tf.range(float(side)) / side, []
        for length_draw, start_draw in (draws[:2], draws[2:]):
            length = 0.3 + 0.4 * length_draw
            start = start_draw * (1 - length)
            spans.append((position >= start) & (position < start + length) & (chance < self.cutmix))
        return spans[0][:, :, None] & spans[1][:, None, :]
