"""Zero padding and convolution, in the forms that TensorFlow 1.15 trains fastest on a CPU."""

from typing import Callable, Tuple

from naive_student.base import compat
from naive_student.base.compat import tf

_UNIT_STRIDES = [1, 1, 1, 1]
# With more channels and so fewer pixels, the stock op for the kernel's gradient is as fast.
_MAX_CHANNELS_FOR_FAST_GRADIENT = 128


def pad(x: tf.Tensor, width: int) -> tf.Tensor:
    """Puts zeros around [N, H, W, C]. `tf.pad` copies value by value, and this by rows."""
    if width:
        columns = [tf.zeros_like(x[:, :, :1])] * width
        x = tf.concat([*columns, x, *columns], 2)
        rows = [tf.zeros_like(x[:, :1])] * width
        x = tf.concat([*rows, x, *rows], 1)
    return x


def same(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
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
    """Convolves like `same`, with gradients that are forward convolutions too, which are faster."""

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
    padded = tf.transpose(pad(x, side // 2), [3, 1, 2, 0])
    gradient = tf.nn.conv2d(padded, tf.transpose(upstream, [1, 2, 0, 3]), _UNIT_STRIDES, "VALID")
    return tf.transpose(gradient, [1, 2, 0, 3])
