"""The base of the ways to distribute training, which itself trains on one device.

A replica is one copy of the network in a training step. Replica `i` of `n` takes every n-th crop of
the batch, from the i-th on. The `train_op` is built through a Replica's methods, which `mirrored`
and `parameter_servers` override to communicate.
"""

import contextlib
import dataclasses
import threading
from typing import Any, Callable, ClassVar, Iterator, List, Optional, Sequence, Set, Tuple

import numpy as np

from naive_student.base.compat import tf

# Gradients with their variables, or batch norm's statistics with their moving averages.
ValuesAndVariables = Sequence[Tuple[Any, tf.Variable]]

_thread_state = threading.local()

# So that messages to and from peers need not queue behind the arithmetic.
INTER_OP_THREADS = 4


@dataclasses.dataclass
class Replica:
    """Averages values and updates variables. This base is the only replica, and sends nothing.

    Attributes:
      index: Its number, from 0.
      count: How many replicas share each batch.
      batch_size: The crops of all of them together.
      batch_statistics: Batch norm's means and variances, each with its moving average. Replicas
        that share a batch collect these, so that the moving averages follow their mean.
      gradients: Takes `ys`, `xs` and `grad_ys`, and gives this replica's part for `mean`.
      exchanges: The ops at which values pass between the replicas.
    """

    index: int = 0
    count: int = 1
    batch_size: int = 1
    batch_statistics: List[Tuple[tf.Tensor, tf.Variable]] = dataclasses.field(default_factory=list)
    gradients: Any = tf.gradients
    exchanges: Set[tf.Operation] = dataclasses.field(default_factory=set)

    @property
    def owns_variables(self) -> bool:
        """Whether it may change variables outside `run_once`, as no other replica will."""
        return True

    def share(self, crops: int) -> int:
        """Returns how many of the batch's first `crops` are this replica's."""
        return len(range(self.index, crops, self.count))

    def pop_batch_statistics(self) -> ValuesAndVariables:
        """Returns the statistics that have been collected since the last call."""
        statistics, self.batch_statistics = self.batch_statistics, []
        return statistics

    def mean(self, values: Sequence[tf.Tensor], owners: Sequence[tf.Variable]) -> List[tf.Tensor]:
        """Averages values over the replicas, each of which weighs as much as it has crops.

        Args:
          values: float32 tensors with static shapes.
          owners: For each value, the variable on whose device its mean is needed.

        Returns:
          The means, in the same order and shapes.
        """
        return list(values)

    def total(self, value: tf.Tensor) -> tf.Tensor:
        """Gives every replica the sum of their float vectors, whose size is static.

        Only the replicas of `Distribution.plain_replica` need this. It works within a `tf.cond`.
        """
        return value

    def run_once(
        self, update: Callable[..., tf.Operation], *arguments: Sequence[Any]
    ) -> tf.Operation:
        """Returns an op that ends when `update(*arguments)` has run, once for all replicas.

        Some result of each call to `mean` must be among the `arguments` of a call to this.
        """
        return update(*arguments)

    def update_variable(self, variable: tf.Variable, update: Callable, *args: Any) -> tf.Operation:
        """Within `run_once`, calls `update(variable, *args)` for each copy of the variable."""
        with tf.colocate_with(variable):
            return update(variable, *args)

    def apply_gradients(
        self, optimizer: tf.train.Optimizer, grads_and_vars: ValuesAndVariables
    ) -> tf.Operation:
        """Within `run_once`, takes the optimizer's step on gradients that are averaged already."""
        return optimizer.apply_gradients(grads_and_vars)

    def pack(self, values: Sequence[tf.Tensor]) -> tf.Tensor:
        """Joins values into one vector, weighted so that the replicas' sum is their mean."""
        weight = self.share(self.batch_size) / self.batch_size
        packed = weight * tf.concat([tf.reshape(value, [-1]) for value in values], 0)
        self.exchanges.add(packed.op)
        return packed


def unpack(packed: tf.Tensor, like: Sequence[tf.Tensor]) -> List[tf.Tensor]:
    """Splits a vector from `Replica.pack` into tensors with the shapes of `like`."""
    shapes = [value.shape.as_list() for value in like]
    parts = tf.split(packed, [int(np.prod(shape)) for shape in shapes])
    return [tf.reshape(part, shape) for part, shape in zip(parts, shapes)]


def current_replica() -> Replica:
    """Returns the replica whose graph this thread is building."""
    return getattr(_thread_state, "replica", None) or Replica()


@contextlib.contextmanager
def as_current_replica(replica: Replica) -> Iterator[None]:
    """Makes `current_replica` return this replica on this thread, within the block."""
    _thread_state.replica = replica
    try:
        yield
    finally:
        _thread_state.replica = None


@dataclasses.dataclass
class Distribution:
    """One process's part in a distributed training. This base has one device and no peers.

    Attributes:
      batch_size: The number of crops that make one update.
      worker: This process's index among the workers. The chief's is 0.
      workers: How many processes compute.
      servers: How many parameter servers there are.
    """

    # Whether each worker takes whole steps of its own.
    IS_ASYNCHRONOUS: ClassVar[bool] = False

    batch_size: int = 1
    worker: int = 0
    workers: int = 1
    servers: int = 0

    def batch_slices(self) -> Sequence[slice]:
        """Returns the crops of a batch that each of this process's devices takes."""
        return [slice(self.worker, None, self.workers)]

    def replica(self) -> Replica:
        """Returns a new Replica, for the graph that the calling thread is about to build."""
        return Replica(batch_size=self.batch_size)

    @contextlib.contextmanager
    def plain_replica(self) -> Iterator[Replica]:
        """Yields a Replica for code that is written for one process. All weigh the same in it."""
        replica = self.replica()
        yield dataclasses.replace(replica, batch_size=replica.count)

    def run_config(self, session_config: tf.ConfigProto, **options: Any) -> tf.estimator.RunConfig:
        """Returns the Estimator's RunConfig, with this distribution's strategy or placement.

        Args:
          session_config: For all sessions. It may be changed in place.
          **options: Further arguments of RunConfig.
        """
        return tf.estimator.RunConfig(session_config=session_config, **options)

    def saver(self) -> Optional[tf.train.Saver]:
        """Returns a Saver to use in place of the Estimator's, or None to keep that."""
        return None
