"""Classification: one class for the whole image.

Its label is a map like any other, filled with that class. Crops, padding and CutMix therefore need
nothing new: the target is each class's share of the crop.
"""

import dataclasses
from typing import Any, Dict

import gin
import numpy as np

from naive_student import settings
from naive_student.compat import tf
from naive_student.estimators.networks import layers
from naive_student.estimators.networks.network import Head
from naive_student.estimators.tasks import base, visualization

_CELLS = 32  # Shares are counted on a grid of this side.
_TOP_K = (3, 5)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Classification(settings.Settings, base.Task):
    """Cross-entropy on one set of logits an image.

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
        count = len(domain.classes)
        cells = tf.reduce_sum(tf.one_hot(layers.resize_labels(labels, [_CELLS] * 2), count), [1, 2])
        target = cells / tf.maximum(tf.reduce_sum(cells, 1, keepdims=True), 1.0)
        target += self.label_smoothing * (tf.reduce_mean(target, 1, keepdims=True) - target)
        logarithms = tf.nn.log_softmax(self.logits(outputs, [1, 1])[:, 0, 0])
        return {"cross_entropy": -tf.reduce_sum(target * logarithms, 1)}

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
        """By true class: how often each class was predicted, and how often it had each rank."""
        return np.zeros((2, len(classes), len(classes)), np.int64)

    def tally(self, prediction: base.Arrays, truth: np.ndarray, classes: base.Classes) -> Any:
        counts, true = self.empty_tally(classes), int(truth.min())
        if true < len(classes):
            ranking = np.argsort(-prediction["probabilities"], kind="stable").tolist()
            counts[0, true, prediction["labels"]] = counts[1, true, ranking.index(true)] = 1
        return counts

    def confusion(self, tally: Any) -> np.ndarray:
        return tally[0]

    def metrics(self, tally: Any, classes: base.Classes) -> base.Metrics:
        def share(ranks: np.ndarray, top: int) -> Any:
            return float(ranks[..., :top].sum() / ranks.sum()) if ranks.any() else None

        return {
            "accuracy": share(tally[1], 1),
            **{f"top_{top}": share(tally[1], top) for top in _TOP_K},
            "recall": {entry.name: share(ranks, 1) for entry, ranks in zip(classes, tally[1])},
        }

    def rate(self, sample: base.Arrays, classes: base.Classes) -> float:
        """The true class's probability, so that the surest mistakes are the worst."""
        true = int(sample["truth"].min())
        return float(sample["probabilities"][true]) if true < len(classes) else 1.0

    def panels(self, sample: base.Arrays, classes: base.Classes) -> Dict[str, np.ndarray]:
        names = {number: entry.name for number, entry in enumerate(classes)}
        said = f"{names[int(sample['labels'])]} {float(sample['confidence']):.0%}"
        true = names.get(int(sample["truth"].min()), "void")
        return {
            "truth": visualization.captioned(sample["image"], f"is: {true}"),
            "prediction": visualization.captioned(sample["image"], f"said: {said}"),
        }
