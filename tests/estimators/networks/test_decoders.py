"""The built-in decoders."""

import numpy as np
import pytest

from naive_student.compat import tf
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
