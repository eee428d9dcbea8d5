"""A stock perceptron for handwritten digits, with 5 labels a class. It knows nothing of teachers.

The 1,797 images of 8x8 pixels are Alpaydin and Kaynak's (UCI, CC BY 4.0), from scikit-learn.
"""

import functools

import gin
import numpy as np
import tensorflow.compat.v1 as tf
from sklearn import datasets


@functools.lru_cache()
def parts(seed):
    """Draws 50 labelled, 1,100 unlabelled, 250 validation and 397 test images."""
    data = datasets.load_digits()
    order = np.random.RandomState(seed).permutation(len(data.target))
    labeled = np.concatenate([order[data.target[order] == digit][:5] for digit in range(10)])
    others = np.split(order[~np.isin(order, labeled)], [1100, 1350])
    return {
        name: ({"pixels": np.float32(data.data[rows] / 16)}, data.target[rows])
        for name, rows in zip(["train", "unlabeled", "val", "test"], [labeled, *others])
    }


@gin.configurable
def train_input_fn(params):
    rows = tf.data.Dataset.from_tensor_slices(parts(params["seed"])["train"])
    return rows.shuffle(50, params["seed"]).repeat().batch(params["batch_size"])


@gin.configurable
def eval_input_fn(params):
    return tf.data.Dataset.from_tensor_slices(parts(params["seed"])[params["split"]]).batch(100)


@gin.configurable
def unlabeled_input_fn(params):
    features, _ = parts(params["seed"])["unlabeled"]
    return tf.data.Dataset.from_tensor_slices(features).batch(100)


@gin.configurable
def model_fn(features, labels, mode, params, units=(64, 64), learning_rate=0.01, noise=0.4):
    hidden = features["pixels"]
    if mode == tf.estimator.ModeKeys.TRAIN:  # Stateless draws keep a resumed run exact.
        seed = tf.stack([tf.train.get_global_step(), 0])
        hidden += noise * tf.random.stateless_normal(tf.shape(hidden), seed)
    for index, count in enumerate(units):
        hidden = tf.layers.dense(hidden, count, tf.nn.relu, name=f"hidden{index}")
    logits = tf.layers.dense(hidden, 10, name="logits")
    predictions = {"logits": logits, "digit": tf.argmax(logits, 1)}
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, predictions)
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    step = tf.train.get_global_step()
    rate = tf.train.cosine_decay(learning_rate, step, params["steps"])
    return tf.estimator.EstimatorSpec(
        mode,
        loss=loss,
        train_op=tf.train.AdamOptimizer(rate).minimize(loss, step),
        eval_metric_ops={"accuracy": tf.metrics.accuracy(labels, predictions["digit"])},
    )
