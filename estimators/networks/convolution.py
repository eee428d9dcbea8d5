"""Padding and a convolution's gradients, in the forms that TF 1.15 runs fastest on a CPU."""

from typing import Callable, Tuple

from naive_student import compat
from naive_student.compat import tf

_UNIT_STRIDES = [1, 1, 1, 1]
# With more channels and so fewer pixels, the stock op for the kernel's gradient is as fast.
_MOST_CHANNELS_FOR_KERNEL = 128


def pad(x: tf.Tensor, width: int) -> tf.Tensor:
    """Puts zeros around [N, H, W, C]. The stock op copies value by value, and this by rows."""
    if width:
        columns = [tf.zeros_like(x[:, :, :1])] * width
        x = tf.concat([*columns, x, *columns], 2)
        rows = [tf.zeros_like(x[:, :1])] * width
        x = tf.concat([*rows, x, *rows], 1)
    return x


def same(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolves with stride 1 and an odd square kernel, keeping the size."""
    if kernel.shape[0] == 1 or compat.has_gpu() or not tf.__version__.startswith("1."):
        return tf.nn.conv2d(x, kernel, _UNIT_STRIDES, "SAME")
    return with_forward_gradients(x, tf.convert_to_tensor(kernel))


@tf.custom_gradient
def with_forward_gradients(x: tf.Tensor, kernel: tf.Tensor) -> Tuple[tf.Tensor, Callable]:
    def gradients(back: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
        turned = tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2])
        return tf.nn.conv2d(back, turned, _UNIT_STRIDES, "SAME"), _of_kernel(x, kernel, back)

    return tf.nn.conv2d(x, kernel, _UNIT_STRIDES, "SAME"), gradients


def _of_kernel(x: tf.Tensor, kernel: tf.Tensor, back: tf.Tensor) -> tf.Tensor:
    side, _, channels, _ = kernel.shape.as_list()
    if channels > _MOST_CHANNELS_FOR_KERNEL:
        return tf.nn.conv2d_backprop_filter(x, kernel.shape, back, _UNIT_STRIDES, "SAME")
    # Channels and batch swap roles, and the incoming gradient is the kernel.
    padded = tf.transpose(pad(x, side // 2), [3, 1, 2, 0])
    found = tf.nn.conv2d(padded, tf.transpose(back, [1, 2, 0, 3]), _UNIT_STRIDES, "VALID")
    return tf.transpose(found, [1, 2, 0, 3])
