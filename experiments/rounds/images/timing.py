"""Times a round of an image task on random weights: in detail, or just its first steps."""

import contextlib
import dataclasses
import tempfile
import time
import types
from typing import Any, Iterator, List, Optional, Tuple

import gin
import numpy as np

from naive_student.base import compat
from naive_student.base.compat import tf
from naive_student.estimators.methods import base as methods
from naive_student.experiments.planning import planner
from naive_student.experiments.rounds import profiling
from naive_student.experiments.rounds.images import training_setup
from naive_student.input_fns import records
from naive_student.input_fns.loading import batches, pipeline

_MAX_TIMED_CROP = 160  # A step on a larger crop can take minutes, and costs as much for each pixel.
_SECONDS_OF_FIRST_STEPS = 0.5


def profile(plan: planner.Plan, data: records.Data, seconds: float) -> profiling.Profile:
    """Spends about `seconds` on each of the three measurements, and then traces one step."""
    with _training(plan, data) as (session, batch, step):
        timed = profiling.time_parts(session.run, session.run, batch, step, seconds)
    return timed._replace(verdict=_verdict(timed, plan))


def seconds_per_step(plan: planner.Plan, data: records.Data) -> float:
    """Times the round's first steps, but for the very first, which prepares the graph."""
    side = min(plan.crop_size(data), _MAX_TIMED_CROP)
    small = dataclasses.replace(plan, augment=dataclasses.replace(plan.augment, crop_size=side))
    with _training(small, data) as (session, _, step):
        session.run(step)
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < _SECONDS_OF_FIRST_STEPS:
            session.run(step)
            count += 1
        return (time.perf_counter() - started) / count * (plan.crop_size(data) / side) ** 2


@contextlib.contextmanager
def _training(
    plan: planner.Plan, data: records.Data
) -> Iterator[Tuple[tf.Session, List[tf.Tensor], Any]]:
    """Yields a session, the tensors of a batch, and the `train_op`."""
    model_fn = training_setup.build_model_fn(plan, data)
    if plan.round.teacher and not plan.method.reads_stored_scores:  # It may not exist yet.
        model_fn = dataclasses.replace(model_fn, method=methods.Method())
    with tf.Graph().as_default(), gin.config_scope(
        plan.scope
    ), tempfile.TemporaryDirectory() as scratch:
        tf.train.create_global_step()
        features, labels = tf.data.make_one_shot_iterator(input_fn(plan, data)()).get_next()
        # No RunConfig, which would read TF_CONFIG.
        mode, config = tf.estimator.ModeKeys.TRAIN, types.SimpleNamespace(model_dir=scratch)
        step = model_fn(features, labels, mode, config).train_op
        with tf.Session(config=plan.runtime.session_config()) as session:
            session.run(tf.global_variables_initializer())
            yield session, [*features.values(), labels], step


def input_fn(plan: planner.Plan, data: records.Data) -> pipeline.InputFn:
    """Returns the round's input. Human labels stand in for a teacher's, which may not exist yet."""
    pseudo = (plan.method.READS_UNLABELED and data.unlabeled) or data.train
    batches = plan.batches(
        data,
        pseudo,
        _stand_in_features(plan, data),
        lambda record: np.zeros((*record.size, len(data.classes)), np.uint8),
    )
    return pipeline.train_input(batches, 0, 1 << 40, lambda step: step, plan.runtime.input_threads)


def _stand_in_features(plan: planner.Plan, data: records.Data) -> Optional[batches.FeatureSource]:
    network = plan.model(data).network
    stride = network.backbone.frozen_stride()
    if not stride:
        return None
    channels = network.backbone.frozen_channels()
    if channels is None:
        with tf.Graph().as_default():
            channels = int(network.encode(tf.zeros([1, 64, 64, 3])).shape[-1])
    feature = np.ones(channels, np.float16)

    def reader(image: np.ndarray, zoom: float) -> batches.FeatureReader:
        grid = [max(round(side * zoom / stride), 1) for side in image.shape[:2]]
        return lambda: np.broadcast_to(feature, (*grid, channels))

    return batches.FeatureSource(stride, reader)


def _verdict(profile: profiling.Profile, plan: planner.Plan) -> str:
    """Says whether the input or the step limits the round, and what to change."""
    lost_to_input = profile.lost_to_input
    if profile.input_alone > profile.step_alone:
        return (
            f"the input limits this round, and costs {lost_to_input:.0%} of its time. Lower "
            "dataset.working_size so that images decode faster, lower augment.cutmix and "
            "augment.pseudo_color, or move the data and NAIVE_STUDENT_CACHE to a faster disk."
        )
    if lost_to_input > 0.2:
        return (
            f"the step limits this round, but the input takes {lost_to_input:.0%} of the time from "
            "it, as they share the cores. Raise runtime.threads if cores are free, or lower "
            "dataset.working_size or augment.cutmix."
        )
    return (
        f"the step limits this round, most of all {profile.ops[0][0]}, and the input keeps up. "
        f"Lower {plan.scope}/augment.crop_size or {plan.scope}/Round.batch_size, or choose a "
        f"lighter Network.backbone{'' if compat.has_gpu() else ', or use a GPU'}."
    )
