"""A small segmentation network that says of each pixel which digit's ink it is, if any.

Each picture is a row of five boxes from `digits`. Ten are labelled, and 220 are not.
"""

import digits
import gin
import numpy as np
import tensorflow.compat.v1 as tf

import naive_student as ns

BOXES, PAPER, VOID = 5, 10, 255  # The classes 0 to 9 are the digits.
COLORS = np.uint8([*np.random.RandomState(1).randint(40, 256, (10, 3)), (0, 0, 0)])


def pictures(seed, part):
    """Returns features with a name and an image [8, 40, 1], and labels [8, 40]."""
    features, numbers = digits.parts(seed)[part]
    boxes = np.random.RandomState(seed).permutation(len(numbers) // BOXES * BOXES)
    images = features["pixels"][boxes].reshape(-1, BOXES, 8, 8)
    labels = np.where(images > 0.3, numbers[boxes].reshape(-1, BOXES, 1, 1), PAPER)
    images, labels = (np.concatenate(one.swapaxes(0, 1), axis=2) for one in (images, labels))
    names = [f"{part}_{number}" for number in range(len(images))]
    return {"name": names, "image": images[..., None]}, np.int32(labels)


@gin.configurable
def train_input_fn(params):
    rows = tf.data.Dataset.from_tensor_slices(pictures(params["seed"], "train"))
    return rows.shuffle(10, params["seed"]).repeat().batch(params["batch_size"])


@gin.configurable
def eval_input_fn(params):
    return tf.data.Dataset.from_tensor_slices(pictures(params["seed"], params["split"])).batch(25)


@gin.configurable
def unlabeled_input_fn(params):
    features, _ = pictures(params["seed"], "unlabeled")
    return tf.data.Dataset.from_tensor_slices(features).batch(20)


def network(images, noise):
    """A coarse path tells the digits apart, and a fine one finds their outlines."""
    coarse = tf.layers.conv2d(images + noise, 64, 8, 8, activation=tf.nn.relu, name="boxes")
    coarse = tf.layers.dense(coarse, 64, tf.nn.relu, name="hidden")
    coarse = tf.nn.log_softmax(tf.layers.dense(coarse, 10, name="digit"))
    coarse = tf.image.resize_nearest_neighbor(coarse, images.shape[1:3])
    fine = tf.layers.dense(4 * images, 8, tf.nn.relu, name="fine")
    return tf.concat([coarse, tf.layers.dense(fine, 1, name="paper")], axis=-1)


@gin.configurable
def model_fn(features, labels, mode, params, learning_rate=0.01, noise=0.4):
    images, step = features["image"], tf.train.get_global_step()
    training = mode == tf.estimator.ModeKeys.TRAIN
    draws = tf.random.stateless_normal(tf.shape(images), tf.stack([step, 0])) if training else 0
    logits = network(images, noise * draws)
    classes = tf.argmax(logits, -1, output_type=tf.int32)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, {"logits": logits, "classes": classes})
    is_labeled = tf.cast(tf.not_equal(labels, VOID), tf.int32)
    loss = tf.losses.sparse_softmax_cross_entropy(labels * is_labeled, logits, is_labeled)
    if training:
        rate = tf.train.cosine_decay(learning_rate, step, params["steps"])
        train_op = tf.train.AdamOptimizer(rate).minimize(loss, step)
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)
    truth_over_guess = tf.gather(COLORS, tf.concat([labels, classes], axis=1))
    accuracy = tf.reduce_mean(tf.cast(tf.equal(labels, classes), tf.float32), [1, 2])
    return tf.estimator.EstimatorSpec(
        mode,
        loss=loss,
        eval_metric_ops={"miou": tf.metrics.mean_iou(labels, classes, PAPER + 1)},
        evaluation_hooks=[
            ns.image_summary_hook(params, features["name"], truth_over_guess, accuracy)
        ],
    )
