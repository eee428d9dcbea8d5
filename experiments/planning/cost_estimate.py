"""A rough forecast of a round's time on a CPU and of its disk, from the network's arithmetic."""

import statistics
from typing import NamedTuple, Sequence, Set, Tuple

import numpy as np

from naive_student.estimators.tasks.model import ModelSummary
from naive_student.experiments.planning import planner
from naive_student.input_fns import records
from naive_student.input_fns.media import images

# Rough figures for a server core, set by hand and not fitted to measurements.
_MULTIPLY_ADDS_PER_SECOND = 3e10  # On one core.
_GAIN_FROM_THREADS = 0.8  # An exponent.
_PER_ACTIVATION = 130  # This and the next are in multiply-adds.
_PER_CLASS_SCORE = 250
_BACKWARD_FACTOR = 3.5
_ATTENTION_FACTOR = 1.7
_STAGE_SECONDS = 5
_JPEG_BYTES_PER_PIXEL = 0.5
_LABEL_BYTES_PER_PIXEL = 0.05


class Cost(NamedTuple):
    seconds: float
    kept_bytes: float
    passing_bytes: float  # Checkpoints, which go when the round is finished.
    cached_bytes: float  # The features of frozen backbones.


def _pixels(data: records.Data, part: Sequence[records.Record]) -> float:
    return float(
        sum(np.prod(images.working_shape(record.size, data.working_size)) for record in part)
    )


def _frame_pixels(data: records.Data) -> float:
    return statistics.median(_pixels(data, [record]) for record in data.train)


def frame_bytes(data: records.Data, frame_count: int) -> float:
    """Returns what video frames take in the cache."""
    return frame_count * _frame_pixels(data) * _JPEG_BYTES_PER_PIXEL


def of_round(
    plan: planner.Plan,
    own: ModelSummary,
    teachers: Sequence[ModelSummary],
    data: records.Data,
    pending_frames: int,
    counted: Set[Tuple[float, float]],
) -> Cost:
    """Adds the features that it computes to `counted`, as later rounds find them in the cache."""
    rate = _MULTIPLY_ADDS_PER_SECOND * plan.runtime.thread_count**_GAIN_FROM_THREADS

    def seconds(outline: ModelSummary, pixels: float) -> float:
        work = outline.multiply_adds + _PER_ACTIVATION * outline.activations
        return pixels * (work + _PER_CLASS_SCORE * len(data.classes)) / rate

    crop_pixels = plan.steps * plan.round.batch_size * plan.crop_side(data) ** 2
    val_passes = plan.evaluation_count + 1 + plan.evaluation.at_start
    scored_pixels = val_passes * _pixels(data, data.val) + _pixels(data, data.test)
    total = seconds(own, _BACKWARD_FACTOR * crop_pixels + scored_pixels) + _STAGE_SECONDS * (
        2 + bool(teachers)
    )
    weight_bytes = 4 * own.parameters
    kept = 2.0 * weight_bytes
    views = sum(view.zoom**2 for view in plan.augment.frozen_views(len(data.train)))
    encoded = [(own, views * _pixels(data, data.train) + _pixels(data, [*data.val, *data.test]))]
    unlabeled = _pixels(data, data.unlabeled) + pending_frames * _frame_pixels(data)
    views = sum(scale**2 for scale in plan.labeling.scales) * (1 + plan.labeling.flip)
    for teacher in teachers:
        total += seconds(teacher, views * unlabeled)
    if teachers:
        encoded.append((teachers[0], views * unlabeled))
        kept += unlabeled * _LABEL_BYTES_PER_PIXEL
    encoded = [
        (o, pixels) for o, pixels in encoded if (o.frozen_multiply_adds, pixels) not in counted
    ]
    counted.update((o.frozen_multiply_adds, pixels) for o, pixels in encoded)
    total += (
        _ATTENTION_FACTOR * sum(o.frozen_multiply_adds * pixels for o, pixels in encoded) / rate
    )
    cached = sum(outline.frozen_bytes * pixels for outline, pixels in encoded)
    copies = 2 + (plan.optimizer.kind == "adam") + plan.optimizer.has_target
    return Cost(total, kept, (plan.saving.keep + 2) * copies * weight_bytes, cached)
