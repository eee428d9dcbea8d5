"""The semantic segmentation task: a class for every pixel."""

import dataclasses
from typing import Any, Dict, Optional

import gin
import numpy as np

from naive_student import settings
from naive_student.compat import tf
from naive_student.estimators.metrics import semantic_metrics
from naive_student.estimators.networks import layers
from naive_student.estimators.networks.network import Head
from naive_student.estimators.tasks import base
from naive_student.input_fns import spec
from naive_student.input_fns.formats import segments


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Semantic(settings.Settings, base.Task):
    """Semantic segmentation, with cross-entropy on the pixels that are not void.

    Attributes:
      class_weights: Whether a class's pixels weigh 1 / ln(1.1 + its share of the labelled pixels).
      hardest_share: The share of each image's pixels, those with the highest loss, that counts.
      overlap_weight: Of a second term: 1 minus the batch's soft IoU, averaged over its classes.
    """

    NAME = "semantic"
    MAIN_METRICS = ["miou"]

    class_weights: bool = True
    hardest_share: float = 1.0
    overlap_weight: float = 0.0

    def check(self) -> None:
        self.require("hardest_share", 0 < self.hardest_share <= 1, "above 0 and at most 1")
        self.at_least(0, "overlap_weight")

    def heads(self, domain: base.Domain) -> Dict[str, Head]:
        return {"classes": Head(len(domain.classes))}

    def losses(self, outputs: base.Tensors, labels: tf.Tensor, domain: base.Domain) -> base.Tensors:
        return self._class_losses(outputs, labels, domain)

    def _class_losses(
        self,
        outputs: base.Tensors,
        labels: tf.Tensor,
        domain: base.Domain,
        pixel_weights: Optional[tf.Tensor] = None,
    ) -> base.Tensors:
        logits = layers.resize(outputs["classes"], layers.size_of(labels))
        terms = {"cross_entropy": self._cross_entropy(logits, labels, domain, pixel_weights)}
        if self.overlap_weight:
            overlap_loss = self.overlap_weight * _soft_iou_loss(logits, labels)
            terms["overlap"] = overlap_loss * tf.ones_like(terms["cross_entropy"])
        return terms

    def _cross_entropy(
        self,
        logits: tf.Tensor,
        labels: tf.Tensor,
        domain: base.Domain,
        pixel_weights: Optional[tf.Tensor],
    ) -> tf.Tensor:
        """Returns [N]. The class weights average 1 over the training labels, and void's is 0."""
        shares = np.divide(domain.class_pixels, sum(domain.class_pixels))
        by_class = 1 / np.log(1.1 + shares) if self.class_weights else np.ones_like(shares)
        weights = np.zeros(spec.VOID + 1, np.float32)
        weights[: len(shares)] = by_class / (by_class * shares).sum()
        # The op refuses an id past the classes, even at weight 0.
        valid_ids = tf.minimum(labels, len(shares) - 1)
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=valid_ids, logits=logits)
        loss *= tf.gather(weights, labels) * (1.0 if pixel_weights is None else pixel_weights)
        loss = tf.reshape(loss, [tf.shape(loss)[0], -1])
        if self.hardest_share < 1:
            pixels = tf.cast(tf.shape(loss)[1], tf.float32)
            count = tf.cast(tf.ceil(self.hardest_share * pixels), tf.int32)
            loss = tf.nn.top_k(loss, count, sorted=False).values
        return tf.reduce_mean(loss, 1)

    def logits(self, outputs: base.Tensors, size: layers.Size) -> tf.Tensor:
        return layers.resize(outputs["classes"], size)

    def scores(self, outputs: base.Tensors, size: tf.Tensor) -> base.Tensors:
        return {"probabilities": tf.nn.softmax(self.logits(outputs, size))}

    def decide(self, scores: base.Tensors, domain: base.Domain) -> base.Tensors:
        return {
            "labels": tf.argmax(scores["probabilities"], 3, output_type=tf.int32),
            "confidence": tf.reduce_max(scores["probabilities"], 3),
        }

    def tally(self, prediction: base.Arrays, truth: np.ndarray, classes: base.Classes) -> Any:
        return semantic_metrics.confusion(
            prediction["labels"], segments.classes_of(truth), len(classes)
        )

    def metrics(self, tally: Any, classes: base.Classes) -> base.Metrics:
        return semantic_metrics.from_confusion(tally, [class_.name for class_ in classes])

    def confusion(self, tally: Any) -> np.ndarray:
        return tally[:, :-1]


def _soft_iou_loss(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns the mean of 1 - soft IoU over the classes in the labels, or 0 if all is void.

    Pixels are pooled over the batch, as the metric pools them over a split.
    """
    truth = tf.one_hot(labels, tf.shape(logits)[3])
    predicted = tf.nn.softmax(logits) * tf.reduce_sum(truth, 3, keepdims=True)
    intersection, true_area, predicted_area = (
        tf.reduce_sum(x, [0, 1, 2]) for x in (predicted * truth, truth, predicted)
    )
    is_present = tf.sign(true_area)
    losses = is_present * (1 - intersection / (predicted_area + true_area - intersection + 1))
    return tf.reduce_sum(losses) / tf.maximum(tf.reduce_sum(is_present), 1.0)
