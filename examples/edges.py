"""A plug-in task: find the borders between classes, from ordinary segmentation labels.

naive-student train --gin_file=examples/edges.gin --run_dir=runs/edges
"""

import dataclasses

import gin
import numpy as np

import naive_student as ns
from naive_student import tf

VOID = 255


def borders(labels):
    """Marks each pixel whose right or lower neighbour has another class. Takes [..., H, W]."""
    is_border = np.zeros(labels.shape, bool)
    across, down = (np.s_[..., :-1], np.s_[..., 1:]), (np.s_[..., :-1, :], np.s_[..., 1:, :])
    for pixel, neighbor in (across, down):
        not_void = (labels[pixel] != VOID) & (labels[neighbor] != VOID)
        is_border[pixel] |= not_void & (labels[pixel] != labels[neighbor])
    return is_border


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Edges(ns.Settings, ns.Task):
    """Border detection. Its predicted 'labels' are 1 on a border and 0 elsewhere."""

    NAME = "edges"
    MAIN_METRICS = ["f1"]

    border_weight: float = 3.0

    def heads(self, domain):
        return {"border": ns.Head(1)}

    def losses(self, outputs, labels, domain):
        target = tf.cast(tf.py_func(borders, [labels], tf.bool), tf.float32)
        logits = ns.resize(outputs["border"], ns.size_of(labels))[..., 0]
        loss = tf.nn.weighted_cross_entropy_with_logits(target, logits, self.border_weight)
        return {"border": tf.reduce_mean(loss * tf.cast(labels < VOID, tf.float32), [1, 2])}

    def scores(self, outputs, size):
        return {"border": tf.sigmoid(ns.resize(outputs["border"], size))}

    def decide(self, scores, domain):
        probability = scores["border"][..., 0]
        return {
            "labels": tf.cast(probability > 0.5, tf.int32),
            "confidence": tf.maximum(probability, 1 - probability),
        }

    def tally(self, prediction, truth, classes):
        predicted, true = (prediction["labels"] == 1) & (truth != VOID), borders(truth)
        return np.array([(predicted & true).sum(), predicted.sum() + true.sum()])

    def metrics(self, tally, classes):
        intersection, summed_areas = tally
        return {"f1": float(2 * intersection / summed_areas) if summed_areas else None}

    def panels(self, sample, classes):
        def highlight(is_border):
            return np.where(is_border[..., None], np.uint8(255), sample["image"] // 2)

        return {
            "truth": highlight(borders(sample["truth"])),
            "prediction": highlight(sample["labels"] == 1),
        }
