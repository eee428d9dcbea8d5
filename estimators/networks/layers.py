"""The layers that networks are built from: convolution, batch norm, dropout and resizing.

They use `tf.get_variable` with explicit names, and take float32 [N, H, W, C] unless they say
otherwise. Also here are the variable scopes that freeze weights or make them constants.
"""

import contextlib
import zlib
from typing import Any, Callable, Dict, Iterator, Mapping, Sequence, Tuple, Union

import numpy as np

from naive_student.base import compat
from naive_student.base.compat import tf
from naive_student.estimators.distribution import base

_BATCH_NORM_EPSILON = 1e-5
_BATCH_NORM_MOMENTUM = 0.9
# Batch norm's variables, by their names in PyTorch.
NORM_NAMES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}

# Names of ops that an engine looks for: those that `size_constant` makes, and a network's input.
SIZE_CONSTANT, RESIZED_IMAGE = "size_constant", "resized_image"

# (height, width), in pixels.
Size = Union[tf.Tensor, Sequence[int]]

_UNIT_STRIDES = [1, 1, 1, 1]
# With more channels and so fewer pixels, the stock op for the kernel's gradient is as fast.
_MAX_CHANNELS_FOR_FAST_GRADIENT = 128


@contextlib.contextmanager
def custom_getter_scope(getter: Callable) -> Iterator[None]:
    """Has `getter` answer each call to `tf.get_variable`."""
    with tf.variable_scope(
        tf.get_variable_scope(), custom_getter=getter, auxiliary_name_scope=False
    ):
        yield


def trained_if(trained: bool) -> contextlib.AbstractContextManager:
    """Returns a scope whose variables get no gradient unless `trained`."""

    def get_untrainable(getter: Callable, *args: Any, **options: Any) -> tf.Variable:
        return getter(*args, **{**options, "trainable": False})

    return contextlib.nullcontext() if trained else custom_getter_scope(get_untrainable)


def as_constants(weights: Mapping[str, np.ndarray]) -> contextlib.AbstractContextManager:
    """Returns a scope in which each variable is a constant, made once, that TensorFlow can fold."""
    constants: Dict[str, tf.Tensor] = {}

    def get_constant(getter: Callable, name: str, **_: Any) -> tf.Tensor:
        if name not in constants:
            constants[name] = tf.constant(weights[name], name=name.rpartition("/")[2])
        return constants[name]

    return custom_getter_scope(get_constant)


def size_of(x: tf.Tensor) -> Size:
    """Finds the size of a batch of images or features.

    Args:
      x: [N, H, W, ...].

    Returns:
      (H, W), as numbers if they are static, or else as an int32 tensor [2].
    """
    static_size = x.shape.as_list()[1:3]
    return tf.shape(x)[1:3] if None in static_size else static_size


def size_constant(x: tf.Tensor) -> tf.Tensor:
    """Marks a tensor that depends only on the image's size and scale, and must be exact.

    An engine that computes in a lower precision takes it from TensorFlow, once for each size.
    """
    return tf.identity(x, SIZE_CONSTANT)


def resize(x: tf.Tensor, size: Size) -> tf.Tensor:
    """Resizes bilinearly, by pixel centres. TensorFlow's default shifts towards the top left.

    Args:
      x: [N, H, W, C].
      size: The new (height, width).

    Returns:
      float32 [N, height, width, C].
    """
    return tf.image.resize_bilinear(x, size, half_pixel_centers=True)


def resize_labels(labels: tf.Tensor, size: Size) -> tf.Tensor:
    """Resizes [N, H, W] ids by the nearest pixel centre."""
    labels = tf.convert_to_tensor(labels)
    if not isinstance(size, tf.Tensor) and labels.shape.as_list()[1:3] == list(size):
        return labels
    resized = tf.image.resize_nearest_neighbor(labels[..., None], size, half_pixel_centers=True)
    return resized[..., 0]


