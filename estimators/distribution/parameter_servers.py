"""Training with the weights on parameter servers, with synchronous or asynchronous workers."""

import collections
import dataclasses
import itertools
import zlib
from typing import Any, Callable, Iterator, List, Sequence

from naive_student.base.compat import tf
from naive_student.estimators.distribution import base

_FIRST_SERVER = "/job:ps/task:0"


@dataclasses.dataclass
class _SyncReplica(base.Replica):
    """Sends its gradients to the servers, and waits while the chief's graph applies their mean.

    SyncReplicasOptimizer covers one optimizer's step, and this covers every update. Each worker
    has a queue of its own, so no gradient is stale or dropped, and the sum has a fixed order.
    """

    _exchange_numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    @property
    def owns_variables(self) -> bool:
        return not self.index

    def _new_queues(self, shape: Sequence[int], dtype: tf.DType = tf.float32) -> List[tf.FIFOQueue]:
        """Returns a queue for each worker but the chief. All name them alike, in building order."""
        number = next(self._exchange_numbers)
        with tf.init_scope():
            return [
                tf.FIFOQueue(1, dtype, [shape], shared_name=f"exchange_{number}_{worker}")
                for worker in range(1, self.count)
            ]

    def mean(self, values: Sequence[tf.Tensor], owners: Sequence[tf.Variable]) -> List[tf.Tensor]:
        """Only the chief gets the means. The others get their own values, once those are sent."""
        indices_by_server = collections.defaultdict(list)
        for index, variable in enumerate(owners):
            indices_by_server[variable.device].append(index)
        means, enqueue_ops = list(values), []
        for server, indices in indices_by_server.items():
            server_values = [values[index] for index in indices]
            packed = self.pack(server_values)
            with tf.device(server):
                queues = self._new_queues(packed.shape)
                if self.index:
                    enqueue_ops.append(queues[self.index - 1].enqueue(packed))
                    continue
                total = tf.add_n([packed, *(queue.dequeue() for queue in queues)])
                for index, mean in zip(indices, base.unpack(total, server_values)):
                    means[index] = mean
        with tf.control_dependencies(enqueue_ops):
            return [tf.identity(value) for value in means] if enqueue_ops else means

    def total(self, value: tf.Tensor) -> tf.Tensor:
        with tf.device(_FIRST_SERVER), tf.control_dependencies([value]):
            to_chief, from_chief = (self._new_queues(value.shape, value.dtype) for _ in range(2))
            if self.index:
                with tf.control_dependencies([to_chief[self.index - 1].enqueue(value)]):
                    return from_chief[self.index - 1].dequeue()
            total = tf.add_n([value, *(queue.dequeue() for queue in to_chief)])
            with tf.control_dependencies([queue.enqueue(total) for queue in from_chief]):
                return tf.identity(total)

    def run_once(
        self, update: Callable[..., tf.Operation], *arguments: Sequence[Any]
    ) -> tf.Operation:
        """The chief updates, and then sends each other worker the token that it waits for."""
        with tf.device(_FIRST_SERVER):
            queues = self._new_queues([])
        if self.index:
            with tf.control_dependencies(tf.nest.flatten(arguments)):
                return queues[self.index - 1].dequeue().op
        with tf.control_dependencies([update(*arguments)]):
            return tf.group([queue.enqueue(0.0) for queue in queues])


class _ParameterServers(base.Distribution):
    """Spreads the variables over the servers, and computes on this worker."""

    def run_config(self, session_config: tf.ConfigProto, **options: Any) -> tf.estimator.RunConfig:
        device = f"/job:worker/task:{self.worker - 1}" if self.worker else "/job:chief/task:0"
        # Or else a session would wait for every other worker, and fail when one has left.
        session_config.device_filters.extend(["/job:ps", device])
        device_fn = tf.train.replica_device_setter(
            self.servers,
            worker_device=device,
            # By name, as the chief makes more variables than the others do.
            ps_strategy=lambda op: zlib.crc32(op.name.encode()) % self.servers,
        )
        return super().run_config(
            session_config, device_fn=device_fn, experimental_max_worker_delay_secs=0, **options
        )

    def saver(self) -> tf.train.Saver:
        # The Estimator's is sharded, so that the servers would write, each its own part.
        saver = tf.train.Saver(defer_build=True)
        tf.add_to_collection(tf.GraphKeys.SAVERS, saver)
        return saver


class Synchronous(_ParameterServers):
    """The workers share each batch, and wait for each other in every step."""

    def replica(self) -> base.Replica:
        return _SyncReplica(self.worker, self.workers, self.batch_size)


class Asynchronous(_ParameterServers):
    """Each worker takes whole batches, and applies its own gradients as they come."""

    IS_ASYNCHRONOUS = True

    def batch_slices(self) -> Sequence[slice]:
        return [slice(None)]
