"""Deciding from small logits gives the labels of the enlarged ones."""

import numpy as np
import pytest
from scipy import ndimage

from naive_student.base.compat import tf
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks import borders


@pytest.mark.parametrize(
    "small, size", [((9, 12), (36, 47)), ((9, 12), (9, 12)), ((1, 1), (3, 2)), ((9, 12), (5, 7))]
)
def test_the_labels_are_the_same_and_the_confidence_is_close(session, small, size):
    noise = np.random.RandomState(0).randn(2, *small, 5)
    logits = tf.constant(3 * ndimage.gaussian_filter(noise, (0, 2, 2, 0)), tf.float32)
    decided, full = session.run(
        [borders.decide(logits, tf.constant(size)), tf.nn.softmax(layers.resize(logits, size))]
    )
    np.testing.assert_array_equal(decided["labels"], full.argmax(3))
    np.testing.assert_allclose(decided["confidence"], full.max(3), atol=0.02)