def to_blocks(x: tf.Tensor, side: int) -> tf.Tensor:
    """Moves each square of `side` pixels into the channels, after padding the bottom and right."""
    size = size_of(x)
    if not isinstance(size, list) or size[0] % side or size[1] % side:
        # Not `-length % side`, which the ONNX converter would give a negative sign.
        below, right = ((side - size[axis] % side) % side for axis in (0, 1))
        x = tf.pad(x, [[0, 0], [0, below], [0, right], [0, 0]])
    return tf.space_to_depth(x, side)


def _kernel(channels: int, filters: int, side: int, gain: float) -> tf.Variable:
    shape = side, side, channels, filters
    # Seeded by name, so that a layer starts the same whatever else is in the graph.
    seed = zlib.crc32(tf.get_variable_scope().name.encode())
    initializer = tf.variance_scaling_initializer(gain, seed=seed)
    return tf.get_variable("kernel", shape, initializer=initializer)


def vector(name: str, length: int, value: float, trainable: bool = True) -> tf.Variable:
    """Returns a variable [length] that starts at `value`, such as a bias."""
    return tf.get_variable(
        name, [length], initializer=tf.constant_initializer(value), trainable=trainable
    )


def _convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int, dilation: int) -> tf.Tensor:
    if dilation > 1:
        return tf.nn.convolution(x, kernel, "SAME", dilation_rate=[dilation] * 2)
    if stride == 1:
        return same_convolution(x, kernel)
    # With a stride, SAME pads even sizes on one side only, unlike the imported networks.
    padded = zero_pad(x, int(kernel.shape[0]) // 2)
    return tf.nn.conv2d(padded, kernel, [1, stride, stride, 1], "VALID")


def conv(
    x: tf.Tensor, name: str, filters: int, gain: float = 2.0, side: int = 1, stride: int = 1
) -> tf.Tensor:
    """A convolution with a bias, and no activation.

    Args:
      x: float32 [N, H, W, C].
      name: The variable scope of its 'kernel' and 'bias'.
      filters: The number of output channels.
      gain: The initial kernel's variance is this over the fan-in. 2 suits a ReLU.
      side: Of the square kernel. It must be odd.
      stride: In both directions.

    Returns:
      float32 [N, ceil(H / stride), ceil(W / stride), filters].
    """
    with tf.variable_scope(name):
        convolved = _convolve(x, _kernel(int(x.shape[-1]), filters, side, gain), stride, 1)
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
    """A convolution and batch norm, with no activation.

    Args:
      x: float32 [N, H, W, C].
      name: The variable scope of both.
      filters: The number of output channels.
      training: Whether to use the batch's statistics, and update their moving averages. If not,
        those averages are folded into the kernel.
      side: Of the square kernel. It must be odd.
      stride: In both directions. It is ignored with a dilation above 1.
      dilation: The distance between the kernel's taps.

    Returns:
      float32 [N, ceil(H / stride), ceil(W / stride), filters].
    """
    with tf.variable_scope(name):
        kernel = _kernel(int(x.shape[-1]), filters, side, 2.0)
        return _with_norm(lambda weights: _convolve(x, weights, stride, dilation), kernel, training)


def depthwise_norm(x: tf.Tensor, name: str, training: bool, side: int, stride: int) -> tf.Tensor:
    """Like `conv_norm`, but each channel has a filter of its own: [side, side, 1, C] in all."""

    def convolve(kernel: tf.Tensor) -> tf.Tensor:
        padded, padding = (x, "SAME") if stride == 1 else (zero_pad(x, side // 2), "VALID")
        filters = tf.reshape(kernel, [side, side, -1, 1])
        return tf.nn.depthwise_conv2d_native(padded, filters, [1, stride, stride, 1], padding)

    with tf.variable_scope(name):
        return _with_norm(convolve, _kernel(1, int(x.shape[-1]), side, 2.0), training)


def _with_norm(convolve: Callable, kernel: tf.Variable, training: bool) -> tf.Tensor:
    filters = int(kernel.shape[3])
    gamma, beta = vector("gamma", filters, 1), vector("beta", filters, 0)
    mean, variance = _moving_averages(filters)
    if training:
        return _batch_norm(convolve(kernel), gamma, beta, (mean, variance))
    scale = gamma * tf.rsqrt(variance + _BATCH_NORM_EPSILON)
    return tf.nn.bias_add(convolve(kernel * scale), beta - mean * scale)


def _moving_averages(channels: int) -> Sequence[tf.Variable]:
    return [
        vector("moving_mean", channels, 0, trainable=False),
        vector("moving_variance", channels, 1, trainable=False),
    ]


def _batch_norm(
    x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, averages: Sequence[tf.Variable]
) -> tf.Tensor:
    """Normalises by the batch's statistics, and has the step update their moving averages."""
    normalized, *statistics = tf.nn.fused_batch_norm(x, gamma, beta, epsilon=_BATCH_NORM_EPSILON)
    _track_statistics(averages, statistics)
    return normalized


def _track_statistics(averages: Sequence[tf.Variable], statistics: Sequence[tf.Tensor]) -> None:
    replica = base.current_replica()
    for average, statistic in zip(averages, statistics):
        if replica.count > 1:
            replica.batch_statistics.append((statistic, average))
        else:
            tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, update_moving_average(average, statistic))


def update_moving_average(average: tf.Variable, statistic: tf.Tensor) -> tf.Operation:
    """Moves batch norm's moving mean or variance towards that of a batch."""
    return average.assign_sub((1 - _BATCH_NORM_MOMENTUM) * (average - statistic), read_value=False)


def standardize(x: tf.Tensor, name: str, training: bool) -> tf.Tensor:
    """Batch norm with no scale or offset to learn, so that frozen features need no gradient."""
    channels = int(x.shape[-1])
    with tf.variable_scope(name):
        mean, variance = _moving_averages(channels)
        if not training:
            return (x - mean) * tf.rsqrt(variance + _BATCH_NORM_EPSILON)
        return _batch_norm(x, tf.ones([channels]), tf.zeros([channels]), (mean, variance))


def standardize_and_drop(x: tf.Tensor, name: str, training: bool, share: float) -> tf.Tensor:
    """`standardize` and then, in training, `drop_channels`, in a third of the time.

    The batch's statistics are estimated from every other row and column.
    """
    channels = int(x.shape[-1])
    with tf.variable_scope(name):
        mean, variance = averages = _moving_averages(channels)
        if not training:
            return (x - mean) * tf.rsqrt(variance + _BATCH_NORM_EPSILON)
        sample = x
        for axis in (1, 2):  # A strided slice would copy value by value.
            sample = tf.gather(sample, tf.range(0, tf.shape(x)[axis], 2), axis=axis)
        sample = tf.reshape(sample, [-1, channels])
        mean = tf.reduce_mean(sample, 0)
        variance = tf.reduce_mean(tf.square(tf.nn.bias_add(sample, -mean)), 0)
        _track_statistics(averages, (mean, variance))
        factors = tf.ones_like(x[:, :1, :1]) * tf.rsqrt(variance + _BATCH_NORM_EPSILON)
        return tf.nn.bias_add(x, -mean) * drop_channels(factors, share)


def drop_channels(x: tf.Tensor, share: float) -> tf.Tensor:
    """Spatial dropout: zeroes a `share` of each crop's channels, and scales up the others.

    The draws are a pure function of the global step, so that a resume draws the same, and so do
    replicas that share the batch.
    """
    scope_hash = zlib.crc32(tf.get_variable_scope().name.encode())
    seed = tf.stack([tf.train.get_or_create_global_step(), scope_hash])
    replica = base.current_replica()
    shape = [tf.shape(x)[0] * replica.count, 1, 1, int(x.shape[-1])]
    draws = tf.random.stateless_uniform(shape, seed)[replica.index :: replica.count]
    return x * (tf.cast(draws >= share, tf.float32) / (1 - share))


def max_pool(x: tf.Tensor) -> tf.Tensor:
    """Max-pools 3×3 with stride 2. It pads with zeros, so `x` must come from a ReLU."""
    return tf.nn.max_pool(zero_pad(x, 1), [1, 3, 3, 1], [1, 2, 2, 1], "VALID")


def zero_pad(x: tf.Tensor, width: int) -> tf.Tensor:
    """Puts zeros around [N, H, W, C]. `tf.pad` copies value by value, and this by rows."""
    if width and not x.shape.is_fully_defined():  # Whole images. OpenVINO fuses only this form.
        return tf.pad(x, [[0, 0], [width, width], [width, width], [0, 0]])
    if width:
        columns = [tf.zeros_like(x[:, :, :1])] * width
        x = tf.concat([*columns, x, *columns], 2)
        rows = [tf.zeros_like(x[:, :1])] * width
        x = tf.concat([*rows, x, *rows], 1)
    return x


def same_convolution(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolves [N, H, W, C] with an odd square kernel, at stride 1 and with SAME padding."""
    if compat.has_gpu() or not tf.__version__.startswith("1."):
        return tf.nn.conv2d(x, kernel, _UNIT_STRIDES, "SAME")
    if kernel.shape[0] == 1:
        return _pointwise(x, kernel)
    return with_forward_gradients(x, tf.convert_to_tensor(kernel))


def _pointwise(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """A 1×1 convolution. On training crops it is a matrix product, whose gradients are faster."""
    if not x.shape.is_fully_defined():
        return tf.nn.conv2d(x, kernel, _UNIT_STRIDES, "SAME")
    *leading, channels = x.shape.as_list()
    product = _product(tf.reshape(x, [-1, channels]), tf.reshape(kernel, [channels, -1]))
    return tf.reshape(product, [*leading, int(kernel.shape[3])])


@tf.custom_gradient
def _product(x: tf.Tensor, matrix: tf.Tensor) -> Tuple[tf.Tensor, Callable]:
    """`tf.matmul`, whose own gradient would transpose `x`, the larger operand."""

    def gradients(upstream: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
        x_gradient = tf.matmul(upstream, matrix, transpose_b=True)
        return x_gradient, tf.transpose(tf.matmul(upstream, x, transpose_a=True))

    return tf.matmul(x, matrix), gradients


@tf.custom_gradient
def with_forward_gradients(x: tf.Tensor, kernel: tf.Tensor) -> Tuple[tf.Tensor, Callable]:
    """Like `same_convolution`, but its gradients are forward convolutions, which are faster."""

    def gradients(upstream: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
        flipped = tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2])
        x_gradient = tf.nn.conv2d(upstream, flipped, _UNIT_STRIDES, "SAME")
        return x_gradient, _kernel_gradient(x, kernel, upstream)

    return tf.nn.conv2d(x, kernel, _UNIT_STRIDES, "SAME"), gradients


def _kernel_gradient(x: tf.Tensor, kernel: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    side, _, channels, _ = kernel.shape.as_list()
    if channels > _MAX_CHANNELS_FOR_FAST_GRADIENT:
        return tf.nn.conv2d_backprop_filter(x, kernel.shape, upstream, _UNIT_STRIDES, "SAME")
    # Channels and batch swap roles, and the upstream gradient is the kernel.
    padded = tf.transpose(zero_pad(x, side // 2), [3, 1, 2, 0])
    gradient = tf.nn.conv2d(padded, tf.transpose(upstream, [1, 2, 0, 3]), _UNIT_STRIDES, "VALID")
    return tf.transpose(gradient, [1, 2, 0, 3])
