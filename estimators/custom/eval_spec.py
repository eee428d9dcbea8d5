"""Wraps a user's EVAL graph so that it ends, and turns its result into plain metrics."""

import math
from typing import Any, Callable, Dict, Mapping, Optional

import numpy as np

from naive_student.base import errors
from naive_student.base.compat import RunContext, RunValues, tf
from naive_student.estimators.custom.functions import Functions
from naive_student.estimators.training import graph_queries

_BATCHES_BEFORE_A_WARNING = 20_000
_MAX_ARRAY_SIZE = 1000  # A larger metric stays in the event file alone.


def build(
    functions: Functions,
    features: Any,
    labels: Any,
    config: tf.estimator.RunConfig,
    max_batches: Optional[int],
    warn: Callable[[str], None],
) -> tf.estimator.EstimatorSpec:
    """Returns the user's EVAL spec, for `max_batches` or else until the input ends."""
    spec = functions.call_model_fn(features, labels, tf.estimator.ModeKeys.EVAL, config)
    hook = _BatchCounterHook(graph_queries.ops_that_draw([features, labels]), max_batches, warn)
    return spec._replace(evaluation_hooks=[*spec.evaluation_hooks, hook])


def metrics_of(eval_result: Mapping[str, Any]) -> Dict[str, Any]:
    """Returns the metrics by their own names: floats, None for NaN, and small arrays as lists."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        return float(value) if math.isfinite(value) else None

    arrays = {name: np.asarray(value) for name, value in eval_result.items()}
    return {
        name: plain(array.item() if array.size == 1 else array.tolist())
        for name, array in arrays.items()
        if name != "global_step" and array.dtype.kind in "biuf" and array.size <= _MAX_ARRAY_SIZE
    }


class _BatchCounterHook(tf.train.SessionRunHook):
    """Also fetches the batch, as an input that no metric reads would never run out."""

    def __init__(self, batch: Any, max_batches: Optional[int], warn: Callable[[str], None]) -> None:
        self._batch, self._max_batches, self._warn = batch, max_batches, warn
        self._count = 0

    def before_run(self, run_context: RunContext) -> tf.train.SessionRunArgs:
        return tf.train.SessionRunArgs(self._batch)

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        self._count += 1
        if self._count == self._max_batches:
            run_context.request_stop()
        if self._count == _BATCHES_BEFORE_A_WARNING and self._max_batches is None:
            self._warn(
                f"An evaluation has taken {self._count:,} batches so far. If its input never ends, "
                "stop the run and set Workload.eval_steps."
            )

    def end(self, session: tf.Session) -> None:
        if not self._count:  # The Estimator would report a loss of 0.
            raise errors.InputError(
                "The input for evaluation has no batch. Check its files, and any `drop_remainder`."
            )
