"""Hooks that count each worker's steps, and that deal steps out where workers do not wait."""

import time
from typing import Callable, List

import numpy as np

from naive_student.compat import tf
from naive_student.hooks.saver import SafeSaverHook

PRESENT = "present"  # The collection with bool [workers]: who has had a part in the step.
_POLL_SECONDS = 0.01


class SyncStepCounterHook(tf.train.SessionRunHook):
    """Counts for workers that take each step together.

    Attributes:
      counts: Each worker's steps in this session.
    """

    def __init__(self, workers: int) -> None:
        self.counts: List[int] = [0] * workers

    def before_run(self, run_context: tf.train.SessionRunContext) -> tf.train.SessionRunArgs:
        return tf.train.SessionRunArgs(run_context.session.graph.get_collection(PRESENT)[0])

    def after_run(
        self, run_context: tf.train.SessionRunContext, run_values: tf.train.SessionRunValues
    ) -> None:
        self.counts = np.add(self.counts, run_values.results[: len(self.counts)]).tolist()


class AsyncStepHook(tf.train.SessionRunHook):
    """Draws a step's number from the parameter server, and waits until that step may begin.

    So a faster worker takes more steps, and yet all of them together take an exact number.
    """

    def __init__(self, worker: int, workers: int) -> None:
        self._worker = worker
        self._workers = workers

    def begin(self) -> None:
        self._variables = self._drawn, self._limit, self._counts = [
            tf.Variable(tf.zeros(shape, tf.int64), name=name, trainable=False, collections=[])
            for name, shape in (("drawn", []), ("limit", []), ("counts", [self._workers]))
        ]
        self._draw = self._drawn.count_up_to(1 << 62)
        own = tf.one_hot(self._worker, self._workers, dtype=tf.int64)
        self._count = self._counts.assign_add(own, read_value=False)

    def before_run(self, run_context: tf.train.SessionRunContext) -> None:
        number = run_context.session.run(self._draw)
        while number >= run_context.session.run(self._limit):
            time.sleep(_POLL_SECONDS)

    def after_run(
        self, run_context: tf.train.SessionRunContext, run_values: tf.train.SessionRunValues
    ) -> None:
        run_context.session.run(self._count)


class AsyncChiefHook(AsyncStepHook):
    """Also holds all workers at each save, so that a checkpoint is of one exact step.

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
        self._value = tf.placeholder(tf.int64, [])
        self._set_limit = self._limit.assign(self._value, read_value=False)
        self._set_drawn = self._drawn.assign(self._value, read_value=False)

    def after_create_session(self, session: tf.Session, coord: tf.train.Coordinator) -> None:
        self._start = int(session.run(tf.train.get_global_step(session.graph)))
        session.run([variable.initializer for variable in self._variables])
        session.run(self._set_drawn, {self._value: self._start + 1})  # The first is the chief's.
        self._open(session, self._saver.next_save(self._start))

    def _open(self, session: tf.Session, limit: int) -> None:
        self._end = limit
        session.run(self._set_limit, {self._value: limit})

    def _look(self, session: tf.Session) -> int:
        self.counts = session.run(self._counts).tolist()
        self._on_count()
        return self._start + sum(self.counts)

    def before_run(self, run_context: tf.train.SessionRunContext) -> None:
        """Its number is drawn after the step before, where it can still stop instead."""

    def after_run(
        self, run_context: tf.train.SessionRunContext, run_values: tf.train.SessionRunValues
    ) -> None:
        super().after_run(run_context, run_values)
        session = run_context.session
        if self._saver.is_interrupted():
            session.run(self._set_limit, {self._value: 0})
            self._open(session, min(self._end, int(session.run(self._drawn))))
        number = session.run(self._draw)
        self._look(session)
        while number >= self._end:
            while self._look(session) < self._end:
                time.sleep(_POLL_SECONDS)
            self._saver.after_run(run_context, run_values)
            if run_context.stop_requested or self._saver.next_save(self._end) == self._end:
                run_context.request_stop()
                return
            self._open(session, self._saver.next_save(self._end))
