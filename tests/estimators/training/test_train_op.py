"""`build_train_op` and `TargetNetwork` in a graph of one's own."""

import numpy as np
import pytest

import naive_student as ns
from naive_student import tf

SGD = dict(kind="momentum", momentum=0.0, warmup=0.0, decay_power=0.0, weight_decay=0.0)  # noqa: C408


def trajectory(train, watched, steps):
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        rows = [session.run(watched)]
        for _ in range(steps):
            session.run(train.op)
            rows.append(session.run(watched))
    return np.array(rows).T.tolist()


@pytest.mark.parametrize("built", ["inside", "outside", "partly outside", "as a tensor"])
def test_periods_clipping_and_a_target_copy_wherever_the_loss_is_built(built):
    with tf.Graph().as_default():
        fast, slow = (tf.get_variable(name, initializer=10.0) for name in ("fast", "slow"))
        target = ns.TargetNetwork("fast", every=3)
        doubled = 2 * slow
        loss = {
            "inside": lambda: {"loss": 2 * slow},
            "outside": lambda: {"loss": doubled},
            "partly outside": lambda: 0.5 * doubled + slow,
            "as a tensor": doubled,
        }[built]
        clipped = ns.Optimizer.plain(learning_rate=1.0, clip_norm=1.0, **SGD)
        updates = [ns.Update(100 * fast, [fast], clipped), ns.Update(loss, "slow", period=2)]
        train = ns.build_train_op(updates, 4, ns.Optimizer.plain(learning_rate=1.0, **SGD), target)
        with target.scope():
            copy = tf.get_variable("fast")
        rows = trajectory(train, [tf.train.get_global_step(), fast, slow, copy], 4)
    expected = [[0, 1, 2, 3, 4], [10, 9, 8, 7, 6], [10, 10, 8, 8, 6], [10, 10, 10, 7, 7]]
    np.testing.assert_allclose(rows, expected, atol=1e-5)


def test_keras_layers_take_the_target_and_move_their_statistics_when_due():
    with tf.Graph().as_default():
        x = tf.constant([[1.0], [3.0]])
        dense, norm = tf.keras.layers.Dense(1), tf.keras.layers.BatchNormalization(momentum=0.5)
        online = dense(x)
        target = ns.TargetNetwork(every=4)
        with target.scope():
            delayed = tf.keras.layers.Dense(1)(x)
        with pytest.raises(ns.InputError, match="make new layers"), target.scope():
            dense(x)
        update = ns.Update(lambda: online + norm(x, training=True), period=2)
        train = ns.build_train_op([update], 10, target=target)
        means, ours, theirs = trajectory(
            train, [norm.moving_mean[0], online[0, 0], delayed[0, 0]], 4
        )
    assert means == [0, 0, 1, 1, 1.5]
    assert ours[2] != ours[0] and theirs == [ours[0]] * 4 + [ours[4]]


@pytest.mark.parametrize(
    "options", [{}, {"every": 0}, {"decay": 0.0}, {"decay": 1.0}, {"every": 2, "decay": 0.9}]
)
def test_a_target_network_needs_a_period_or_a_decay_in_range(options):
    with tf.Graph().as_default():
        tf.get_variable("weight", initializer=1.0)
        with pytest.raises(ns.InputError, match="either `every`, of 1 or more"):
            ns.TargetNetwork(**options)
