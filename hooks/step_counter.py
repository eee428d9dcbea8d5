"""Hooks that follow the global step within each step's own run, and write summaries by it."""

import math
from pathlib import Path
from typing import Optional

from naive_student.base.compat import tf
from naive_student.hooks import events, nan_guard, progress


class StepCounterHook(tf.train.SessionRunHook):
    """Spares later hooks a call to the session for the step, which a small model would feel.

    Attributes:
      step: The global step after the last run.
      last: A hook for the end of the list, which sets `was_stopped`.
      was_stopped: Whether a hook before `last` has asked for the training to end.
    """

    def __init__(self, train_op: tf.Operation, is_only_worker: bool, adds_one: bool) -> None:
        """Sets how to count.

        Args:
          train_op: One step.
          is_only_worker: If so, each run counts as one step, whatever it adds to the variable.
          adds_one: Whether each run is known to add exactly one, so that nothing need be fetched.
        """
        self._variable = tf.train.get_global_step()
        with tf.control_dependencies([train_op]):
            self._step_after_run = tf.identity(self._variable.read_value())
        self._is_only_worker = is_only_worker
        self._fetches = not (is_only_worker and adds_one)
        self.step = 0
        self.last = _StopListener(self)
        self.was_stopped = False

    def read_step(self, session: tf.Session) -> int:
        """Returns the global step, for a hook that runs after this one."""
        return self.step if self._is_only_worker else progress.read_global_step(session)

    def after_create_session(self, session: tf.Session, coord: tf.train.Coordinator) -> None:
        self.step = progress.read_global_step(session)

    def before_run(
        self, run_context: tf.train.SessionRunContext
    ) -> Optional[tf.train.SessionRunArgs]:
        return tf.train.SessionRunArgs(self._step_after_run) if self._fetches else None

    def after_run(
        self, run_context: tf.train.SessionRunContext, run_values: tf.train.SessionRunValues
    ) -> None:
        self.step = self.step + 1 if self._is_only_worker else int(run_values.results)
        if self._fetches and self.step != run_values.results:
            self._variable.load(self.step, run_context.session)


class _StopListener(tf.train.SessionRunHook):
    def __init__(self, counter: StepCounterHook) -> None:
        self._counter = counter

    def after_run(
        self, run_context: tf.train.SessionRunContext, run_values: tf.train.SessionRunValues
    ) -> None:
        self._counter.was_stopped = run_context.stop_requested


class GuardedScalarsHook(progress.ScalarsHook):
    """A ScalarsHook that also raises Diverged for its 'loss', with no op or fetch of its own."""

    def after_run(
        self, run_context: tf.train.SessionRunContext, run_values: tf.train.SessionRunValues
    ) -> None:
        if not math.isfinite(run_values.results["loss"]):
            raise nan_guard.Diverged(self.read_step(run_context.session), "the loss")
        super().after_run(run_context, run_values)


class SummaryHook(tf.train.SessionRunHook):
    """Writes a graph's `tf.summary` ops on multiples of a period, wherever the run was resumed."""

    def __init__(
        self, summary_op: tf.Tensor, output_dir: Path, every: int, counter: StepCounterHook
    ) -> None:
        """`counter` must come earlier among the hooks."""
        self._summary_op, self._every, self._counter = summary_op, every, counter
        self._events = events.EventFile(output_dir)

    def after_create_session(self, session: tf.Session, coord: tf.train.Coordinator) -> None:
        self._periods_done = self._counter.step // self._every

    def before_run(
        self, run_context: tf.train.SessionRunContext
    ) -> Optional[tf.train.SessionRunArgs]:
        periods = (self._counter.step + 1) // self._every
        is_due, self._periods_done = periods > self._periods_done, periods
        return tf.train.SessionRunArgs(self._summary_op) if is_due else None

    def after_run(
        self, run_context: tf.train.SessionRunContext, run_values: tf.train.SessionRunValues
    ) -> None:
        if run_values.results is not None:
            for serialized in tf.nest.flatten(run_values.results):
                summary = tf.Summary.FromString(serialized)
                self._events.write(tf.Event(step=self._counter.step, summary=summary))
