"""The perceptron of self_training.py. Each round writes its milliseconds a step to step.txt."""

import time
from pathlib import Path

import gin
import numpy as np
import tensorflow.compat.v1 as tf

FEATURES = 64
ROWS = np.float32(np.random.RandomState(0).normal(size=(1000, FEATURES)))


@gin.configurable
def train_input_fn(params):
    rows = tf.data.Dataset.from_tensor_slices((ROWS, ROWS[:, :10].argmax(1)))
    return rows.shuffle(1000, 0).repeat().batch(params["batch_size"])


@gin.configurable
def eval_input_fn():
    return tf.data.Dataset.from_tensors((ROWS, ROWS[:, :10].argmax(1)))


@gin.configurable
def unlabeled_input_fn(rows=100_000):
    def batch(number):
        return tf.random.stateless_normal([100, FEATURES], tf.stack([number, 0]))

    return tf.data.Dataset.range(rows // 100).map(batch)


class StepTimer(tf.train.SessionRunHook):
    """Takes the median of means of 50 steps, which leaves out saves and evaluations."""

    def __init__(self, folder):
        self.folder, self.times = Path(folder), []

    def after_run(self, run_context, run_values):
        self.times.append(time.perf_counter())

    def end(self, session):
        if len(self.times) > 100:
            (self.folder / "step.txt").write_text(str(20 * np.median(np.diff(self.times[::50]))))


@gin.configurable
def model_fn(features, labels, mode, params, config, units=64, rate=1e-3, asks_teacher=False):
    hidden = tf.layers.dense(features, units, tf.nn.relu)
    logits = tf.layers.dense(tf.layers.dense(hidden, units, tf.nn.relu), 10)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, {"logits": logits})
    if asks_teacher and mode == tf.estimator.ModeKeys.TRAIN:
        import naive_student as ns

        share = params["batch_size"] // 4
        taught = tf.argmax(ns.teacher_outputs(params, features[share:])["logits"], 1)
        labels = tf.concat([labels[:share], taught], 0)
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    step = tf.train.AdamOptimizer(rate).minimize(loss, tf.train.get_global_step())
    hooks = [StepTimer(config.model_dir)]
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step, training_hooks=hooks)
