"""Wraps a user's TRAIN graph: its input at the right batch, the NaN guard, curves and hooks."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, Callable, List, Optional, Sequence, Set, Tuple

from naive_student.base.compat import RunContext, tf
from naive_student.estimators.custom import functions
from naive_student.estimators.custom.functions import Functions
from naive_student.estimators.custom.mixing import Mixer
from naive_student.estimators.custom.whole_batch import WholeBatch
from naive_student.estimators.distribution import base
from naive_student.estimators.networks import layers
from naive_student.estimators.training import graph_queries, train_op
from naive_student.hooks import nan_guard, saver, step_counter

_POINTS_PER_CURVE = 50  # In TensorBoard, over a whole round.


@dataclasses.dataclass
class TrainInput:
    """The `input_fn` for the steps from `start` up to `stop`.

    In a cluster, an input that looks up `params['worker']` is taken to choose its own share. Of any
    other, synchronous workers split each batch, and asynchronous ones take every n-th batch.
    `batch_at` gives the number of the batch for each step that this process takes. `mixer`
    adds a student's pseudo-labelled rows.
    """

    user_functions: functions.Functions
    input_fn: Callable
    start: int
    stop: int
    batch_at: Callable[[int], int]
    distribution: base.Distribution = dataclasses.field(default_factory=base.Distribution)
    mixer: Optional[Mixer] = None
    _keys_read: Set[str] = dataclasses.field(default_factory=set)

    def __call__(self, config: tf.estimator.RunConfig) -> Any:
        mode = tf.estimator.ModeKeys.TRAIN
        batches = self.user_functions.call_input_fn(
            self.input_fn, mode, config, self._start_step(), self._keys_read
        )
        stream = self.distribution.worker if self.shards_itself else 0
        return self.mixer(batches, self._first_batch(), stream) if self.mixer else batches

    @property
    def shards_itself(self) -> bool:
        """Whether the input has asked which worker it is for. Valid once it has been built."""
        return "worker" in self._keys_read

    def _start_step(self) -> int:
        is_async = self.distribution.IS_ASYNCHRONOUS
        return self.batch_at(self.start) - (self.distribution.worker if is_async else 0)

    def _stride(self) -> int:
        """Returns by how much the batches' numbers rise with each of this process's input."""
        has_own_stream = self.distribution.IS_ASYNCHRONOUS and self.shards_itself
        return self.distribution.workers if has_own_stream else 1

    def _first_batch(self) -> int:
        """Returns the place in this process's input at which that begins."""
        if not functions.takes(self.input_fn, functions.START_STEP):
            return 0
        stride = self._stride()
        return self.batch_at(self.start) // stride if stride > 1 else self._start_step()

    def share(self, batch: Any, replica: base.Replica) -> Any:
        """Returns a synchronous worker's rows of a batch's nested tensors."""
        if replica.count == 1:
            return batch
        # An input's own share is cut too, in one part, as no share may have a static size.
        replica = base.Replica() if self.shards_itself else replica
        return tf.nest.map_structure(lambda value: _rows_of(value, replica), batch)

    def hook(self, batch: Any, on_skip: Callable[[int, int], None]) -> tf.train.SessionRunHook:
        """Returns the hook that drops the batches which are not for this process's steps.

        Args:
          batch: The tensors that the `model_fn` is given.
          on_skip: Called with the batches done and to do, on the way to the first step's.
        """
        stride = self._stride()
        return _SkipHook(
            graph_queries.ops_that_draw(batch),
            self._first_batch(),
            range(self.start, self.stop),
            lambda step: self.batch_at(step) // stride,
            on_skip,
        )


