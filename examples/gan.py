"""A GAN for a ring of eight Gaussians, whose two players update on periods of their own."""

import gin
import numpy as np
import tensorflow.compat.v1 as tf

import naive_student as ns

ANGLES = np.arange(8) * np.pi / 4
CENTERS = np.float32(2 * np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1))
DEVIATION = 0.05
NOISE_SIZE = 16


def draw(seed, number, size):
    """Returns a batch of noise and of real points, which its number alone decides."""
    seeds = [tf.stack([tf.cast(3 * seed + part, tf.int64), number]) for part in range(3)]
    modes = tf.random.stateless_uniform([size], seeds[0], 0, len(CENTERS), tf.int32)
    points = tf.gather(CENTERS, modes) + DEVIATION * tf.random.stateless_normal([size, 2], seeds[1])
    return {"noise": tf.random.stateless_normal([size, NOISE_SIZE], seeds[2])}, points


@gin.configurable
def train_input_fn(params, start_step):
    numbers = tf.data.experimental.Counter(start_step)
    return numbers.map(lambda number: draw(params["seed"], number, params["batch_size"]))


@gin.configurable
def eval_input_fn():
    return tf.data.Dataset.range(1).map(lambda number: draw(-1, number, 8000))


@gin.configurable
def test_input_fn():
    return tf.data.Dataset.range(1).map(lambda number: draw(-2, number, 8000))


@gin.configurable
def perceptron(x, name, outputs, width=64, depth=3):
    with tf.variable_scope(name, reuse=tf.AUTO_REUSE):
        for index in range(depth):
            x = tf.layers.dense(x, width, tf.nn.leaky_relu, name=f"hidden{index}")
        return tf.layers.dense(x, outputs, name="output")


def coverage_metrics(points):
    """A point hits a mode within three deviations. A fair share is an eighth of all points."""
    hits = tf.cast(tf.norm(points[:, None] - CENTERS, axis=2) < 3 * DEVIATION, tf.float32)
    fair_shares = len(CENTERS) * tf.reduce_mean(hits, 0)
    return {
        "modes": tf.metrics.mean(tf.count_nonzero(fair_shares > 0.25)),
        "weakest_mode": tf.metrics.mean(tf.reduce_min(fair_shares)),
        "on_a_mode": tf.metrics.mean(tf.reduce_mean(fair_shares)),
    }


@gin.configurable
def model_fn(
    features, labels, mode, params, generator_period=2, discriminator_period=1, penalty=0.1
):
    fake = perceptron(features["noise"], "generator", 2)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, {"point": fake})

    def discriminator_loss():
        points = tf.identity(fake)  # In a periodic update, a gradient needs a tensor of its own.
        on_real, on_fake = (perceptron(x, "discriminator", 1) for x in (labels, points))
        # Without a penalty on its slope, the generator chases it from one mode to the next.
        (slope,) = tf.gradients(on_fake, points)
        return {
            "real": tf.nn.softplus(-on_real),
            "fake": tf.nn.softplus(on_fake),
            "slope": penalty * tf.reduce_sum(tf.square(slope), 1),
        }

    def generator_loss():
        return {"generator": tf.nn.softplus(-perceptron(fake, "discriminator", 1))}

    if mode == tf.estimator.ModeKeys.EVAL:
        loss = tf.reduce_mean(generator_loss()["generator"])
        return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops=coverage_metrics(fake))
    updates = [
        ns.Update(discriminator_loss, ["discriminator"], period=discriminator_period),
        ns.Update(generator_loss, ["generator"], period=generator_period),
    ]
    train = ns.build_train_op(updates, params["steps"])
    return tf.estimator.EstimatorSpec(mode, loss=train.loss, train_op=train.op)
