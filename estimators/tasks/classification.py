"""The image classification task: one class for the whole image.

Its label is a map like any other, filled with that class. Crops, padding and CutMix therefore need
nothing new: the target is each class's share of the crop.
"""

import dataclasses
from typing import Any, Dict, Optional

import gin
import numpy as np

from naive_student.base import settings
from naive_student.base.compat import tf
from naive_student.estimators.networks import layers
from naive_student.estimators.networks.network import Head
from naive_student.estimators.tasks import base, output_types

_GRID_SIDE = 32  # The classes' shares of a crop are counted on a grid of this side.
_TOP_K = (3, 5)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Classification(settings.Settings, base.Task):
    """Image classification, with cross-entropy on one set of logits for each image.

    Attributes:
      label_smoothing: The share of the target that is spread over all classes.
    """

    NAME = "classification"
    MAIN_METRICS = ["accuracy", "top_5"]
    DENSE = False

    label_smoothing: float = 0.0

    def check(self) -> None:
        self.fraction("label_smoothing")

    def heads(self, domain: base.Domain) -> Dict[str, Head]:
        return {"classes": Head(len(domain.classes))}

    def logits(self, outputs: base.Tensors, size: layers.Size) -> tf.Tensor:
        return tf.reduce_mean(outputs["classes"], [1, 2], keepdims=True)

    def losses(self, outputs: base.Tensors, labels: tf.Tensor, domain: base.Domain) -> base.Tensors:
        grid = layers.resize_labels(labels, [_GRID_SIDE] * 2)
        areas = tf.reduce_sum(tf.one_hot(grid, len(domain.classes)), [1, 2])
        target = areas / tf.maximum(tf.reduce_sum(areas, 1, keepdims=True), 1.0)
        target += self.label_smoothing * (tf.reduce_mean(target, 1, keepdims=True) - target)
        log_probabilities = tf.nn.log_softmax(self.logits(outputs, [1, 1])[:, 0, 0])
        return {"cross_entropy": -tf.reduce_sum(target * log_probabilities, 1)}

    def scores(self, outputs: base.Tensors, size: tf.Tensor) -> base.Tensors:
        return {"probabilities": tf.nn.softmax(self.logits(outputs, size)[:, 0, 0])}

    def unflip(self, scores: base.Arrays) -> base.Arrays:
        return scores

    def decide(self, scores: base.Tensors, domain: base.Domain) -> base.Tensors:
        return {
            "labels": tf.argmax(scores["probabilities"], 1, output_type=tf.int32),
            "confidence": tf.reduce_max(scores["probabilities"], 1),
            "probabilities": tf.identity(scores["probabilities"]),
        }

    def empty_tally(self, classes: base.Classes) -> Any:
        """Returns zero counts: [true class, predicted class] and [true class, its rank]."""
        return np.zeros((2, len(classes), len(classes)), np.int64)

    def tally(self, prediction: base.Arrays, truth: np.ndarray, classes: base.Classes) -> Any:
        counts, true_class = self.empty_tally(classes), int(truth.min())
        if true_class < len(classes):
            ranking = np.argsort(-prediction["probabilities"], kind="stable").tolist()
            counts[0, true_class, prediction["labels"]] = 1
            counts[1, true_class, ranking.index(true_class)] = 1
        return counts

    def confusion(self, tally: Any) -> np.ndarray:
        return tally[0]

    def metrics(self, tally: Any, classes: base.Classes) -> base.Metrics:
        def top_k(ranks: np.ndarray, k: int) -> Optional[float]:
            return float(ranks[..., :k].sum() / ranks.sum()) if ranks.any() else None

        return {
            "accuracy": top_k(tally[1], 1),
            **{f"top_{k}": top_k(tally[1], k) for k in _TOP_K},
            "recall": {class_.name: top_k(ranks, 1) for class_, ranks in zip(classes, tally[1])},
        }

    def rate(self, sample: base.Arrays, classes: base.Classes) -> float:
        """Returns the true class's probability, so that confident mistakes are the worst."""
        true_class = int(sample["truth"].min())
        return float(sample["probabilities"][true_class]) if true_class < len(classes) else 1.0

    def panels(self, sample: base.Arrays, classes: base.Classes) -> Dict[str, np.ndarray]:
        names = {number: class_.name for number, class_ in enumerate(classes)}
        predicted = f"{names[int(sample['labels'])]} {float(sample['confidence']):.0%}"
        true_name = names.get(int(sample["truth"].min()), "void")
        return {
            "truth": output_types.captioned(sample["image"], f"true: {true_name}"),
            "prediction": output_types.captioned(sample["image"], f"predicted: {predicted}"),
        }
