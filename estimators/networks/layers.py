"""Layers from `get_variable` and `tf.nn`, with explicit names. All tensors are [N, H, W, C]."""

import zlib
from typing import Sequence, Union

from naive_student.compat import tf
from naive_student.estimators.networks import convolution

_EPSILON = 1e-5
_MOMENTUM = 0.9

Size = Union[tf.Tensor, Sequence[int]]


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


def _vector(name: str, length: int, value: float, trainable: bool = True) -> tf.Variable:
    return tf.get_variable(
        name, [length], initializer=tf.constant_initializer(value), trainable=trainable
    )


def _pad(x: tf.Tensor, width: int) -> tf.Tensor:
    return tf.pad(x, [[0, 0], [width, width], [width, width], [0, 0]]) if width else x


def _convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int, dilation: int) -> tf.Tensor:
    if dilation > 1:
        return tf.nn.convolution(x, kernel, "SAME", dilation_rate=[dilation] * 2)
    if stride == 1:
        return convolution.same(x, kernel)
    # With a stride, SAME pads even sizes on one side only, unlike the imported networks.
    return tf.nn.conv2d(_pad(x, int(kernel.shape[0]) // 2), kernel, [1, stride, stride, 1], "VALID")


def conv(x: tf.Tensor, name: str, filters: int, side: int = 1, gain: float = 2.0) -> tf.Tensor:
    """A convolution with a bias. `gain` scales the variance of the first weights."""
    with tf.variable_scope(name):
        convolved = _convolve(x, _kernel(x, filters, side, gain), 1, 1)
        return tf.nn.bias_add(convolved, _vector("bias", filters, 0))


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
        gamma, beta = _vector("gamma", filters, 1), _vector("beta", filters, 0)
        mean = _vector("moving_mean", filters, 0, trainable=False)
        variance = _vector("moving_variance", filters, 1, trainable=False)
        if not training:
            scale = gamma * tf.rsqrt(variance + _EPSILON)
            return tf.nn.bias_add(
                _convolve(x, kernel * scale, stride, dilation), beta - mean * scale
            )
        convolved = _convolve(x, kernel, stride, dilation)
        y, *measured = tf.nn.fused_batch_norm(convolved, gamma, beta, epsilon=_EPSILON)
        for moving, value in zip((mean, variance), measured):
            update = moving.assign_sub((1 - _MOMENTUM) * (moving - value), read_value=False)
            tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, update)
        return y


def max_pool(x: tf.Tensor) -> tf.Tensor:
    """Pools 3×3 with stride 2. It pads with zeros, so `x` must come from a ReLU."""
    return tf.nn.max_pool(_pad(x, 1), [1, 3, 3, 1], [1, 2, 2, 1], "VALID")
