"""A perceptron so small that the loop around it counts. As a script, it runs the stock loop."""

import json
import sys
import time
from pathlib import Path

import gin
import numpy as np
import tensorflow.compat.v1 as tf

STEPS, FIRST_TIMED_STEP = 6000, 100


class RateHook(tf.train.SessionRunHook):
    """Writes the steps a second, with all saves and evaluations between the timed steps."""

    def __init__(self, model_dir):
        self._path, self._step = Path(model_dir, "rate.json"), 0

    def after_run(self, run_context, run_values):
        self._step += 1
        if self._step == FIRST_TIMED_STEP:
            self._start = time.monotonic(), time.process_time()
        if self._step == STEPS - 1:
            seconds = np.subtract((time.monotonic(), time.process_time()), self._start)
            rates = (self._step - FIRST_TIMED_STEP) / seconds
            self._path.write_text(json.dumps(dict(zip(("wall", "processor"), rates))))


def rows(seed):
    x = np.float32(np.random.RandomState(seed).normal(size=(1024, 16)))
    return tf.data.Dataset.from_tensor_slices((x, np.sin(x).sum(1, keepdims=True)))


@gin.configurable
def train_input_fn():
    return rows(0).shuffle(1024, 0).repeat().batch(32)


@gin.configurable
def eval_input_fn():
    return rows(1).batch(256)


@gin.configurable
def model_fn(features, labels, mode, config, learning_rate=0.001):
    hidden = tf.layers.dense(tf.layers.dense(features, 64, tf.nn.relu), 64, tf.nn.relu)
    prediction = tf.layers.dense(hidden, 1)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, prediction)
    loss = tf.losses.mean_squared_error(labels, prediction)
    if mode == tf.estimator.ModeKeys.EVAL:
        return tf.estimator.EstimatorSpec(mode, loss=loss)
    train_op = tf.train.AdamOptimizer(learning_rate).minimize(loss, tf.train.get_global_step())
    hooks = [RateHook(config.model_dir)]
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op, training_hooks=hooks)


def main(model_dir):
    threads = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config = tf.estimator.RunConfig(
        model_dir, save_checkpoints_steps=STEPS // 4, session_config=threads
    )
    tf.estimator.train_and_evaluate(
        tf.estimator.Estimator(model_fn.__wrapped__, config=config),
        tf.estimator.TrainSpec(train_input_fn, STEPS),
        tf.estimator.EvalSpec(eval_input_fn, steps=None, throttle_secs=0),
    )


if __name__ == "__main__":
    main(sys.argv[1])
