"""Every device keeps all the weights, and they average their gradients in each step."""

import dataclasses
from typing import Any, Callable, Dict, List, Sequence

from naive_student import private_apis
from naive_student.compat import tf
from naive_student.estimators.distribution import replicas
from naive_student.estimators.distribution.base import INTER_OP_THREADS, Distribution


class _Mirror(replicas.Replica):
    def mean(self, values: Sequence[tf.Tensor], homes: Sequence[tf.Variable]) -> List[tf.Tensor]:
        def add(strategy: tf.distribute.Strategy, message: Any) -> Any:
            return strategy.extended.reduce_to(tf.distribute.ReduceOp.SUM, message, message)

        # TensorFlow fuses the collectives of one name scope, even those that wait for each other.
        with tf.name_scope("mean"):
            total = tf.distribute.get_replica_context().merge_call(add, (self.pack(values),))
            return replicas.unpack(total, values)

    def once(self, change: Callable[..., tf.Operation], *values: Sequence[Any]) -> tf.Operation:
        def for_all(_: tf.distribute.Strategy, *merged: Sequence[Any]) -> tf.Operation:
            with replicas.building(self):  # This runs on another thread.
                return change(*merged)

        # A mean that only the chief's hooks read would be pruned elsewhere, and never end.
        with tf.control_dependencies(tf.nest.flatten(values)):
            return tf.distribute.get_replica_context().merge_call(for_all, values)

    def alter(self, variable: tf.Variable, change: Callable, *values: Any) -> tf.Operation:
        strategy = tf.distribute.get_strategy()
        copies = strategy.experimental_local_results

        def on_copy(copy: tf.Variable) -> tf.Operation:
            place = [id(other) for other in copies(variable)].index(id(copy))
            return tf.group(change(copy, *(copies(value)[place] for value in values)))

        return tf.group(strategy.extended.update(variable, on_copy, group=False))

    def apply(self, optimizer: tf.train.Optimizer, pairs: replicas.Pairs) -> tf.Operation:
        # These are the steps of `apply_gradients`, which would send the gradients round again.
        extended, variables = tf.distribute.get_strategy().extended, [pair[1] for pair in pairs]
        create_slots, prepare, apply_dense, finish = private_apis.optimizer_steps(optimizer)
        with tf.init_scope():
            create_slots(variables)
        prepare()
        changes = [
            self.alter(variable, lambda v, g: apply_dense(g, v), gradient)
            for gradient, variable in pairs
        ]
        return tf.group(
            extended.update_non_slot(
                extended.non_slot_devices(variables),
                lambda: finish(changes, "update"),
                group=False,
            )
        )


def _with_whole_batches(strategy: tf.distribute.Strategy) -> tf.distribute.Strategy:
    # No batch is short, so the replicas need not ask each other in every step whether one is.
    strategy.extended.experimental_enable_get_next_as_optional = False
    return strategy


@dataclasses.dataclass
class AllReduce(Distribution):
    """Workers with one device each, on MultiWorkerMirroredStrategy."""

    def replica(self) -> replicas.Replica:
        return _Mirror(self.worker, self.workers, self.batch_size)

    def run_options(self, session_config: tf.ConfigProto) -> Dict[str, Any]:
        session_config.inter_op_parallelism_threads = INTER_OP_THREADS
        strategy = tf.distribute.experimental.MultiWorkerMirroredStrategy()
        return {"session_config": session_config, "train_distribute": _with_whole_batches(strategy)}


@dataclasses.dataclass
class Devices(Distribution):
    """Several devices of one process, on MirroredStrategy.

    Attributes:
      names: Such as '/gpu:0'.
    """

    names: Sequence[str] = ()

    def batch_slices(self) -> Sequence[slice]:
        return [slice(place, None, len(self.names)) for place in range(len(self.names))]

    def replica(self) -> replicas.Replica:
        place = tf.distribute.get_replica_context().replica_id_in_sync_group
        return _Mirror(int(tf.get_static_value(place)), len(self.names), self.batch_size)

    def run_options(self, session_config: tf.ConfigProto) -> Dict[str, Any]:
        specs = [tf.DeviceSpec.from_string(name) for name in self.names]
        cpus = [spec.device_index for spec in specs if spec.device_type == "CPU"]
        session_config.device_count["CPU"] = 1 + max(cpus, default=0)
        session_config.session_inter_op_thread_pool.add(
            num_threads=INTER_OP_THREADS * len(self.names)
        )
        strategy = tf.distribute.MirroredStrategy(
            self.names, tf.distribute.ReductionToOneDevice() if cpus else None
        )
        return {"session_config": session_config, "train_distribute": _with_whole_batches(strategy)}
