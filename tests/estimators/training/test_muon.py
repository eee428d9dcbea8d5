"""The Muon optimizer, against singular value decompositions."""

import numpy as np
import pytest

from naive_student.base.compat import tf
from naive_student.estimators.training import optimizers, updates
from naive_student.estimators.training.optimizers import Optimizer


def matrix_with(singular_values, shape):
    """Returns a random matrix with these singular values, and its singular vectors."""
    left, _, right = np.linalg.svd(np.random.RandomState(0).randn(*shape), full_matrices=False)
    return ((left * singular_values) @ right).astype(np.float32), left, right


@pytest.mark.parametrize("shape", [(40, 8), (8, 40), (8, 8)])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_singular_values_come_near_one_and_the_vectors_stay(shape, scale, session):
    matrix, left, right = matrix_with(scale * np.geomspace(1, 0.01, 8), shape)
    inner = left.T @ session.run(optimizers.orthogonalize(tf.constant(matrix))) @ right.T
    assert np.all((np.diag(inner) > 0.6) & (np.diag(inner) < 1.3))
    np.testing.assert_allclose(inner, np.diag(np.diag(inner)), atol=0.01)


@pytest.mark.parametrize("rank", [0, 1, 3])
def test_rounding_does_not_grow_in_the_directions_that_a_matrix_lacks(rank, session):
    matrix, _, _ = matrix_with(np.arange(128) < rank, (3072, 128))
    values = np.linalg.svd(
        session.run(optimizers.orthogonalize(tf.constant(matrix))), compute_uv=False
    )
    assert np.all(values[:rank] > 0.6) and values.max() < 1.3 and values[rank] < 0.01


def test_the_decoders_kernels_follow_their_momentum_and_adam_trains_the_rest(session):
    tf.train.create_global_step()
    for_adam = {"decoder/bias": (8,), "heads/kernel": (4, 2), "backbone/kernel": (4, 2)}
    shapes = {"decoder/kernel": (1, 1, 4, 2), **for_adam}
    variables = {
        name: tf.get_variable(name, initializer=tf.zeros(shape)) for name, shape in shapes.items()
    }
    gradient = tf.placeholder(tf.float32, [4, 2])

    def loss():
        return {
            name: tf.reduce_sum(tf.reshape(variable, [4, 2]) * gradient)
            for name, variable in variables.items()
        }

    optimizer = Optimizer("muon", 0.1, warmup=0, decay_power=0, momentum=0.5, weight_decay=0)
    step = updates.build([updates.Update(loss)], optimizer, 4)
    session.run(tf.global_variables_initializer())
    first, second = np.random.RandomState(0).randn(2, 4, 2).astype(np.float32)
    session.run(step.op, {gradient: first})
    for name in for_adam:
        moved = session.run(variables[name]).reshape(4, 2)
        np.testing.assert_allclose(moved, -0.1 * np.sign(first), rtol=1e-4)
    session.run(step.op, {gradient: second})
    directions = [
        session.run(optimizers.orthogonalize(tf.constant(matrix)))
        for matrix in (first, 1.5 * second + 0.25 * first)
    ]
    moved = session.run(variables["decoder/kernel"])[0, 0]
    np.testing.assert_allclose(moved, -0.1 * 0.2 * np.sqrt(4) * sum(directions), atol=1e-5)
