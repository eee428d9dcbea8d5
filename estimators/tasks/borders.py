"""Decides each pixel's class from logits that are smaller than the image, without enlarging them.

Between four logits that agree on a class, every bilinear mix of them agrees too. So only the pixels
on a border need to be interpolated, and the labels are those of the enlarged logits.
"""

from typing import Dict, Tuple

from naive_student.base.compat import tf
from naive_student.estimators.networks import layers

_MIXED = -1


def decide(logits: tf.Tensor, size: tf.Tensor) -> Dict[str, tf.Tensor]:
    """Takes float32 [N, h, w, classes] and an int32 (H, W). Returns what `Task.decide` does."""
    shape, classes = tf.shape(logits), int(logits.shape[3])
    (top, bottom, down), (left, right, across) = (
        _neighbours(shape[1 + axis], size[axis]) for axis in (0, 1)
    )
    coarse, confidence = (
        tf.reshape(each, shape[:3]) for each in _best(tf.reshape(logits, [-1, classes]))
    )

    def shifted(ids: tf.Tensor, axis: int) -> tf.Tensor:
        return tf.gather(ids, tf.minimum(tf.range(shape[axis]) + 1, shape[axis] - 1), axis=axis)

    for axis in (1, 2):
        is_same = tf.cast(tf.equal(coarse, shifted(coarse, axis)), tf.int32)
        coarse = is_same * (coarse - _MIXED) + _MIXED
    labels = tf.reshape(tf.gather(tf.gather(coarse, left, axis=2), top, axis=1), [-1])

    places = tf.cast(tf.where(tf.equal(labels, _MIXED)), tf.int32)
    lines = places[:, 0] // size[1]
    columns, images = places[:, 0] - lines * size[1], lines // size[0]
    rows, cells = lines - images * size[0], tf.reshape(logits, [-1, classes])

    def along(cell_rows: tf.Tensor) -> tf.Tensor:
        starts = (images * shape[1] + tf.gather(cell_rows, rows)) * shape[2]
        first, second = (
            tf.gather(cells, starts + tf.gather(one, columns)) for one in (left, right)
        )
        return first + (second - first) * tf.gather(across, columns)[:, None]

    upper, lower = along(top), along(bottom)
    refined = _best(upper + (lower - upper) * tf.gather(down, rows)[:, None])
    inside = labels, tf.reshape(layers.resize(confidence[..., None], size), [-1])
    decisions = {}
    for name, values, on_borders in zip(("labels", "confidence"), inside, refined):
        values = tf.tensor_scatter_nd_update(values, places, on_borders)
        decisions[name] = tf.reshape(values, [shape[0], size[0], size[1]])
    return decisions


def _best(logits: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
    """Takes [pixels, classes], and returns the int32 class and its probability."""
    by_class = tf.transpose(logits)  # Engines are slow along a short last axis.
    total = tf.reduce_sum(tf.exp(by_class - tf.reduce_max(by_class, 0, keepdims=True)), 0)
    return tf.argmax(by_class, 0, output_type=tf.int32), 1 / total


def _neighbours(old: tf.Tensor, new: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the two old indices around each new pixel's centre, and the second one's weight."""
    doubled = tf.maximum((2 * tf.range(new) + 1) * old - new, 0)  # In integers, to be exact.
    first = doubled // (2 * new)
    weight = tf.cast(doubled - first * 2 * new, tf.float32) / tf.cast(2 * new, tf.float32)
    return first, tf.minimum(first + 1, old - 1), weight
