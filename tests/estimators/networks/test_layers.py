"""Resizing and batch norm."""

import numpy as np

from naive_student.base.compat import tf
from naive_student.estimators.networks import layers


def test_the_graphs_resize_is_centred_and_commutes_with_a_flip(session):
    ramp = np.arange(8, dtype=np.float32).reshape(1, 1, 8, 1)
    assert session.run(layers.resize(ramp, (1, 2))).ravel().tolist() == [1.5, 5.5]
    straight, mirrored = session.run([layers.resize(x, (1, 19)) for x in (ramp, ramp[:, :, ::-1])])
    np.testing.assert_allclose(straight, mirrored[:, :, ::-1], atol=1e-5)


def test_batch_norm_learns_its_statistics_and_folds_to_the_same_function(session):
    x = tf.constant(np.random.RandomState(0).normal(3, 2, (16, 32, 32, 2)), tf.float32)
    with tf.variable_scope("", reuse=tf.AUTO_REUSE):
        trained, folded = (layers.conv_norm(x, "layer", 4, training) for training in (True, False))
    session.run(tf.global_variables_initializer())
    assert np.abs(session.run(trained - folded)).max() > 1
    for _ in range(120):
        session.run(tf.get_collection(tf.GraphKeys.UPDATE_OPS))
    np.testing.assert_allclose(*session.run([trained, folded]), atol=2e-3)
