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
    found = np.zeros(labels.shape, bool)
    for here, there in ((np.s_[..., :-1], np.s_[..., 1:]), (np.s_[..., :-1, :], np.s_[..., 1:, :])):
        known = (labels[here] != VOID) & (labels[there] != VOID)
        found[here] |= known & (labels[here] != labels[there])
    return found


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Edges(ns.Settings, ns.Task):
    """Its 'labels' are 1 on a border and 0 elsewhere."""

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
        chance = scores["border"][..., 0]
        return {
            "labels": tf.cast(chance > 0.5, tf.int32),
            "confidence": tf.maximum(chance, 1 - chance),
        }

    def tally(self, prediction, truth, classes):
        said, true = (prediction["labels"] == 1) & (truth != VOID), borders(truth)
        return np.array([(said & true).sum(), said.sum() + true.sum()])

    def metrics(self, tally, classes):
        hits, claims = tally
        return {"f1": float(2 * hits / claims) if claims else None}

    def panels(self, sample, classes):
        def drawn(marked):
            return np.where(marked[..., None], np.uint8(255), sample["image"] // 2)

        return {
            "truth": drawn(borders(sample["truth"])),
            "prediction": drawn(sample["labels"] == 1),
        }
