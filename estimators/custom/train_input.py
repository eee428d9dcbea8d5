"""Puts a user's training input at the right batch: after a resume, a rollback, or on a worker."""

from typing import Any, Callable, Optional, Set

from naive_student.base.compat import tf
from naive_student.estimators.custom import functions
from naive_student.estimators.distribution.base import Distribution
from naive_student.estimators.distribution.replicas import Replica
from naive_student.estimators.training import graph_queries


class TrainInput:
    """The `input_fn` for the steps from `start` up to `stop`.

    In a cluster, an input that looks up `params['worker']` is taken to choose its own share. Of any
    other, synchronous workers split each batch, and asynchronous ones take every n-th batch.
    """

    def __init__(
        self,
        user_functions: functions.Functions,
        input_fn: Callable,
        start: int,
        stop: int,
        batch_at: Callable[[int], int],
        distribution: Optional[Distribution] = None,
    ) -> None:
        """`batch_at` gives the number of the batch for each step that this process takes."""
        self.start, self._stop = start, stop
        self._functions, self._input_fn, self._batch_at = user_functions, input_fn, batch_at
        self._distribution = distribution or Distribution()
        self._keys_read: Set[str] = set()

    def __call__(self, config: tf.estimator.RunConfig) -> Any:
        mode = tf.estimator.ModeKeys.TRAIN
        return self._functions.call_input_fn(
            self._input_fn, mode, config, self._start_step(), self._keys_read
        )

    @property
    def shards_itself(self) -> bool:
        """Whether the input has asked which worker it is for. Valid once it has been built."""
        return "worker" in self._keys_read

    def _start_step(self) -> int:
        is_async = self._distribution.IS_ASYNCHRONOUS
        return self._batch_at(self.start) - (self._distribution.worker if is_async else 0)

    def share(self, batch: Any, replica: Replica) -> Any:
        """Returns a synchronous worker's rows of a batch's nested tensors."""
        if replica.count == 1:
            return batch
        # An input's own share is cut too, in one part, as no share may have a static size.
        replica = Replica() if self.shards_itself else replica
        return tf.nest.map_structure(lambda value: _rows_of(value, replica), batch)

    def hook(self, batch: Any, on_skip: Callable[[int, int], None]) -> tf.train.SessionRunHook:
        """Returns the hook that drops the batches which are not for this process's steps.

        Args:
          batch: The tensors that the `model_fn` is given.
          on_skip: Called with the batches done and to do, on the way to the first step's.
        """
        has_own_stream = self._distribution.IS_ASYNCHRONOUS and self.shards_itself
        stride = self._distribution.workers if has_own_stream else 1
        position = 0
        if functions.takes(self._input_fn, functions.START_STEP):
            position = self._batch_at(self.start) if has_own_stream else self._start_step()
        return _SkipHook(
            graph_queries.ops_that_draw(batch),
            position // stride,
            range(self.start, self._stop),
            lambda step: self._batch_at(step) // stride,
            on_skip,
        )


def _rows_of(value: Any, replica: Replica) -> Any:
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


class _SkipHook(tf.train.SessionRunHook):
    """Draws batches and drops them. Unlike `Dataset.skip`, it works for tensors and shows life."""

    def __init__(
        self,
        draw: Any,
        position: int,
        steps: range,
        batch_at: Callable[[int], int],
        on_skip: Callable[[int, int], None],
    ) -> None:
        """`position` is the number of the batch that `draw` would give first."""
        self._draw, self._position, self._steps = draw, position, steps
        self._batch_at, self._on_skip = batch_at, on_skip
        self._step = steps.start

    def before_run(self, run_context: tf.train.SessionRunContext) -> None:
        if not self._steps:
            raise tf.errors.OutOfRangeError(None, None, "There is no step to take.")
        count = self._batch_at(self._step) - self._position
        for done in range(count):
            run_context.session.run(self._draw)
            if self._step == self._steps.start:
                self._on_skip(done + 1, count)
        self._position += max(count, 0) + 1
        self._step += 1
