"""Times a round's input, its training step, and both together, and shows what limits it."""

import collections
import statistics
import time
from typing import Any, Callable, Dict, List, NamedTuple, Tuple

import numpy as np

from naive_student.base import compat
from naive_student.base.compat import tf
from naive_student.experiments.console import Console, duration
from naive_student.experiments.planning import planner

_WARM_UP = 3
_MIN_REPEATS = 5
_OPS_SHOWN = 8


class Profile(NamedTuple):
    """Seconds for one batch.

    Attributes:
      input_alone: With nothing consuming it.
      step_alone: On one batch that is already there.
      both: As in training.
      ops: Each op_type's time in one step, costliest first.
      trace: That step, in Chrome's trace format.
      verdict: Whether the input or the step limits the round, and what to change.
    """

    input_alone: float
    step_alone: float
    both: float
    ops: List[Tuple[str, float]]
    trace: str
    verdict: str = ""

    @property
    def lost_to_input(self) -> float:
        """The share of a round's time that its input costs."""
        return max(0.0, 1 - self.step_alone / self.both)


def _time_repeatedly(run: Callable[[], Any], seconds: float) -> List[float]:
    for _ in range(_WARM_UP):
        run()
    timestamps = [time.perf_counter()]
    while len(timestamps) <= _MIN_REPEATS or timestamps[-1] - timestamps[0] < seconds:
        run()
        timestamps.append(time.perf_counter())
    return np.diff(timestamps).tolist()


def time_parts(
    run_input: Callable, run_step: Callable, batch: List[tf.Tensor], step: Any, seconds: float
) -> Profile:
    """Times a graph's `batch` and `step`. The two functions are a session's `run`."""
    input_alone = statistics.mean(_time_repeatedly(lambda: run_input(batch), seconds))
    fixed = dict(zip(batch, run_input(batch)))
    step_alone = statistics.median(_time_repeatedly(lambda: run_step(step, fixed), seconds))
    both = statistics.median(_time_repeatedly(lambda: run_step(step), seconds))
    traced = tf.RunMetadata()
    run_step(step, fixed, tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), traced)
    ops: Dict[str, float] = collections.defaultdict(float)
    for device in traced.step_stats.dev_stats:
        for node in device.node_stats:
            op_type = node.timeline_label.partition(" = ")[2].partition("(")[0]
            ops[op_type] += node.all_end_rel_micros / 1e6
    ops.pop("", None)  # The host's own tracer lists every op a second time, without a label.
    trace = compat.Timeline(traced.step_stats).generate_chrome_trace_format()
    return Profile(input_alone, step_alone, both, sorted(ops.items(), key=lambda op: -op[1]), trace)


def show(profile: Profile, plan: planner.Plan, console: Console) -> None:
    """Prints the times, the costliest ops and the verdict."""
    parts = zip(("input alone", "step alone", "both"), profile[:3])
    size, total = plan.round.batch_size, sum(seconds for _, seconds in profile.ops)
    rows = [[part, f"{1000 * seconds:.2f}", f"{size / seconds:.1f}"] for part, seconds in parts]
    console.table(["part", "ms/batch", "examples/s"], rows)
    console.say("The costliest ops of a step:")
    rows = [[op, f"{1000 * seconds:.2f}", f"{seconds / total:.0%}"] for op, seconds in profile.ops]
    console.table(["op", "ms", "share"], rows[:_OPS_SHOWN])
    console.say(
        f"At this rate, the round's {plan.steps} steps take {duration(plan.steps * profile.both)}."
    )
    console.say(f"Verdict: {profile.verdict}")
