"""Times a round's input pipeline, its training step, and both together, on random weights."""

import collections
import statistics
import tempfile
import time
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from naive_student import compat
from naive_student.compat import tf
from naive_student.estimators import model_fn
from naive_student.estimators.methods import base as methods
from naive_student.experiments.planning import planner
from naive_student.input_fns import records
from naive_student.input_fns.loading import cached_features, pipeline

_WARM_UP = 3
_MIN_REPEATS = 5


class Profile(NamedTuple):
    """Seconds for one batch.

    Attributes:
      input_alone: With nothing consuming it.
      step_alone: On one batch that is already there.
      both: As in training.
      ops: Each op_type's time in one step, costliest first.
      trace: That step, in Chrome's trace format.
    """

    input_alone: float
    step_alone: float
    both: float
    ops: List[Tuple[str, float]]
    trace: str


def _time_repeatedly(run: Callable[[], Any], seconds: float) -> List[float]:
    for _ in range(_WARM_UP):
        run()
    timestamps = [time.perf_counter()]
    while len(timestamps) <= _MIN_REPEATS or timestamps[-1] - timestamps[0] < seconds:
        run()
        timestamps.append(time.perf_counter())
    return np.diff(timestamps).tolist()


def _stand_in_features(
    plan: planner.Plan, data: records.Data
) -> Optional[cached_features.FeatureSource]:
    network = plan.model(data).network
    stride = network.backbone.frozen_stride()
    if not stride:
        return None
    with tf.Graph().as_default():
        channels = int(network.encode(tf.zeros([1, 64, 64, 3])).shape[-1])
    feature = np.ones(channels, np.float16)

    def compute(image: np.ndarray, zoom: float) -> np.ndarray:
        grid = [max(round(side * zoom / stride), 1) for side in image.shape[:2]]
        return np.broadcast_to(feature, (*grid, channels))

    return cached_features.FeatureSource(stride, compute)


def input_fn(plan: planner.Plan, data: records.Data) -> pipeline.InputFn:
    """Returns the round's input. Human labels stand in for a teacher's, which may not exist yet."""
    pseudo = data.unlabeled if plan.method.READS_UNLABELED else data.train
    batches = plan.batches(
        data,
        pseudo,
        _stand_in_features(plan, data),
        lambda record: np.zeros((*record.size, len(data.classes)), np.uint8),
    )
    return pipeline.train_input(batches, 0, 1 << 40, lambda step: step, plan.runtime.input_threads)


def model_fn_without_teacher(plan: planner.Plan, data: records.Data) -> model_fn.ModelFn:
    """Returns the round's model_fn, with ordinary training in place of a teacher in the graph."""
    needs_teacher = plan.round.teacher and not plan.method.reads_stored_scores
    return model_fn.ModelFn(
        plan.model(data) if plan.round.method else plan.model(data).head_only(),
        plan.optimizer,
        plan.steps,
        plan.image_summaries,
        method=methods.Method() if needs_teacher else plan.method,
        labeled=plan.round.batch_counts[0],
    )


def measure(plan: planner.Plan, data: records.Data, seconds: float) -> Profile:
    """Spends about `seconds` on each of the three measurements, and then traces one step."""
    with tf.Graph().as_default(), tempfile.TemporaryDirectory() as scratch:
        tf.train.create_global_step()
        features, labels = tf.data.make_one_shot_iterator(input_fn(plan, data)()).get_next()
        config = tf.estimator.RunConfig(scratch)
        step = model_fn_without_teacher(plan, data)(
            features, labels, tf.estimator.ModeKeys.TRAIN, config
        ).train_op
        batch = [*features.values(), labels]
        with tf.Session(config=plan.runtime.session_config()) as session:
            session.run(tf.global_variables_initializer())
            return time_parts(session.run, session.run, batch, step, seconds)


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
