"""A Keras LSTM forecasts the chaotic Mackey-Glass series ten steps ahead. It is stock code."""

import functools

import gin
import numpy as np
import tensorflow.compat.v1 as tf

WINDOW, HORIZON = 24, 10
LENGTH, TEST_START = 3000, 2400


@functools.lru_cache(maxsize=None)
def series():
    """Returns the series with a delay of 17, standardised, and with a little noise."""
    x = [1.2] * 18
    while len(x) < LENGTH + 200:
        x.append(0.9 * x[-1] + 0.2 * x[-18] / (1 + x[-18] ** 10))
    noise = np.random.RandomState(0).normal(0, 0.05, LENGTH)
    return np.float32((np.array(x[200:]) - 0.93) / 0.23 + noise)


def windows(start, stop):
    """Returns each past with its future. Both lie within the span, so spans share no value."""
    values = series()[start:stop]
    firsts = np.arange(len(values) - WINDOW - HORIZON + 1)
    pasts = values[firsts[:, None] + np.arange(WINDOW)]
    return tf.data.Dataset.from_tensor_slices(({"past": pasts}, values[WINDOW + HORIZON - 1 :]))


def validation_span(params):
    """Each fold validates on a later span, and trains on all that comes before it."""
    size = TEST_START // (params["folds"] + 1)
    return (params["fold"] + 1) * size, (params["fold"] + 2) * size


@gin.configurable
def train_input_fn(params):
    examples = windows(0, validation_span(params)[0])
    return examples.shuffle(LENGTH, params["seed"]).repeat().batch(params["batch_size"])


@gin.configurable
def eval_input_fn(params):
    return windows(*validation_span(params)).batch(LENGTH)


@gin.configurable
def test_input_fn():
    return windows(TEST_START, LENGTH).batch(LENGTH)


@gin.configurable
def model_fn(features, labels, mode, units=16, learning_rate=0.01):
    state = tf.keras.layers.LSTM(units)(features["past"][:, :, None])
    forecast = tf.keras.layers.Dense(1)(state)[:, 0]
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, {"forecast": forecast})
    loss = tf.losses.mean_squared_error(labels, forecast)
    if mode == tf.estimator.ModeKeys.EVAL:
        metrics = {
            "rmse": tf.metrics.root_mean_squared_error(labels, forecast),
            "last_value_rmse": tf.metrics.root_mean_squared_error(labels, features["past"][:, -1]),
        }
        return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops=metrics)
    train_op = tf.train.AdamOptimizer(learning_rate).minimize(loss, tf.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)
