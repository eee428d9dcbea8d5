"""Estimates training time on a CPU from a network's multiply-adds, and disk space from its size."""

import statistics
from typing import NamedTuple, Sequence, Set, Tuple

import numpy as np

from naive_student.estimators.tasks.model import ModelSummary
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.workloads.images.workload import ImageWorkload
from naive_student.input_fns import records
from naive_student.input_fns.media import images

# Rough figures for a server core, set by hand and not fitted to measurements.
_MULTIPLY_ADDS_PER_SECOND = 3e10  # On one core.
_THREAD_EXPONENT = 0.8
_MULTIPLY_ADDS_PER_ACTIVATION = 130
_MULTIPLY_ADDS_PER_CLASS_SCORE = 250
_BACKWARD_FACTOR = 3.5
_ATTENTION_FACTOR = 1.7
_SECONDS_PER_STAGE = 5
_JPEG_BYTES_PER_PIXEL = 0.5
_LABEL_BYTES_PER_PIXEL = 0.05


class Cost(NamedTuple):
    """One round's forecast.

    Attributes:
      seconds: For all of its stages.
      kept_bytes: What stays in the run directory.
      checkpoint_bytes: What goes when the round is finished.
      cached_bytes: The features of frozen backbones.
    """

    seconds: float
    kept_bytes: float
    checkpoint_bytes: float
    cached_bytes: float


class Forecast:
    """Estimates a run's rounds in order, as later ones find features in the cache."""

    def __init__(self, workload: ImageWorkload) -> None:
        self._workload = workload
        self._data = workload.data
        frame_pixels = statistics.median(self._pixels([record]) for record in self._data.train)
        self._pending_pixels = workload.pending_frames * frame_pixels
        self._cached: Set[Tuple[float, float]] = set()

    @property
    def frame_bytes(self) -> float:
        """What the video frames that are not yet decoded will take in the cache."""
        return self._pending_pixels * _JPEG_BYTES_PER_PIXEL

    def of_round(self, plan: Plan, teacher_plans: Sequence[Plan]) -> Cost:
        """Returns the cost of the next round."""
        data, model = self._data, self._workload.summary(plan)
        teachers = [self._workload.summary(teacher) for teacher in teacher_plans]

        crop_pixels = plan.steps * plan.round.batch_size * plan.crop_size(data) ** 2
        val_passes = plan.evaluation_count + 1 + plan.evaluation.at_start
        scored_pixels = val_passes * self._pixels(data.val) + self._pixels(data.test)
        work = self._work(model, _BACKWARD_FACTOR * crop_pixels + scored_pixels)

        unlabeled_pixels = self._pixels(data.unlabeled) + self._pending_pixels
        label_views = sum(scale**2 for scale in plan.labeling.scales) * (1 + plan.labeling.flip)
        work += sum(self._work(teacher, label_views * unlabeled_pixels) for teacher in teachers)

        train_views = sum(view.zoom**2 for view in plan.augment.frozen_views(len(data.train)))
        own_pixels = train_views * self._pixels(data.train) + self._pixels([*data.val, *data.test])
        encodings = [(model, own_pixels)]
        encodings += [(teacher, label_views * unlabeled_pixels) for teacher in teachers[:1]]
        cached_bytes = 0.0
        for summary, pixels in encodings:
            if (summary.frozen_multiply_adds, pixels) not in self._cached:
                self._cached.add((summary.frozen_multiply_adds, pixels))
                work += _ATTENTION_FACTOR * summary.frozen_multiply_adds * pixels
                cached_bytes += summary.frozen_bytes * pixels

        rate = _MULTIPLY_ADDS_PER_SECOND * plan.runtime.thread_count**_THREAD_EXPONENT
        seconds = work / rate + _SECONDS_PER_STAGE * (3 if teachers else 2)
        weight_bytes = 4 * model.parameters
        label_bytes = unlabeled_pixels * _LABEL_BYTES_PER_PIXEL if teachers else 0
        copies = 2 + (plan.optimizer.kind == "adam") + plan.optimizer.has_target
        checkpoint_bytes = (plan.checkpoints.keep + 2) * copies * weight_bytes
        return Cost(seconds, 2 * weight_bytes + label_bytes, checkpoint_bytes, cached_bytes)

    def _pixels(self, part: Sequence[records.Record]) -> float:
        shapes = (images.working_shape(record.size, self._data.working_size) for record in part)
        return float(sum(map(np.prod, shapes)))

    def _work(self, model: ModelSummary, pixels: float) -> float:
        """Returns the multiply-adds of a forward pass, without any frozen backbone."""
        activations = _MULTIPLY_ADDS_PER_ACTIVATION * model.activations
        class_scores = _MULTIPLY_ADDS_PER_CLASS_SCORE * len(self._data.classes)
        return pixels * (model.multiply_adds + activations + class_scores)
