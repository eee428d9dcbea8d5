"""A second set of weights that follows the trained ones."""

import contextlib
from typing import Any, Callable, Optional, Sequence

from naive_student.compat import tf
from naive_student.estimators.distribution import replicas
from naive_student.estimators.networks import layers

SUFFIX = "/average"


class TargetCopy:
    """Copies the float variables that the graph has so far, batch norm's statistics included."""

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

    def scope(self) -> contextlib.AbstractContextManager:
        """Returns a scope in which the network runs on the copy."""

        def copy(getter: Callable, name: str, **_: Any) -> tf.Variable:
            return self._copies[name]

        return layers.custom_getter_scope(copy)

    def follow(self, step: tf.Tensor, after: Sequence[tf.Operation]) -> tf.Operation:
        """Returns the op that ends the step which began at the count `step`."""
        with tf.control_dependencies(after):
            if self._decay is None:
                return tf.cond(tf.equal((step + 1) % self._every, 0), lambda: self.start, tf.no_op)
            count = tf.cast(step, tf.float32)
            # A short memory at first, or a short round's average would stay near its first weights.
            rate = 1 - tf.minimum(self._decay, (1 + count) / (10 + count))

            def approach(copy: tf.Variable, source: tf.Variable) -> tf.Operation:
                gap = copy.read_value() - source.read_value()
                return copy.assign_sub(rate * gap, read_value=False)

            return self._alter(approach)

    @property
    def start(self) -> tf.Operation:
        """Builds an op that sets the copy to the weights. Run one after any warm start."""
        return self._alter(lambda copy, source: copy.assign(source.read_value(), read_value=False))

    def _alter(self, change: Callable[[tf.Variable, tf.Variable], tf.Operation]) -> tf.Operation:
        pairs = zip(self._copies.values(), self._sources)
        return tf.group([replicas.current().alter(copy, change, source) for copy, source in pairs])
