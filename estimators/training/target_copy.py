"""Keeps a second set of weights: an exponential moving average, or a copy made every N steps.

Evaluation and the export use this "target copy" in place of the trained weights. A method may run
it too, as the mean teacher or as a target network.
"""

import contextlib
from typing import Callable, Optional, Sequence

from naive_student.base.compat import tf
from naive_student.estimators.distribution import base
from naive_student.estimators.networks import layers

SUFFIX = "/average"  # Follows a variable's name in the name of its copy.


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
        """Returns a variable scope in which the network is built on the copy's weights."""
        return layers.custom_getter_scope(lambda getter, name, **_: self._copies[name])

    def follow(self, step: tf.Tensor, after: Sequence[tf.Operation]) -> tf.Operation:
        """Builds the op that updates the copy at the end of a training step.

        Args:
          step: int64 scalar: the global step when this step began.
          after: The ops that change the weights, and so must run first.
        """
        with tf.control_dependencies(after):
            if self._decay is None:
                return tf.cond(tf.equal((step + 1) % self._every, 0), lambda: self.start, tf.no_op)
            steps_done = tf.cast(step, tf.float32)
            # A short memory at first, or a short round's average would stay near its first weights.
            rate = 1 - tf.minimum(self._decay, (1 + steps_done) / (10 + steps_done))

            def update_average(copy: tf.Variable, source: tf.Variable) -> tf.Operation:
                gap = copy.read_value() - source.read_value()
                return copy.assign_sub(rate * gap, read_value=False)

            return self._update(update_average)

    @property
    def start(self) -> tf.Operation:
        """Builds an op that sets the copy to the weights. Run one after any warm start."""
        return self._update(lambda copy, source: copy.assign(source.read_value(), read_value=False))

    def _update(self, update: Callable[[tf.Variable, tf.Variable], tf.Operation]) -> tf.Operation:
        replica, pairs = base.current_replica(), zip(self._copies.values(), self._sources)
        return tf.group([replica.update_variable(copy, update, source) for copy, source in pairs])