def _rows_of(value: Any, replica: base.Replica) -> Any:
    is_sparse = isinstance(value, tf.SparseTensor)
    if not is_sparse and (value is None or value.shape.ndims == 0):
        return value
    shape = value.dense_shape if is_sparse else None
    if isinstance(value, tf.RaggedTensor):
        rows = value.nrows()
    else:
        rows = shape[0] if is_sparse else tf.shape(value, out_type=tf.int64)[0]
    rows = tf.placeholder_with_default(rows, [])  # So that it is not known ahead.
    first, after = (
        index * (rows // replica.count) + tf.minimum(rows % replica.count, index)
        for index in (replica.index, replica.index + 1)
    )
    if not is_sparse:
        return value[first:after]
    corner = tf.concat([[first], tf.zeros_like(shape[1:])], 0)
    return tf.sparse.slice(value, corner, tf.concat([[after - first], shape[1:]], 0))


@dataclasses.dataclass(eq=False)
class _SkipHook(tf.train.SessionRunHook):
    """Draws batches and drops them. Unlike `Dataset.skip`, it works for tensors and shows life.

    `position` is the number of the batch that `draw` would give next.
    """

    draw: Any
    position: int
    steps: range
    batch_at: Callable[[int], int]
    on_skip: Callable[[int, int], None]
    _steps_taken: int = 0

    def before_run(self, run_context: RunContext) -> None:
        if not self.steps:
            raise tf.errors.OutOfRangeError(None, None, "There is no step to take.")
        count = self.batch_at(self.steps.start + self._steps_taken) - self.position
        for done in range(count):
            run_context.session.run(self.draw)
            if not self._steps_taken:
                self.on_skip(done + 1, count)
        self.position += max(count, 0) + 1
        self._steps_taken += 1


@dataclasses.dataclass
class TrainSpecBuilder:
    """Builds the TRAIN spec of one attempt at a round.

    Attributes:
      functions: The user's.
      steps: The round's last step.
      hooks: The trainer's. They run after the user's, so that a checkpoint holds what those do.
      rate_factors: The rollbacks' cuts to the learning rate, as (first step, factor).
      distribution: How the training is shared. None trains on one device.
      on_skip: Called with the batches done and to do, while a resume skips them.
      helper_ops: The parts of the `train_op` that come from `build_train_op`. Set with the graph.
      counter: Knows the step, and whether a hook has stopped the training. Set with the graph.
    """

    functions: Functions
    steps: int
    hooks: Sequence[tf.train.SessionRunHook] = ()
    rate_factors: Sequence[Tuple[int, float]] = ()
    distribution: Optional[base.Distribution] = None
    on_skip: Callable[[int, int], None] = lambda done, total: None
    helper_ops: Sequence[tf.Operation] = ()
    counter: Optional[step_counter.StepCounterHook] = None

    def build(
        self, train_input: TrainInput, features: Any, labels: Any, config: tf.estimator.RunConfig
    ) -> tf.estimator.EstimatorSpec:
        """Returns the user's spec, with what a round needs added."""
        distribution = self.distribution or base.Distribution()
        skip_hook = train_input.hook([features, labels], self.on_skip)
        if train_input.start or distribution.worker:
            # Or else dropout would repeat the draws of step 0, and those of every other worker.
            place = config.tf_random_seed, train_input.start, distribution.worker
            tf.set_random_seed(hash(place) % 2**31)
        with distribution.plain_replica() as replica, base.as_current_replica(replica):
            share = train_input.share([features, labels], replica)
            spec, built = self._step(replica, share, config)
            step_op = spec.train_op
            adds_one = _adds_one(graph_queries.ancestors([step_op]))
        self.helper_ops = [train.op for train in built]

        self.counter = step_counter.StepCounterHook(step_op, not self.distribution, adds_one)
        must_be_finite = {name: v for train in built for name, v in train.must_be_finite.items()}
        guard = nan_guard.NanGuardHook({**must_be_finite, "the loss": spec.loss})
        first_hooks: List[tf.train.SessionRunHook] = [skip_hook, self.counter]
        # Where workers share a step, a NaN in any of them reaches the chief. Its curve guards the
        # loss, which costs a small model less.
        if replica.count == 1 if distribution.worker else built:
            first_hooks.append(guard)
        last_hooks = [*_without_savers(spec.training_hooks), self.counter.last, *self.hooks]
        for hook in self.hooks:
            if isinstance(hook, saver.SafeSaverHook):
                hook.read_step = self.counter.read_step
        if distribution.worker:
            chief_hooks, last_hooks = [], [*first_hooks, *last_hooks]
        else:
            scalars = {name: value for train in built for name, value in train.scalars.items()}
            chief_hooks = [
                *first_hooks,
                *self._curve_hooks({**scalars, "loss": spec.loss}, spec, Path(config.model_dir)),
                *_without_savers(spec.training_chief_hooks),
            ]
        if self.distribution:
            participants = built[0].participants if built else tf.ones([replica.count], tf.bool)
            tf.add_to_collection(step_counter.PARTICIPANTS, participants)
        return tf.estimator.EstimatorSpec(
            spec.mode,
            # The stock NaN hook would end a worker before the chief could roll back.
            loss=tf.zeros([]) if self.distribution else spec.loss,
            train_op=step_op,
            training_chief_hooks=chief_hooks,
            training_hooks=last_hooks,
            scaffold=_with_listed_saver(spec.scaffold, distribution),
        )

    def _step(
        self, replica: base.Replica, share: Any, config: tf.estimator.RunConfig
    ) -> Tuple[tf.estimator.EstimatorSpec, List[train_op.TrainOp]]:
        """Returns the user's spec with a complete step, and what it has from `build_train_op`."""
        (features, labels), mode = share, tf.estimator.ModeKeys.TRAIN
        whole = WholeBatch(replica, share) if replica.count > 1 else None
        with contextlib.ExitStack() as stack:
            built = stack.enter_context(train_op.recording(self.rate_factors))
            if whole:
                stack.enter_context(whole.exact_gradients())
            if config.master:  # For Keras's `load_weights`, whose own session knows no cluster.
                stack.enter_context(tf.Session(config.master, config=config.session_config))
            spec = self.functions.call_model_fn(features, labels, mode, config)
        step_ops = graph_queries.ancestors([spec.train_op])
        for statistic, average in replica.pop_batch_statistics():
            update = layers.update_moving_average(average, statistic)
            tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, update)
        built = [train for train in built if train.op in step_ops]
        forgotten = forgotten_updates(step_ops) if replica.owns_variables else []
        if built:  # It has decided about all earlier ones, which at a rate of 0 it leaves out.
            ops = tf.get_default_graph().get_operations()
            forgotten = [op for op in ops[ops.index(built[-1].op) :] if op in forgotten]
        step_op = _as_one_step(tf.group(spec.train_op, *forgotten), step_ops)
        if whole:
            spec = spec._replace(loss=whole.joined(spec.loss))
            step_op = whole.completed(step_op)
        return spec._replace(train_op=step_op), built

    def _curve_hooks(
        self, scalars: dict, spec: tf.estimator.EstimatorSpec, model_dir: Path
    ) -> List[tf.train.SessionRunHook]:
        assert self.counter is not None
        every = max(1, self.steps // _POINTS_PER_CURVE)
        scalars_hook = step_counter.GuardedScalarsHook(scalars, model_dir, every)
        scalars_hook.read_step = self.counter.read_step
        summary_op = spec.scaffold.summary_op
        summary_op = tf.summary.merge_all() if summary_op is None else summary_op
        if summary_op is None:
            return [scalars_hook]
        return [scalars_hook, step_counter.SummaryHook(summary_op, model_dir, every, self.counter)]


def idle_updates(step_ops: Set[tf.Operation]) -> List[tf.Operation]:
    """Lists the UPDATE_OPS, and Keras's unlisted ones, whose variables a step leaves alone."""
    ops = tf.get_default_graph().get_operations()
    listed = graph_queries.ancestors(tf.get_collection(tf.GraphKeys.UPDATE_OPS))
    updates = {*graph_queries.variable_writes(listed), *graph_queries.batch_norm_updates(ops)}
    moved = set(map(graph_queries.variable_of, graph_queries.variable_writes(step_ops)))
    idle = [op for op in ops if op in updates and graph_queries.variable_of(op) not in moved]
    # A Keras model has updates for its own `Input`s too.
    return [op for op in idle if not graph_queries.must_be_fed(op)]


def forgotten_updates(step_ops: Set[tf.Operation]) -> List[tf.Operation]:
    """Returns ops that run the idle updates. For one in a `tf.cond`, that is the cond's result."""
    graph, idle = tf.get_default_graph(), idle_updates(step_ops)
    runners = [op for op in idle if graph.is_fetchable(op)]
    hidden = set(idle).difference(runners)
    for op in graph.get_operations():
        if hidden and op.type == "Merge" and graph.is_fetchable(op):
            reached = hidden & graph_queries.ancestors([op])
            runners += [op] if reached else []
            hidden -= reached
    return runners


def _as_one_step(step_op: tf.Operation, step_ops: Any) -> tf.Operation:
    """Has several optimizers count as one step."""
    writes = graph_queries.global_step_writes(step_ops)
    increments = [op for op in writes if graph_queries.is_plain_increment(op)]
    if len(increments) < 2:
        return step_op
    with tf.control_dependencies([step_op]):
        return tf.group(tf.train.get_global_step().assign_sub(len(increments) - 1))


def _adds_one(step_ops: Any) -> bool:
    """Whether a step's only change to the global step is a plain increment."""
    writes = graph_queries.global_step_writes(tf.get_default_graph().get_operations())
    if len(writes) != 1 or not graph_queries.is_plain_increment(writes[0]):
        return False
    return writes[0] in step_ops and bool(tf.get_static_value(writes[0].inputs[1]) == 1)


def _without_savers(hooks: Sequence[tf.train.SessionRunHook]) -> List[tf.train.SessionRunHook]:
    return [hook for hook in hooks if not isinstance(hook, tf.train.CheckpointSaverHook)]


def _with_listed_saver(
    scaffold: tf.train.Scaffold, distribution: base.Distribution
) -> tf.train.Scaffold:
    """Makes sure that the SAVERS collection holds the scaffold's Saver, for the saver hook."""
    if scaffold.saver is None:
        return tf.train.Scaffold(saver=distribution.saver(), copy_from_scaffold=scaffold)
    tf.get_collection_ref(tf.GraphKeys.SAVERS)[:] = [scaffold.saver]
    return scaffold
