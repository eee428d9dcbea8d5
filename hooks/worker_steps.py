"""Hooks for distributed training that count each worker's steps, and assign asynchronous steps."""

import time
from typing import Callable, List

import numpy as np

from naive_student.base.compat import tf
from naive_student.hooks.saver import SafeSaverHook

# The graph collection with bool [workers]: whether each has had a part in the step.
PARTICIPANTS = "participants"
_POLL_SECONDS = 0.01


class SyncStepCounterHook(tf.train.SessionRunHook):
    """Counts the steps of synchronous workers, which take each step together.

    Attributes:
      counts: Each worker's steps in this session.
    """

    def __init__(self, workers: int) -> None:
        self.counts: List[int] = [0] * workers

    def before_run(self, run_context: tf.train.SessionRunContext) -> tf.train.SessionRunArgs:
        return tf.train.SessionRunArgs(run_context.session.graph.get_collection(PARTICIPANTS)[0])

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
        # The next step's number, the first number that must wait, and each worker's steps. They
        # are in no collection, so that no checkpoint holds them.
        self._variables = self._drawn, self._limit, self._counts = [
            tf.Variable(tf.zeros(shape, tf.int64), name=name, trainable=False, collections=[])
            for name, shape in (("drawn", []), ("limit", []), ("counts", [self._workers]))
        ]
        self._draw = self._drawn.count_up_to(1 << 62)
        increment = tf.one_hot(self._worker, self._workers, dtype=tf.int64)
        self._count_step = self._counts.assign_add(increment, read_value=False)

    def before_run(self, run_context: tf.train.SessionRunContext) -> None:
        number = run_context.session.run(self._draw)
        while number >= run_context.session.run(self._limit):
            time.sleep(_POLL_SECONDS)

    def after_run(
        self, run_context: tf.train.SessionRunContext, run_values: tf.train.SessionRunValues
    ) -> None:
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
        self._start = int(session.run(tf.train.get_global_step(session.graph)))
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

    def before_run(self, run_context: tf.train.SessionRunContext) -> None:
        """Does nothing: `after_run` draws the chief's next number, as it can still stop there."""

    def after_run(
        self, run_context: tf.train.SessionRunContext, run_values: tf.train.SessionRunValues
    ) -> None:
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
