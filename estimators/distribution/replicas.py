"""The part that one copy of the network has in a training step.

Replica `i` of `n` takes every n-th crop of the batch, from the i-th on. `distribution/` has the
kinds that work together.
"""

import contextlib
import dataclasses
import threading
from typing import Any, Callable, Iterator, List, Sequence, Tuple

import numpy as np

from naive_student.compat import tf

Pairs = Sequence[Tuple[Any, tf.Variable]]

_building = threading.local()


@dataclasses.dataclass
class Replica:
    """Works alone.

    Attributes:
      index: Its place, from 0.
      count: How many share each batch.
      batch_size: The crops of all of them together.
      statistics: What batch norm has measured, with the moving average that it belongs to. Those
        that share a batch gather these, so as to follow their mean.
    """

    index: int = 0
    count: int = 1
    batch_size: int = 1
    statistics: List[Tuple[tf.Tensor, tf.Variable]] = dataclasses.field(default_factory=list)

    def share(self, crops: int) -> int:
        """Returns how many of the batch's first `crops` are this replica's."""
        return len(range(self.index, crops, self.count))

    def take_statistics(self) -> Pairs:
        taken, self.statistics = self.statistics, []
        return taken

    def mean(self, values: Sequence[tf.Tensor], homes: Sequence[tf.Variable]) -> List[tf.Tensor]:
        """Averages over the replicas by their crops. Each value is needed where its home lies."""
        return list(values)

    def once(self, change: Callable[..., tf.Operation], *values: Sequence[Any]) -> tf.Operation:
        """Returns an op that ends when `change(*values)` has been made, once for all replicas.

        Some result of each call to `mean` must be among the `values` of a call to this.
        """
        return change(*values)

    def alter(self, variable: tf.Variable, change: Callable, *values: Any) -> tf.Operation:
        """Within `once`, calls `change(variable, *values)` for each copy of the variable."""
        with tf.colocate_with(variable):
            return change(variable, *values)

    def apply(self, optimizer: tf.train.Optimizer, pairs: Pairs) -> tf.Operation:
        """Within `once`, takes the optimizer's step on gradients that are averaged already."""
        return optimizer.apply_gradients(pairs)

    def pack(self, values: Sequence[tf.Tensor]) -> tf.Tensor:
        """Joins values into one message, weighted so that the replicas' sum is their mean."""
        weight = self.share(self.batch_size) / self.batch_size
        return weight * tf.concat([tf.reshape(value, [-1]) for value in values], 0)


def unpack(message: tf.Tensor, like: Sequence[tf.Tensor]) -> List[tf.Tensor]:
    shapes = [value.shape.as_list() for value in like]
    parts = tf.split(message, [int(np.prod(shape)) for shape in shapes])
    return [tf.reshape(part, shape) for part, shape in zip(parts, shapes)]


def current() -> Replica:
    """Returns the replica whose graph this thread is building."""
    return getattr(_building, "replica", None) or Replica()


@contextlib.contextmanager
def building(replica: Replica) -> Iterator[None]:
    _building.replica = replica
    try:
        yield
    finally:
        _building.replica = None
