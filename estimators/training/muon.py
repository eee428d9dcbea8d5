"""The Muon optimizer (Jordan et al. 2024), which steps along a kernel's orthogonalised momentum.

A gradient is dominated by a few directions. With all of its singular values brought near 1, the
weak directions are learned as fast as the strong ones.
"""

import math
from typing import Sequence

from naive_student.base.compat import tf

_SLOT = "momentum"
# Each Newton-Schulz iteration maps a singular value s to s * (a + b * s**2 + c * s**4).
_A, _B, _C = 3.4445, -4.775, 2.0315
_ITERATIONS = 5
# The root mean square of a step at a rate of 1. It is about Adam's, so that one rate suits both.
_STEP_SIZE = 0.2


class MuonOptimizer(tf.train.Optimizer):
    """Trains kernels, with Nesterov momentum. The last axis of each holds its outputs."""

    def __init__(self, learning_rate: tf.Tensor, momentum: float) -> None:
        super().__init__(use_locking=False, name="Muon")
        self._learning_rate, self._momentum = learning_rate, momentum

    def _create_slots(self, kernels: Sequence[tf.Variable]) -> None:
        for kernel in kernels:
            self._zeros_slot(kernel, _SLOT, self.get_name())

    def _resource_apply_dense(self, gradient: tf.Tensor, kernel: tf.Variable) -> tf.Operation:
        slot = self.get_slot(kernel, _SLOT)
        momentum = self._momentum * slot.read_value() + gradient
        matrix = tf.reshape(gradient + self._momentum * momentum, [-1, int(kernel.shape[-1])])
        size = self._learning_rate * (_STEP_SIZE * math.sqrt(max(matrix.shape.as_list())))
        step = tf.reshape(size * orthogonalize(matrix), kernel.shape)
        return tf.group(
            slot.assign(momentum, read_value=False), kernel.assign_sub(step, read_value=False)
        )


def orthogonalize(matrix: tf.Tensor) -> tf.Tensor:
    """Moves a matrix's singular values to between 0.6 and 1.3, but for those that are nearly 0.

    The iterations run on the small Gram matrix, so that the matrix itself is in only two products.
    """
    rows, columns = matrix.shape.as_list()
    is_tall = rows > columns
    gram = tf.matmul(matrix, matrix, transpose_a=is_tall, transpose_b=not is_tall)
    squared_norm = tf.linalg.trace(gram) + 1e-30
    gram /= squared_norm
    identity = tf.eye(min(rows, columns))
    product = tf.rsqrt(squared_norm) * identity
    for _ in range(_ITERATIONS):
        factor = _A * identity + _B * gram + _C * (gram @ gram)
        gram = factor @ gram @ factor
        product @= factor
    return matrix @ product if is_tall else product @ matrix
