"""The semantic segmentation task: a class for every pixel."""

import dataclasses
import math
from typing import Any, Dict, Optional, Tuple

import gin
import numpy as np

from naive_student.base import settings
from naive_student.base.compat import tf
from naive_student.estimators.metrics import semantic_metrics
from naive_student.estimators.networks import layers
from naive_student.estimators.networks.network import Head
from naive_student.estimators.tasks import base, borders
from naive_student.input_fns import spec
from naive_student.input_fns.labels import segments


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Semantic(settings.Settings, base.Task):
    """Semantic segmentation, with cross-entropy on the pixels that are not void.

    Attributes:
      class_weights: Whether a class's pixels weigh 1 / ln(1.1 + its share of the labelled pixels).
      hardest_share: The share of each image's pixels, those with the highest loss, that counts.
      overlap_weight: Of a second term: 1 minus the batch's soft IoU, averaged over its classes.
      pool_labels: Whether the loss is taken at the logits' own resolution, against each cell's
        shares of the classes. That is faster than resizing the logits, and suits @Fine().
      weight_correction: How much of the class weights is divided out of the scores at inference,
        from 0 to 1. Without that, rare and thin classes are drawn too large.
    """

    NAME = "semantic"
    MAIN_METRICS = ["miou"]

    class_weights: bool = True
    hardest_share: float = 1.0
    overlap_weight: float = 0.0
    pool_labels: bool = False
    weight_correction: float = 0.0

    def check(self) -> None:
        self.require("hardest_share", 0 < self.hardest_share <= 1, "above 0 and at most 1")
        self.at_least(0, "overlap_weight")
        self.fraction("weight_correction")

    def heads(self, domain: base.Domain) -> Dict[str, Head]:
        return {
            "classes": Head(
                len(domain.classes), solved=domain.is_sparse and not self.USES_INSTANCES
            )
        }

    def losses(self, outputs: base.Tensors, labels: tf.Tensor, domain: base.Domain) -> base.Tensors:
        if self._pools(labels):
            return self._pooled_losses(outputs["classes"], labels, domain)
        return self._class_losses(outputs, labels, domain)

    def _pools(self, labels: tf.Tensor) -> bool:
        return self.pool_labels and self.hardest_share == 1 and labels.shape.is_fully_defined()

    def _weight_by_class(self, domain: base.Domain) -> np.ndarray:
        """Returns float32 [classes], which averages 1 over the training labels' pixels."""
        shares = np.divide(domain.class_pixels, sum(domain.class_pixels))
        weights = 1 / np.log(1.1 + shares) if self.class_weights else np.ones_like(shares)
        return (weights / (weights * shares).sum()).astype(np.float32)

    def _pooled_losses(
        self, logits: tf.Tensor, labels: tf.Tensor, domain: base.Domain
    ) -> base.Tensors:
        """Works on [classes, cells], as TensorFlow is slow to reduce a short last axis."""
        count, rows, columns, classes = logits.shape.as_list()
        truth = _class_shares(labels, (rows, columns), classes)
        logits = tf.transpose(tf.reshape(logits, [-1, classes]))
        logits -= tf.stop_gradient(tf.reduce_max(logits, 0))
        exponentials = tf.exp(logits)
        total = tf.reduce_sum(exponentials, 0)
        weighted = truth * self._weight_by_class(domain)[:, None]
        loss = tf.reduce_sum(weighted, 0) * tf.log(total) - tf.reduce_sum(weighted * logits, 0)
        terms = {"cross_entropy": tf.reduce_mean(tf.reshape(loss, [count, -1]), 1)}
        if self.overlap_weight:
            predicted = exponentials * (1 / total)
            areas = (predicted * truth, truth, predicted * tf.reduce_sum(truth, 0))
            overlap_loss = _mean_missed_overlap(*(tf.reduce_sum(area, 1) for area in areas))
            terms["overlap"] = self.overlap_weight * overlap_loss * tf.ones([count])
        return terms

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
        """Returns [N]. Void has a weight of 0."""
        weights = np.zeros(spec.VOID + 1, np.float32)
        weights[: len(domain.class_pixels)] = self._weight_by_class(domain)
        # The op refuses an id past the classes, even at weight 0.
        valid_ids = tf.minimum(labels, len(domain.class_pixels) - 1)
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=valid_ids, logits=logits)
        loss *= tf.gather(weights, labels) * (1.0 if pixel_weights is None else pixel_weights)
        loss = tf.reshape(loss, [tf.shape(loss)[0], -1])
        if self.hardest_share < 1:
            pixels = tf.cast(tf.shape(loss)[1], tf.float32)
            count = tf.cast(tf.ceil(self.hardest_share * pixels), tf.int32)
            loss = tf.nn.top_k(loss, count, sorted=False).values
        return tf.reduce_mean(loss, 1)

    def calibrated(self, outputs: base.Tensors, domain: base.Domain) -> base.Tensors:
        if not self.weight_correction:
            return outputs
        bias = -self.weight_correction * np.log(self._weight_by_class(domain))
        return {**outputs, "classes": tf.nn.bias_add(outputs["classes"], bias)}

    def logits(self, outputs: base.Tensors, size: layers.Size) -> tf.Tensor:
        return layers.resize(outputs["classes"], size)

    def scores(self, outputs: base.Tensors, size: tf.Tensor) -> base.Tensors:
        return {"probabilities": tf.nn.softmax(self.logits(outputs, size))}

    def decide(self, scores: base.Tensors, domain: base.Domain) -> base.Tensors:
        probabilities = scores["probabilities"]
        if probabilities.op.type == "Softmax":
            logits = probabilities.op.inputs[0]
            if logits.op.type == "ResizeBilinear":
                return borders.decide(*logits.op.inputs)
        return {
            "labels": tf.argmax(probabilities, 3, output_type=tf.int32),
            "confidence": tf.reduce_max(probabilities, 3),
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
    return _mean_missed_overlap(
        *(tf.reduce_sum(x, [0, 1, 2]) for x in (predicted * truth, truth, predicted))
    )


def _mean_missed_overlap(
    intersection: tf.Tensor, true_area: tf.Tensor, predicted_area: tf.Tensor
) -> tf.Tensor:
    """Takes float32 [classes] each, and averages 1 - IoU over the classes with a true area."""
    is_present = tf.sign(true_area)
    losses = is_present * (1 - intersection / (predicted_area + true_area - intersection + 1))
    return tf.reduce_sum(losses) / tf.maximum(tf.reduce_sum(is_present), 1.0)


def _class_shares(labels: tf.Tensor, grid: Tuple[int, int], classes: int) -> tf.Tensor:
    """Returns float32 [classes, N * rows * columns]: each class's share of each cell's pixels.

    Args:
      labels: int32 [N, H, W]. Void belongs to no class.
      grid: The (rows, columns) of cells.
      classes: Their number.
    """
    count, *size = labels.shape.as_list()
    block = [math.ceil(pixels / cells) for pixels, cells in zip(size, grid)]
    labels = layers.resize_labels(labels, [cells * side for cells, side in zip(grid, block)])
    blocks = tf.reshape(labels, [count, grid[0], block[0], grid[1], block[1]])
    by_place = tf.reshape(tf.transpose(blocks, [2, 4, 0, 1, 3]), [block[0] * block[1], -1])
    identity = np.eye(spec.VOID + 1, classes, dtype=np.float32) / (block[0] * block[1])
    return tf.transpose(tf.reduce_sum(tf.gather(identity, by_place), 0))
