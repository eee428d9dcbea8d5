"""All-reduce training: every device keeps all the weights, and each step averages the gradients."""

import contextlib
import dataclasses
import itertools
from typing import Any, Callable, Iterator, List, Sequence

from naive_student.base.compat import tf
from naive_student.estimators import tf_internals
from naive_student.estimators.distribution import base

_FIRST_KEY = 1 << 24  # For collectives, beyond those that a strategy gives out.


class _MirroredReplica(base.Replica):
    """Communicates through the current tf.distribute.Strategy."""

    def mean(self, values: Sequence[tf.Tensor], owners: Sequence[tf.Variable]) -> List[tf.Tensor]:
        def all_reduce(strategy: tf.distribute.Strategy, packed: Any) -> Any:
            return strategy.extended.reduce_to(tf.distribute.ReduceOp.SUM, packed, packed)

        # TensorFlow fuses the collectives of one name scope, even those that wait for each other.
        with tf.name_scope("mean"):
            total = tf.distribute.get_replica_context().merge_call(all_reduce, (self.pack(values),))
            return base.unpack(total, values)

    def run_once(
        self, update: Callable[..., tf.Operation], *arguments: Sequence[Any]
    ) -> tf.Operation:
        def merge_fn(_: tf.distribute.Strategy, *merged: Sequence[Any]) -> tf.Operation:
            with base.as_current_replica(self):  # This runs on another thread.
                return update(*merged)

        # A mean that only the chief's hooks read would be pruned elsewhere, and never end.
        with tf.control_dependencies(tf.nest.flatten(arguments)):
            return tf.distribute.get_replica_context().merge_call(merge_fn, arguments)

    def update_variable(self, variable: tf.Variable, update: Callable, *args: Any) -> tf.Operation:
        strategy = tf.distribute.get_strategy()
        copies_of = strategy.experimental_local_results

        def update_copy(copy: tf.Variable) -> tf.Operation:
            index = [id(candidate) for candidate in copies_of(variable)].index(id(copy))
            return tf.group(update(copy, *(copies_of(argument)[index] for argument in args)))

        return tf.group(strategy.extended.update(variable, update_copy, group=False))

    def apply_gradients(
        self, optimizer: tf.train.Optimizer, grads_and_vars: base.ValuesAndVariables
    ) -> tf.Operation:
        # The steps of the optimizer's own method, which would all-reduce the gradients again.
        create_slots, prepare, apply_dense, finish = tf_internals.optimizer_steps(optimizer)
        extended = tf.distribute.get_strategy().extended
        variables = [variable for _, variable in grads_and_vars]
        with tf.init_scope():
            create_slots(variables)
        prepare()
        update_ops = [
            self.update_variable(variable, lambda copy, grad: apply_dense(grad, copy), gradient)
            for gradient, variable in grads_and_vars
        ]
        devices = extended.non_slot_devices(variables)
        return tf.group(
            extended.update_non_slot(devices, lambda: finish(update_ops, "update"), group=False)
        )


@dataclasses.dataclass
class _CollectiveReplica(base.Replica):
    """Has plain variables of its own, which stay like the others' as all apply the same updates."""

    _keys: Iterator[int] = dataclasses.field(default_factory=lambda: itertools.count(_FIRST_KEY))

    def total(self, value: tf.Tensor) -> tf.Tensor:
        with tf.name_scope("total"):  # Its own, or TensorFlow would fuse it with others.
            return tf.raw_ops.CollectiveReduce(
                input=value,
                group_size=self.count,
                group_key=_FIRST_KEY,
                instance_key=next(self._keys),
                merge_op="Add",
                final_op="Id",
                subdiv_offsets=[0],
            )

    def mean(self, values: Sequence[tf.Tensor], owners: Sequence[tf.Variable]) -> List[tf.Tensor]:
        return base.unpack(self.total(self.pack(values)), values)

    def run_once(
        self, update: Callable[..., tf.Operation], *arguments: Sequence[Any]
    ) -> tf.Operation:
        with tf.control_dependencies(tf.nest.flatten(arguments)):
            return update(*arguments)


def _with_whole_batches(strategy: tf.distribute.Strategy) -> tf.distribute.Strategy:
    # No batch is short, so the replicas need not ask each other in every step whether one is.
    strategy.extended.experimental_enable_get_next_as_optional = False
    return strategy


class AllReduce(base.Distribution):
    """Workers with one device each, on MultiWorkerMirroredStrategy."""

    def replica(self) -> base.Replica:
        return _MirroredReplica(self.worker, self.workers, self.batch_size)

    @contextlib.contextmanager
    def plain_replica(self) -> Iterator[base.Replica]:
        # Under a strategy, some optimizers and losses divide by the workers, and others do not.
        with tf_internals.outside_strategy():
            yield _CollectiveReplica(self.worker, self.workers, self.workers)

    def run_config(self, session_config: tf.ConfigProto, **options: Any) -> tf.estimator.RunConfig:
        session_config.inter_op_parallelism_threads = base.INTER_OP_THREADS
        strategy = _with_whole_batches(tf.distribute.experimental.MultiWorkerMirroredStrategy())
        return super().run_config(session_config, train_distribute=strategy, **options)


@dataclasses.dataclass
class Devices(base.Distribution):
    """Several devices of one process, on MirroredStrategy.

    Attributes:
      names: The devices, such as '/gpu:0'.
    """

    names: Sequence[str] = ()

    def batch_slices(self) -> Sequence[slice]:
        return [slice(index, None, len(self.names)) for index in range(len(self.names))]

    def replica(self) -> base.Replica:
        index = tf.distribute.get_replica_context().replica_id_in_sync_group
        return _MirroredReplica(int(tf.get_static_value(index)), len(self.names), self.batch_size)

    def run_config(self, session_config: tf.ConfigProto, **options: Any) -> tf.estimator.RunConfig:
        specs = map(tf.DeviceSpec.from_string, self.names)
        cpus = [spec.device_index for spec in specs if spec.device_type == "CPU"]
        session_config.device_count["CPU"] = 1 + max(cpus, default=0)
        threads = base.INTER_OP_THREADS * len(self.names)
        session_config.session_inter_op_thread_pool.add(num_threads=threads)
        reduction = tf.distribute.ReductionToOneDevice() if cpus else None
        strategy = _with_whole_batches(tf.distribute.MirroredStrategy(self.names, reduction))
        return super().run_config(session_config, train_distribute=strategy, **options)
