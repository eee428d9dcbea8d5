"""The train_op: optimizers, schedules and alternating updates, against values by hand."""

import numpy as np
import pytest

from naive_student.base.compat import tf
from naive_student.estimators.training import updates
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.estimators.training.target_copy import TargetCopy


def run_updates(session, count, **options):
    """Minimises 3a + 4b from 1, 1 with plain gradient descent, and returns all variables."""
    tf.train.create_global_step()
    a, b = (tf.get_variable(name, initializer=[[1.0]]) for name in ("backbone/a", "b"))
    plain = {
        "kind": "momentum",
        "momentum": 0,
        "learning_rate": 0.1,
        "warmup": 0,
        "decay_power": 0,
        "weight_decay": 0,
    }
    optimizer = Optimizer(**{**plain, **options})
    target = TargetCopy(optimizer.average_decay, None) if optimizer.has_target else None
    update = updates.build(
        [updates.Update(lambda: {"sum": 3 * a + 4 * b})], optimizer, 4, (), target
    )
    session.run(tf.global_variables_initializer())
    session.run(target.start if target else [])
    for _ in range(count):
        session.run(update.op)
    return {variable.op.name: session.run(variable).item() for variable in tf.global_variables()}


@pytest.mark.parametrize(
    ("count", "options", "expected"),
    [
        (2, {}, {"backbone/a": 0.4, "b": 0.2, "global_step": 2}),
        (1, {"clip_norm": 1}, {"backbone/a": 0.94, "b": 0.92}),
        (1, {"backbone_rate": 0.1}, {"backbone/a": 0.97, "b": 0.6}),
        (1, {"weight_decay": 1}, {"b": 0.54}),
        (2, {"warmup": 0.5, "decay_power": 1}, {"b": 1 - 0.4 * (0.5 + 0.75)}),
        (1, {"average_decay": 0.999}, {"b": 0.6, "b/average": 0.64}),
    ],
)
def test_updates_by_hand(count, options, expected, session):
    values = run_updates(session, count, **options)
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_only_the_due_update_computes_and_it_sees_the_one_before(session):
    tf.train.create_global_step()
    a, b = (tf.get_variable(name, initializer=1.0) for name in ("a", "slow/b"))
    values_of_a = []

    def slow_loss():
        with tf.control_dependencies([tf.py_func(values_of_a.append, [a.read_value()], [])]):
            return {"slow": tf.identity(a * b)}

    plain = Optimizer("momentum", 0.1, warmup=0, decay_power=0, momentum=0, weight_decay=0)
    alternating = [
        updates.Update(lambda: {"fast": a * b}),
        updates.Update(slow_loss, ["slow"], period=5),
    ]
    train = updates.build(alternating, plain, 100)
    session.run(tf.global_variables_initializer())
    fetches = [train.op, train.scalars, train.must_be_finite]
    curve = [session.run(fetches)[1]["loss/slow"] for _ in range(10)]
    assert values_of_a == pytest.approx([0.5, 0.5 - 5 * 0.095], abs=1e-6)
    assert np.flatnonzero(np.isfinite(curve)).tolist() == [4, 9]
