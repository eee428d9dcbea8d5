"""Measures how fast this machine trains and runs a network, in about two seconds."""

import dataclasses
import time
from typing import Any, Callable

import numpy as np

from naive_student.compat import tf
from naive_student.estimators.inference import openvino_graph
from naive_student.estimators.networks import layers
from naive_student.experiments.planning.runtime import Runtime

_SECONDS_OF_TIMING = 0.3
_CROPS = 8, 32, 32, 48
_TOKENS, _WIDTH = 512, 768


@dataclasses.dataclass(frozen=True)
class Speed:
    """One worker's multiply-adds a second. The defaults are those of a recent server core.

    Attributes:
      training: Those of a forward pass, while the backward pass is run too.
      inference: On the engine that labels and scores.
    """

    training: float = 1.5e10
    inference: float = 6e10


def measure(runtime: Runtime) -> Speed:
    """Times a convolution's training step and a matrix product. It opens a session."""
    runtime.size_thread_pools()
    return Speed(_training_speed(runtime), _inference_speed(runtime))


def _training_speed(runtime: Runtime) -> float:
    with tf.Graph().as_default(), tf.Session(config=runtime.session_config()) as session:
        crops = tf.Variable(tf.random.normal(_CROPS)).read_value()
        maps = tf.nn.relu(layers.conv_norm(crops, "layer", _CROPS[3], training=True))
        step = tf.group(tf.gradients(maps, [crops, *tf.trainable_variables("layer")]))
        session.run(tf.global_variables_initializer())
        return float(np.prod(_CROPS)) * 9 * _CROPS[3] / _seconds(lambda: session.run(step))


def _inference_speed(runtime: Runtime) -> float:
    multiply_adds = _TOKENS * _WIDTH**2
    with tf.Graph().as_default() as graph, tf.Session(config=runtime.session_config()) as session:
        tokens = tf.placeholder(tf.float32, [_TOKENS, _WIDTH], "image")
        tf.placeholder(tf.float32, [], "scale")
        weights = np.random.RandomState(0).rand(_WIDTH, _WIDTH).astype(np.float32)
        product, values = tf.matmul(tokens, weights), np.ones((_TOKENS, _WIDTH), np.float32)
        in_tensorflow = multiply_adds / _seconds(lambda: session.run(product, {tokens: values}))
    if runtime.prefers_tensorflow:
        return in_tensorflow
    try:
        compiled = openvino_graph.CompiledGraph(
            graph.as_graph_def(),
            {"image": "image", "scale": "scale"},
            {"product": product.op.name},
            openvino_graph.precisions()[0],
            runtime.thread_count,
        )
        return multiply_adds / _seconds(lambda: compiled({"image": values, "scale": 1.0}))
    except openvino_graph.Unavailable:
        return in_tensorflow


def _seconds(run: Callable[[], Any]) -> float:
    """Returns the mean time of a call, after one that warms up."""
    run()
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < _SECONDS_OF_TIMING:
        run()
        calls += 1
    return (time.perf_counter() - started) / calls
