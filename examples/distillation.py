"""A convolutional teacher with 100 labels teaches two ever smaller perceptrons to read digits.

The 1,797 images of 8x8 pixels are Alpaydin and Kaynak's (UCI, CC BY 4.0), from scikit-learn.
"""

import gin
import numpy as np
import tensorflow.compat.v1 as tf
from sklearn import datasets

import naive_student as ns

LABELED, TRAIN, VAL = 100, 1100, 1400  # Where each part ends. The rest is for test.


def digits(start, stop):
    data = datasets.load_digits()
    rows = np.random.RandomState(0).permutation(len(data.target))[start:stop]
    images = np.float32(data.images[rows, :, :, None] / 16)
    return tf.data.Dataset.from_tensor_slices((images, data.target[rows]))


@gin.configurable
def train_input_fn(params):
    labeled = digits(0, LABELED).shuffle(LABELED, params["seed"]).repeat()
    unlabeled = digits(0, TRAIN).shuffle(TRAIN, params["seed"]).repeat()

    def merge(known, unknown):
        return {"image": known[0], "unlabeled": unknown[0]}, known[1]

    batches = (part.batch(params["batch_size"]) for part in (labeled, unlabeled))
    return tf.data.Dataset.zip(tuple(batches)).map(merge)


@gin.configurable
def eval_input_fn():
    return digits(TRAIN, VAL).batch(100).map(lambda image, label: ({"image": image}, label))


@gin.configurable
def test_input_fn():
    return digits(VAL, None).batch(100).map(lambda image, label: ({"image": image}, label))


@gin.configurable
def network(images, training, filters=(), units=64):
    with tf.variable_scope("network", reuse=tf.AUTO_REUSE):
        for index, count in enumerate(filters):
            images = tf.layers.conv2d(images, count, 3, padding="same", name=f"conv{index}")
            images = tf.layers.batch_normalization(
                images, momentum=0.9, training=training, name=f"norm{index}"
            )
            images = tf.layers.max_pooling2d(tf.nn.relu(images), 2, 2)
        hidden = tf.layers.dense(tf.layers.flatten(images), units, tf.nn.relu, name="hidden")
        return tf.layers.dense(hidden, 10, name="logits")


def shifted(images):
    """Moves a batch by up to a pixel. Stateless draws keep a resumed run exact."""
    seed = tf.stack([tf.train.get_global_step(), 0])
    down, right = tf.unstack(tf.random.stateless_uniform([2], seed, 0, 3, tf.int32))
    padded = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]])
    return tf.reshape(padded[:, down : down + 8, right : right + 8], [-1, 8, 8, 1])


@gin.configurable
def model_fn(features, labels, mode, params, shifts=False, temperature=2.0):
    training = mode == tf.estimator.ModeKeys.TRAIN
    images = features["image"]
    if training and shifts:
        images, labels = tf.concat([images, shifted(images)], 0), tf.tile(labels, [2])
    logits = network(images, training)
    predictions = {"logits": logits, "digit": tf.argmax(logits, 1)}
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, predictions)
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    if not training:
        accuracy = tf.metrics.accuracy(labels, predictions["digit"])
        return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops={"accuracy": accuracy})

    if params["teacher"]:
        taught = ns.teacher_outputs(params, {"image": features["unlabeled"]})["logits"]
        learned = network(features["unlabeled"], training)
        targets = tf.nn.softmax(taught / temperature)
        loss += temperature**2 * tf.losses.softmax_cross_entropy(targets, learned / temperature)
    train = ns.build_train_op([ns.Update(loss)], params["steps"])
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train.op)
