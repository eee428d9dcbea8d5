"""Hooks that report progress: a callback, scalar summaries, and a warning when steps slow down."""

import collections
import math
import statistics
import time
from typing import Callable, Dict, List, Mapping, Optional

from naive_student.base import files
from naive_student.base.compat import RunContext, RunValues, tf
from naive_student.hooks import events

_NOISE_SECONDS = 0.005  # Steps of a millisecond double whenever the machine does anything else.


def read_global_step(session: tf.Session) -> int:
    """Asks the session for the global step."""
    return int(session.run(tf.train.get_global_step(session.graph)))


class CallbackHook(tf.train.SessionRunHook):
    """Calls a function after each step or evaluated batch, with the number so far."""

    def __init__(self, callback: Callable[[int], None]) -> None:
        self._callback = callback

    def begin(self) -> None:
        self._count = 0

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        self._count += 1
        self._callback(self._count)


class ScalarsHook(tf.train.SessionRunHook):
    """Writes the means of scalar tensors for TensorBoard every few steps. NaN means no value.

    It fetches them on every step. Summary ops would make some steps run a differently optimized
    graph, and which steps those are would depend on where the run was resumed.

    Attributes:
      read_step: Gives the global step after a run. Replace it if there is a cheaper way.
    """

    def __init__(
        self, scalars: Mapping[str, tf.Tensor], output_dir: files.PathLike, every: int
    ) -> None:
        """Sets what to write.

        Args:
          scalars: By their tags in TensorBoard.
          output_dir: The folder of the event file, usually the Estimator's `model_dir`.
          every: The period in steps.
        """
        self._scalars = dict(scalars)
        self._output_dir = output_dir
        self._every = every
        self.read_step: Callable[[tf.Session], int] = read_global_step
        self._values: Dict[str, List[float]] = collections.defaultdict(list)

    def after_create_session(self, session: tf.Session, coord: tf.train.Coordinator) -> None:
        self._step = read_global_step(session)
        events.discard_after(self._output_dir, self._step)

    def before_run(self, run_context: RunContext) -> tf.train.SessionRunArgs:
        return tf.train.SessionRunArgs(self._scalars)

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        # Other workers may have taken steps meanwhile.
        previous_step, self._step = self._step, self.read_step(run_context.session)
        for name, value in run_values.results.items():
            if not math.isnan(value):
                self._values[name].append(float(value))
        if self._step // self._every > previous_step // self._every:
            self._write_means()

    def end(self, session: tf.Session) -> None:
        if self._values:
            self._write_means()

    def _write_means(self) -> None:
        means = [
            tf.Summary.Value(tag=name, simple_value=sum(values) / len(values))
            for name, values in self._values.items()
        ]
        self._values.clear()
        events.write(self._output_dir, tf.Event(step=self._step, summary=tf.Summary(value=means)))


class StepTimeHook(tf.train.SessionRunHook):
    """Warns when steps become much slower than they were at first.

    Put it before the saver, so that saving and evaluating do not count.
    """

    def __init__(self, warn: Callable[[str], None], window: int = 50, factor: float = 2.0) -> None:
        """Sets when to warn.

        Args:
          warn: Gets the message.
          window: How many steps make one median. The first median is the baseline.
          factor: A median that is this many times the baseline warns, and is the new baseline.
        """
        self._warn = warn
        self._window = window
        self._factor = factor
        self._times: List[float] = []
        self._baseline: Optional[float] = None

    def before_run(self, run_context: RunContext) -> None:
        self._started = time.monotonic()

    def after_run(self, run_context: RunContext, run_values: RunValues) -> None:
        self._times.append(time.monotonic() - self._started)
        if len(self._times) < self._window:
            return
        median = statistics.median(self._times)
        self._times.clear()
        slowing = median - (self._baseline or median)
        if self._baseline and median > self._factor * self._baseline and slowing > _NOISE_SECONDS:
            self._warn(
                f"Steps have slowed from {1000 * self._baseline:.0f} ms to {1000 * median:.0f} ms. "
                "Look for another program on these cores, swapping, or a slow disk."
            )
            self._baseline = median
        self._baseline = self._baseline or median
