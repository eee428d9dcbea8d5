"""Semantic segmentation: a class for every pixel."""

import dataclasses
from typing import Dict

import gin
import numpy as np

from naive_student import settings
from naive_student.compat import tf
from naive_student.estimators import metrics
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks import base
from naive_student.input_fns import images, spec

_PANEL_SIDE = 360
_ERROR_COLOR = (255, 40, 40)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Semantic(settings.Settings, base.Task):
    """Cross-entropy on every pixel that is not void.

    Attributes:
      class_weights: Whether a class's pixels weigh 1 / ln(1.1 + its share of the labelled pixels).
    """

    NAME = "semantic"
    MAIN_METRIC = "miou"

    class_weights: bool = True

    def heads(self, classes: base.Classes) -> Dict[str, int]:
        return {"classes": len(classes)}

    def losses(
        self, outputs: base.Tensors, labels: tf.Tensor, class_pixels: np.ndarray
    ) -> base.Tensors:
        shares = class_pixels / class_pixels.sum()
        by_class = 1 / np.log(1.1 + shares) if self.class_weights else np.ones_like(shares)
        weights = np.zeros(spec.VOID + 1, np.float32)
        weights[: len(shares)] = by_class / (by_class * shares).sum()
        ids = tf.cast(labels, tf.int32)
        # The op refuses an id past the classes, even at weight 0.
        known = tf.minimum(ids, len(shares) - 1)
        logits = layers.resize(outputs["classes"], layers.size_of(labels))
        entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=known, logits=logits)
        return {"cross_entropy": tf.reduce_mean(entropy * tf.gather(weights, ids), [1, 2])}

    def predictions(self, outputs: base.Tensors, size: tf.Tensor) -> base.Tensors:
        logits = layers.resize(outputs["classes"], size)
        return {
            "labels": tf.argmax(logits, 3, output_type=tf.int32),
            "confidence": tf.reduce_max(tf.nn.softmax(logits), 3),
        }

    def scores(self, outputs: base.Tensors, size: tf.Tensor) -> base.Tensors:
        return {"probabilities": tf.nn.softmax(layers.resize(outputs["classes"], size))}

    def pseudo_label(self, scores: base.Arrays) -> np.ndarray:
        return scores["probabilities"].argmax(axis=-1).astype(np.uint8)

    def tally(self, predicted: np.ndarray, truth: np.ndarray, classes: base.Classes) -> np.ndarray:
        return metrics.confusion(predicted, truth, len(classes))

    def metrics(self, tally: np.ndarray, classes: base.Classes) -> base.Metrics:
        return metrics.from_confusion(tally, [entry.name for entry in classes])

    def picture(
        self, image: np.ndarray, predicted: np.ndarray, truth: np.ndarray, classes: base.Classes
    ) -> np.ndarray:
        """Draws input, truth, prediction and errors side by side."""
        size = images.working_shape(image.shape, _PANEL_SIDE)
        image = images.resize(image, size)
        predicted, truth = (images.resize_labels(labels, size) for labels in (predicted, truth))
        mistakes = image // 3
        mistakes[(predicted != truth) & (truth != spec.VOID)] = _ERROR_COLOR
        colors = images.palette(classes)
        return np.concatenate([image, colors[truth], colors[predicted], mistakes], axis=1)
