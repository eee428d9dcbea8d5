"""A second set of weights that follows the trained ones. Its ops are built once."""

import contextlib
from typing import Any, Callable, Optional, Sequence

from naive_student.compat import tf
from naive_student.estimators.networks import layers

SUFFIX = "/average"


class TargetCopy:
    """Copies the float variables that the graph has so far, batch norm's statistics included.

    Attributes:
      start: Sets the copy to the weights. Run it once, after any warm start.
    """

    def __init__(self, decay: Optional[float], every: Optional[int]) -> None:
        """Takes the decay of a moving average, or else the period of a hard copy in steps."""
        self._decay, self._every = decay, every
        self._sources = [source for source in tf.global_variables() if source.dtype.is_floating]
        self._copies = {
            source.op.name: tf.get_variable(
                source.op.name + SUFFIX,
                source.shape,
                initializer=tf.zeros_initializer(),
                trainable=False,
            )
            for source in self._sources
        }
        self.start = self._copy()

    def scope(self) -> contextlib.AbstractContextManager:
        """Returns a scope in which the network runs on the copy."""

        def copy(getter: Callable, name: str, **_: Any) -> tf.Variable:
            return self._copies[name]

        return layers.made_by(copy)

    def follow(self, step: tf.Tensor, after: Sequence[tf.Operation]) -> tf.Operation:
        """Returns the op that ends the step which began at the count `step`."""
        with tf.control_dependencies(after):
            if self._decay is None:
                return tf.cond(tf.equal((step + 1) % self._every, 0), self._copy, tf.no_op)
            count = tf.cast(step, tf.float32)
            # A short memory at first, or a short round's average would stay near its first weights.
            rate = 1 - tf.minimum(self._decay, (1 + count) / (10 + count))
            return tf.group(
                [
                    copy.assign_sub(
                        rate * (copy.read_value() - source.read_value()), read_value=False
                    )
                    for source, copy in zip(self._sources, self._copies.values())
                ]
            )

    def _copy(self) -> tf.Operation:
        return tf.group(
            [
                copy.assign(source.read_value(), read_value=False)
                for source, copy in zip(self._sources, self._copies.values())
            ]
        )
