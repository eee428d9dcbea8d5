"""The built-in decoders."""

import numpy as np
import pytest

from naive_student.base.compat import tf
from naive_student.estimators.networks import (
    decoders,
    network,
    tiny,
)


def test_deeplabs_pooled_branch_counts_in_a_batch_of_one(session):
    model = network.Network(tiny.Tiny(4, 2), decoders.DeepLabV3Plus(8, (2,)))
    logits = model(
        tf.random_uniform([1, 21, 30, 3], 0, 255, seed=0),
        {"classes": network.Head(3)},
        training=True,
    )["classes"]
    (kernel,) = tf.trainable_variables("decoder/pooled/kernel")
    session.run(tf.global_variables_initializer())
    assert session.run(logits).shape == (1, 11, 15, 3)
    assert session.run(tf.gradients(tf.square(logits), kernel))[0].any()


@pytest.mark.parametrize(("channels", "shape"), [(2, (21, 30)), (5, (11, 15))])
def test_the_fine_head_spans_an_image_of_any_size(session, channels, shape):
    decoder, image = decoders.Fine(8), tf.placeholder(tf.float32, [1, None, None, 3])
    decoded = decoder([image, tf.ones([1, 2, 3, 4])], training=False)
    logits = decoder.head(decoded, "classes", channels, 1.0, tf.shape(image)[1:3])
    session.run(tf.global_variables_initializer())
    assert session.run(logits, {image: np.ones((1, 21, 30, 3))}).shape == (1, *shape, channels)


@pytest.mark.parametrize(("dilations", "reach"), [((), 1), ((1, 2, 4), 8)])
def test_dilations_widen_what_a_pixel_sees(session, dilations, reach):
    tokens = tf.random_normal([1, 21, 21, 4], seed=0)
    decoded = decoders.Fine(16, dilations=dilations)([tf.ones([1, 84, 84, 3]), tokens], False)
    session.run(tf.global_variables_initializer())
    (gradient,) = session.run(tf.gradients(decoded[0, 10, 10], tokens))
    # The last convolution, on the joined paths, adds one.
    assert np.flatnonzero(gradient.any(axis=(0, 1, 3))).max() == 10 + reach + 1


def test_a_standardized_pool_is_blind_to_padding(session):
    tokens = tf.constant(np.random.default_rng(0).normal(size=(1, 3, 3, 8)), tf.float32)
    padded = tf.pad(tokens, [[0, 0], [0, 2], [0, 1], [0, 0]])
    pool = tf.make_template("pool", lambda x: decoders.Pool(standardize=True)([x], False))
    outputs = pool(tokens), pool(padded)
    session.run(tf.global_variables_initializer())
    np.testing.assert_allclose(*session.run(outputs), atol=1e-5)


def test_a_pools_second_mean_favours_the_middle(session):
    tokens = np.zeros((1, 9, 13, 2), np.float32)
    tokens[0, 4, 6, 0] = tokens[0, 0, 0, 1] = 9 * 13
    pooled = session.run(decoders.Pool(center=True)([tf.constant(tokens)], False)).ravel()
    assert pooled[:2] == pytest.approx([1, 1])
    assert pooled[2] > 4 and pooled[3] < 0.05
