"""The faster padding and gradients equal TensorFlow's own."""

import numpy as np
import pytest

from naive_student.base.compat import tf
from naive_student.estimators.networks import layers


@pytest.mark.parametrize(("side", "channels"), [(3, 5), (5, 2), (3, 130)])
def test_the_faster_gradients_equal_the_stock_ones(side, channels, session):
    random = np.random.RandomState(0)
    shapes = (2, 6, 7, channels), (side, side, channels, 4), (2, 6, 7, 4)
    x, kernel, upstream = (tf.constant(random.normal(size=shape), tf.float32) for shape in shapes)
    both = layers.with_forward_gradients(x, kernel), tf.nn.conv2d(x, kernel, [1] * 4, "SAME")
    for faster, stock in zip(*session.run([tf.gradients(y, [x, kernel], upstream) for y in both])):
        np.testing.assert_allclose(faster, stock, atol=1e-4)


@pytest.mark.parametrize("width", [0, 1, 3])
def test_padding_by_rows_matches_the_stock_op(session, width):
    x = tf.constant(np.random.RandomState(0).normal(size=(2, 1, 2, 3)), tf.float32)
    both = layers.zero_pad(x, width), tf.pad(x, [[0, 0], [width] * 2, [width] * 2, [0, 0]])
    assert both[0].shape == both[1].shape
    for faster, stock in zip(*session.run([[y, *tf.gradients(y * y, x)] for y in both])):
        np.testing.assert_array_equal(faster, stock)
