"""A perceptron so small that the loop around it counts. As a script, it runs the stock loop."""

import json
import os
import sys
import time
from pathlib import Path

import gin
import numpy as np
import tensorflow.compat.v1 as tf

STEPS, STEPS_IN_A_TURN = 6000, 50


class TurnsHook(tf.train.SessionRunHook):
    """Takes turns with the other loop, so that both meet the same load, and times its own.

    It writes the steps a second, with all saves and evaluations but the first and the last.
    """

    def __init__(self, model_dir, pipes):
        """`pipes` are two named pipes: the one to wait on, and the one that the other waits on."""
        self._path = Path(model_dir, "rate.json")
        self._ours, self._theirs = (os.open(pipe, os.O_RDWR) for pipe in pipes)
        self._step, self._seconds, self._start = 0, np.zeros(2), None

    def after_run(self, run_context, run_values):
        self._step += 1
        if self._step % STEPS_IN_A_TURN != 1:
            return
        if self._start:
            self._seconds += np.subtract((time.monotonic(), time.process_time()), self._start)
            os.write(self._theirs, b".")
        if self._step + STEPS_IN_A_TURN > STEPS:
            rates = (self._step - 1) / self._seconds
            self._path.write_text(json.dumps(dict(zip(("wall", "processor"), rates))))
        else:
            os.read(self._ours, 1)
            self._start = time.monotonic(), time.process_time()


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
def model_fn(features, labels, mode, config, learning_rate=0.001, pipes=None):
    hidden = tf.layers.dense(tf.layers.dense(features, 64, tf.nn.relu), 64, tf.nn.relu)
    prediction = tf.layers.dense(hidden, 1)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, prediction)
    loss = tf.losses.mean_squared_error(labels, prediction)
    if mode == tf.estimator.ModeKeys.EVAL:
        return tf.estimator.EstimatorSpec(mode, loss=loss)
    train_op = tf.train.AdamOptimizer(learning_rate).minimize(loss, tf.train.get_global_step())
    hooks = [TurnsHook(config.model_dir, pipes)] if pipes else []
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op, training_hooks=hooks)


def stock_model_fn(features, labels, mode, config):
    """The Estimator cannot see the arguments of a configurable."""
    return model_fn(features, labels, mode, config)


def main(model_dir, *pipes):
    gin.bind_parameter("model_fn.pipes", pipes)
    threads = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config = tf.estimator.RunConfig(
        model_dir, save_checkpoints_steps=STEPS // 4, session_config=threads
    )
    tf.estimator.train_and_evaluate(
        tf.estimator.Estimator(stock_model_fn, config=config),
        tf.estimator.TrainSpec(train_input_fn, STEPS),
        tf.estimator.EvalSpec(eval_input_fn, steps=None, throttle_secs=0),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
