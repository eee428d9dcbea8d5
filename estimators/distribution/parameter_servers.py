"""The weights lie on parameter servers."""

import collections
import dataclasses
import itertools
import zlib
from typing import Any, Callable, Dict, Iterator, List, Sequence

from naive_student.compat import tf
from naive_student.estimators.distribution import replicas
from naive_student.estimators.distribution.base import Distribution

FIRST_SERVER = "/job:ps/task:0"


@dataclasses.dataclass
class _Contributor(replicas.Replica):
    """Hands its gradients in, and waits while the chief's graph applies their mean.

    SyncReplicasOptimizer covers one optimizer's step, and this covers every change. Each worker
    has a queue of its own, so no gradient is stale or dropped, and the sum has a fixed order.
    """

    _numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def _queues(self, shape: Sequence[int]) -> List[tf.FIFOQueue]:
        """Returns one for each worker but the chief. All number them alike, in building order."""
        number = next(self._numbers)
        with tf.init_scope():
            return [
                tf.FIFOQueue(1, tf.float32, [shape], shared_name=f"exchange_{number}_{worker}")
                for worker in range(1, self.count)
            ]

    def mean(self, values: Sequence[tf.Tensor], homes: Sequence[tf.Variable]) -> List[tf.Tensor]:
        by_server = collections.defaultdict(list)
        for place, home in enumerate(homes):
            by_server[home.device].append(place)
        found, sent = list(values), []
        for server, places in by_server.items():
            part = [values[place] for place in places]
            message = self.pack(part)
            with tf.device(server):
                queues = self._queues(message.shape)
                if self.index:
                    sent.append(queues[self.index - 1].enqueue(message))
                    continue
                total = tf.add_n([message, *(queue.dequeue() for queue in queues)])
                for place, value in zip(places, replicas.unpack(total, part)):
                    found[place] = value
        with tf.control_dependencies(sent):
            return [tf.identity(value) for value in found] if sent else found

    def once(self, change: Callable[..., tf.Operation], *values: Sequence[Any]) -> tf.Operation:
        with tf.device(FIRST_SERVER):
            queues = self._queues([])
        with tf.control_dependencies(tf.nest.flatten(values) if self.index else [change(*values)]):
            if self.index:
                return queues[self.index - 1].dequeue().op
            return tf.group([queue.enqueue(0.0) for queue in queues])


@dataclasses.dataclass
class _OnServers(Distribution):
    def run_options(self, session_config: tf.ConfigProto) -> Dict[str, Any]:
        own = f"/job:worker/task:{self.worker - 1}" if self.worker else "/job:chief/task:0"
        # Or else a session would wait for every other worker, and fail when one has left.
        session_config.device_filters.extend(["/job:ps", own])
        placement = tf.train.replica_device_setter(
            self.servers,
            worker_device=own,
            # By name, as the chief makes more variables than the others do.
            ps_strategy=lambda op: zlib.crc32(op.name.encode()) % self.servers,
        )
        return {
            "session_config": session_config,
            "device_fn": placement,
            "experimental_max_worker_delay_secs": 0,
        }

    def saver(self) -> tf.train.Saver:
        # The Estimator's is sharded, so that the servers would write, each its own part.
        saver = tf.train.Saver(defer_build=True)
        tf.add_to_collection(tf.GraphKeys.SAVERS, saver)
        return saver


@dataclasses.dataclass
class Synchronous(_OnServers):
    """The workers share each batch."""

    def replica(self) -> replicas.Replica:
        return _Contributor(self.worker, self.workers, self.batch_size)


@dataclasses.dataclass
class Asynchronous(_OnServers):
    """Each worker takes whole batches, and applies its own gradients as they come."""

    def batch_slices(self) -> Sequence[slice]:
        return [slice(None)]
