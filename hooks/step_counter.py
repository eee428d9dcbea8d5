"""Hooks that follow the global step, write summaries by it, and count each worker's steps."""

import math
import time
from pathlib import Path
from typing import Callable, List, Optional, Union

import numpy as np

from naive_student.base.compat import RunContext, RunValues, tf
from naive_student.hooks import events, nan_guard, progress
from naive_student.hooks.saver import SafeSaverHook

# The graph collection with bool [workers]: whether each has had a part in the step.
PARTICIPANTS = "participants"
_POLL_SECONDS = 0.01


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

    def before_run(self, run_context: RunContext) -> Optional[tf.train.SessionRunArgs]:
        return tf.train.SessionRunArgs(self._step_after_run) if self._fetches else None

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        self.step = self.step + 1 if self._is_only_worker else int(run_values.results)
        if self._fetches and self.step != run_values.results:
            self._variable.load(self.step, run_context.session)


class _StopListener(tf.train.SessionRunHook):
    def __init__(self, counter: StepCounterHook) -> None:
        self._counter = counter

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        self._counter.was_stopped = run_context.stop_requested


class GuardedScalarsHook(progress.ScalarsHook):
    """A ScalarsHook that also raises Diverged for its 'loss', with no op or fetch of its own."""

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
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
        self._output_dir = output_dir

    def after_create_session(self, session: tf.Session, coord: tf.train.Coordinator) -> None:
        self._periods_done = self._counter.step // self._every

    def before_run(self, run_context: RunContext) -> Optional[tf.train.SessionRunArgs]:
        periods = (self._counter.step + 1) // self._every
        is_due, self._periods_done = periods > self._periods_done, periods
        return tf.train.SessionRunArgs(self._summary_op) if is_due else None

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        if run_values.results is not None:
            for serialized in tf.nest.flatten(run_values.results):
                summary = tf.Summary.FromString(serialized)
                events.write(self._output_dir, tf.Event(step=self._counter.step, summary=summary))


class SyncStepCounterHook(tf.train.SessionRunHook):
    """Counts the steps of synchronous workers, which take each step together.

    Attributes:
      counts: Each worker's steps in this session.
    """

    def __init__(self, workers: int) -> None:
        self.counts: List[int] = [0] * workers

    def before_run(self, run_context: RunContext) -> tf.train.SessionRunArgs:
        return tf.train.SessionRunArgs(run_context.session.graph.get_collection(PARTICIPANTS)[0])

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        self.counts = np.add(self.counts, run_values.results[: len(self.counts)]).tolist()


class AsyncStepHook(tf.train.SessionRunHook):
    """Draws a step's number from the parameter server, and waits until that step may begin.

    So a faster worker takes more steps, and yet all of them together take an exact number.
    """

    def __init__(self, worker: int, workers: int) -> None:
        self._worker = worker
        self._workers = workers

    def begin(self) -> None:
        # The next step's number, the first number that must wait, and each worker's steps. They
        # are in no collection, so that no checkpoint holds them.
        self._variables = self._drawn, self._limit, self._counts = [
            tf.Variable(tf.zeros(shape, tf.int64), name=name, trainable=False, collections=[])
            for name, shape in (("drawn", []), ("limit", []), ("counts", [self._workers]))
        ]
        self._draw = self._drawn.count_up_to(1 << 62)
        increment = tf.one_hot(self._worker, self._workers, dtype=tf.int64)
        self._count_step = self._counts.assign_add(increment, read_value=False)

    def before_run(self, run_context: RunContext) -> None:
        number = run_context.session.run(self._draw)
        while number >= run_context.session.run(self._limit):
            time.sleep(_POLL_SECONDS)

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        run_context.session.run(self._count_step)


class AsyncChiefHook(AsyncStepHook):
    """The chief's AsyncStepHook, which stops all workers at each save, to save one exact step.

    Attributes:
      counts: Each worker's steps in this session.
    """

    def __init__(self, workers: int, saver: SafeSaverHook, on_count: Callable[[], None]) -> None:
        """Runs the saver itself. `on_count` is called after each step, and while it waits."""
        super().__init__(0, workers)
        self.counts: List[int] = [0] * workers
        self._saver = saver
        self._on_count = on_count

    def begin(self) -> None:
        super().begin()
        self._saver.begin()
        self._new_value = tf.placeholder(tf.int64, [])
        self._set_limit = self._limit.assign(self._new_value, read_value=False)
        self._set_drawn = self._drawn.assign(self._new_value, read_value=False)

    def after_create_session(self, session: tf.Session, coord: tf.train.Coordinator) -> None:
        self._start = progress.read_global_step(session)
        session.run([variable.initializer for variable in self._variables])
        # The first step is the chief's.
        session.run(self._set_drawn, {self._new_value: self._start + 1})
        self._allow_until(session, self._saver.next_save(self._start))

    def _allow_until(self, session: tf.Session, limit: int) -> None:
        self._next_pause = limit
        session.run(self._set_limit, {self._new_value: limit})

    def _poll_steps_done(self, session: tf.Session) -> int:
        """Reads `counts`, and returns how many steps all workers have finished together."""
        self.counts = session.run(self._counts).tolist()
        self._on_count()
        return self._start + sum(self.counts)

    def before_run(self, run_context: RunContext) -> None:
        """Does nothing: `after_run` draws the chief's next number, as it can still stop there."""

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        super().after_run(run_context, run_values)
        session = run_context.session
        if self._saver.is_interrupted():
            # Let no further step begin, and save when those that are under way have ended.
            session.run(self._set_limit, {self._new_value: 0})
            self._allow_until(session, min(self._next_pause, int(session.run(self._drawn))))
        number = session.run(self._draw)
        self._poll_steps_done(session)
        while number >= self._next_pause:
            while self._poll_steps_done(session) < self._next_pause:
                time.sleep(_POLL_SECONDS)
            self._saver.after_run(run_context, run_values)
            next_save = self._saver.next_save(self._next_pause)
            if run_context.stop_requested or next_save == self._next_pause:
                run_context.request_stop()
                return
            self._allow_until(session, next_save)


# Either has `counts`: the steps that each worker has taken.
WorkerStepsHook = Union[SyncStepCounterHook, AsyncChiefHook]
