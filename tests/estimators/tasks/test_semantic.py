"""The semantic task's losses, against values worked out by hand."""

import numpy as np
import pytest

from naive_student.base.compat import tf
from naive_student.estimators.tasks.base import Domain
from naive_student.estimators.tasks.semantic import Semantic


def test_void_pixels_add_nothing_to_the_loss(session):
    logits = tf.zeros([2, 2, 2, 3])
    labels = tf.constant([[[0, 1], [255, 255]], [[255, 255], [255, 255]]])
    loss = Semantic(class_weights=False).losses(
        {"classes": logits}, labels, Domain([], [5, 5, 0], None, 2)
    )["cross_entropy"]
    values, (gradient,) = session.run([loss, tf.gradients(loss, logits)])
    np.testing.assert_allclose(values, [np.log(3) / 2, 0], rtol=1e-6)
    assert gradient[0, 0].all()
    assert not gradient[0, 1].any()


@pytest.mark.parametrize(
    ("labels", "missed"),
    [
        # A third each, on 3 pixels: class 0 shares 2/3 of 10/3, and class 1 shares 1/3 of 8/3.
        ([[[0, 0]], [[1, 255]]], 1 - (1 / 5 + 1 / 8) / 2),
        ([[[255, 255]], [[255, 255]]], 0),
    ],
)
def test_the_overlap_term_pools_the_batch_and_skips_void_and_absent_classes(
    session, labels, missed
):
    logits, domain = tf.zeros([2, 1, 2, 3]), Domain([], [5, 5, 5], None, 2)
    terms = Semantic(overlap_weight=2.0).losses({"classes": logits}, tf.constant(labels), domain)
    values, (gradient,) = session.run([terms["overlap"], tf.gradients(terms["overlap"], logits)])
    np.testing.assert_allclose(values, [2 * missed] * 2, rtol=1e-6)
    np.testing.assert_array_equal(gradient.any(3), np.not_equal(labels, 255))


def test_the_pooled_loss_is_the_plain_one_on_logits_repeated_over_each_cell(session):
    random, domain = np.random.RandomState(0), Domain([], [9, 2, 1], None, 2)
    logits, labels = (
        np.float32(random.randn(2, 30, 40, 3)),
        random.choice([0, 1, 2, 255], (2, 60, 80)),
    )
    pooled, plain = (
        Semantic(overlap_weight=1.0, pool_labels=is_pooled).losses(
            {"classes": tf.constant(values)}, tf.constant(labels, tf.int32), domain
        )
        for is_pooled, values in ((True, logits), (False, logits.repeat(2, 1).repeat(2, 2)))
    )
    pooled, plain = session.run([pooled, plain])
    np.testing.assert_allclose(pooled["cross_entropy"], plain["cross_entropy"], rtol=1e-5)
    np.testing.assert_allclose(pooled["overlap"], plain["overlap"], rtol=1e-3)


def test_the_full_correction_turns_the_weighted_optimum_into_the_true_shares(session):
    shares, domain = np.float32([0.9, 0.1]), Domain([], [9, 1], None, 2)
    optimum = np.log(shares / np.log(1.1 + shares)).reshape(1, 1, 1, 2)
    outputs = Semantic(weight_correction=1.0).calibrated({"classes": tf.constant(optimum)}, domain)
    np.testing.assert_allclose(session.run(tf.nn.softmax(outputs["classes"])).ravel(), shares, 1e-5)
