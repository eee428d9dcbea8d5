"""Layers from `get_variable` and `tf.nn`, with explicit names. All tensors are [N, H, W, C]."""

import contextlib
import zlib
from typing import Any, Callable, Dict, Iterator, Mapping, Sequence, Union

import numpy as np

from naive_student.compat import tf
from naive_student.estimators.distribution import replicas
from naive_student.estimators.networks import convolution

_EPSILON = 1e-5
_MOMENTUM = 0.9

Size = Union[tf.Tensor, Sequence[int]]


@contextlib.contextmanager
def custom_getter_scope(getter: Callable) -> Iterator[None]:
    """Has `getter` answer each call to `tf.get_variable`."""
    with tf.variable_scope(
        tf.get_variable_scope(), custom_getter=getter, auxiliary_name_scope=False
    ):
        yield


def trained_if(trained: bool) -> contextlib.AbstractContextManager:
    """Returns a scope whose variables get no gradient unless `trained`."""

    def fixed(getter: Callable, *args: Any, **options: Any) -> tf.Variable:
        return getter(*args, **{**options, "trainable": False})

    return contextlib.nullcontext() if trained else custom_getter_scope(fixed)


def as_constants(weights: Mapping[str, np.ndarray]) -> contextlib.AbstractContextManager:
    """Returns a scope in which each variable is a constant, made once, that TensorFlow can fold."""
    constants: Dict[str, tf.Tensor] = {}

    def constant(getter: Callable, name: str, **_: Any) -> tf.Tensor:
        if name not in constants:
            constants[name] = tf.constant(weights[name], name=name.rpartition("/")[2])
        return constants[name]

    return custom_getter_scope(constant)


def size_of(x: tf.Tensor) -> Size:
    """Returns (height, width), as numbers where they are known."""
    known = x.shape.as_list()[1:3]
    return tf.shape(x)[1:3] if None in known else known


def resize(x: tf.Tensor, size: Size) -> tf.Tensor:
    """Resizes bilinearly about pixel centres. TensorFlow's default shifts towards the top left."""
    return tf.image.resize_bilinear(x, size, half_pixel_centers=True)


def resize_labels(labels: tf.Tensor, size: Size) -> tf.Tensor:
    """Resizes [N, H, W] ids by the nearest pixel centre."""
    return tf.image.resize_nearest_neighbor(labels[..., None], size, half_pixel_centers=True)[
        ..., 0
    ]


def _kernel(x: tf.Tensor, filters: int, side: int, gain: float) -> tf.Variable:
    shape = side, side, int(x.shape[-1]), filters
    # Seeded by name, so that a layer starts the same whatever else is in the graph.
    seed = zlib.crc32(tf.get_variable_scope().name.encode())
    initializer = tf.variance_scaling_initializer(gain, seed=seed)
    return tf.get_variable("kernel", shape, initializer=initializer)


def vector(name: str, length: int, value: float, trainable: bool = True) -> tf.Variable:
    return tf.get_variable(
        name, [length], initializer=tf.constant_initializer(value), trainable=trainable
    )


def _convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int, dilation: int) -> tf.Tensor:
    if dilation > 1:
        return tf.nn.convolution(x, kernel, "SAME", dilation_rate=[dilation] * 2)
    if stride == 1:
        return convolution.same(x, kernel)
    # With a stride, SAME pads even sizes on one side only, unlike the imported networks.
    padded = convolution.pad(x, int(kernel.shape[0]) // 2)
    return tf.nn.conv2d(padded, kernel, [1, stride, stride, 1], "VALID")


def conv(
    x: tf.Tensor, name: str, filters: int, gain: float = 2.0, side: int = 1, stride: int = 1
) -> tf.Tensor:
    """A convolution with a bias. `gain` scales the variance of the first weights."""
    with tf.variable_scope(name):
        convolved = _convolve(x, _kernel(x, filters, side, gain), stride, 1)
        return tf.nn.bias_add(convolved, vector("bias", filters, 0))


def conv_norm(
    x: tf.Tensor,
    name: str,
    filters: int,
    training: bool,
    side: int = 3,
    stride: int = 1,
    dilation: int = 1,
) -> tf.Tensor:
    """A convolution and batch norm. Outside training, the norm is folded into the kernel."""
    with tf.variable_scope(name):
        kernel = _kernel(x, filters, side, 2.0)
        gamma, beta = vector("gamma", filters, 1), vector("beta", filters, 0)
        mean, variance = _statistics(filters)
        if not training:
            scale = gamma * tf.rsqrt(variance + _EPSILON)
            return tf.nn.bias_add(
                _convolve(x, kernel * scale, stride, dilation), beta - mean * scale
            )
        return _by_batch(_convolve(x, kernel, stride, dilation), gamma, beta, (mean, variance))


def _statistics(channels: int) -> Sequence[tf.Variable]:
    return [
        vector("moving_mean", channels, 0, trainable=False),
        vector("moving_variance", channels, 1, trainable=False),
    ]


def _by_batch(
    x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, statistics: Sequence[tf.Variable]
) -> tf.Tensor:
    y, *measured = tf.nn.fused_batch_norm(x, gamma, beta, epsilon=_EPSILON)
    replica = replicas.current()
    for moving, value in zip(statistics, measured):
        if replica.count > 1:
            replica.statistics.append((value, moving))
        else:
            tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, follow(moving, value))
    return y


def follow(moving: tf.Variable, measured: tf.Tensor) -> tf.Operation:
    """Moves one of batch norm's statistics towards that of a batch."""
    return moving.assign_sub((1 - _MOMENTUM) * (moving - measured), read_value=False)


def standardize(x: tf.Tensor, name: str, training: bool) -> tf.Tensor:
    """Batch norm with nothing to learn, so that frozen features need no gradient."""
    channels = int(x.shape[-1])
    with tf.variable_scope(name):
        mean, variance = _statistics(channels)
        if not training:
            return (x - mean) * tf.rsqrt(variance + _EPSILON)
        return _by_batch(x, tf.ones([channels]), tf.zeros([channels]), (mean, variance))


def drop_channels(x: tf.Tensor, share: float) -> tf.Tensor:
    """Zeroes whole channels, as a pure function of the step, so that a resume draws the same."""
    scope = zlib.crc32(tf.get_variable_scope().name.encode())
    seed = tf.stack([tf.train.get_or_create_global_step(), scope])
    replica = replicas.current()
    shape = [tf.shape(x)[0] * replica.count, 1, 1, int(x.shape[-1])]
    draws = tf.random.stateless_uniform(shape, seed)[replica.index :: replica.count]
    return x * (tf.cast(draws >= share, tf.float32) / (1 - share))


def max_pool(x: tf.Tensor) -> tf.Tensor:
    """Pools 3×3 with stride 2. It pads with zeros, so `x` must come from a ReLU."""
    return tf.nn.max_pool(convolution.pad(x, 1), [1, 3, 3, 1], [1, 2, 2, 1], "VALID")
