"""Estimates a run's time from its multiply-adds and the machine's speed, and its disk space."""

import math
import statistics
from typing import Dict, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from naive_student.estimators.tasks.model import ModelSummary
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.workloads.images.machine_speed import Speed
from naive_student.experiments.workloads.images.workload import ImageWorkload
from naive_student.input_fns import records
from naive_student.input_fns.media import images

# What does not go with the multiply-adds, as seen on a server core in the accuracy benchmark.
_SECONDS_PER_CROP_PIXEL = 2e-7  # Making the batch, and the loss.
_SECONDS_PER_PREDICTED_PIXEL = 3e-7  # Resizing, deciding, counting and writing.
_SECONDS_PER_TRAINED_WEIGHT = 2e-8  # In each step: its gradient, its update and their checks.
_SECONDS_PER_STAGE = 4
_SECONDS_PER_TWIN = 5
_SECONDS_TO_BUILD_A_FROZEN_BACKBONE = 4  # In each stage.
_SECONDS_PER_PARAMETER = 3e-7  # Reading, exporting and compiling the weights.
_ATTENTION_FACTOR = 1.5  # A transformer's time, over that of as many plain matrix products.
_WORKER_EXPONENT = 0.7  # Workers that share a batch wait for one another.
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

    def __init__(
        self, workload: ImageWorkload, speed: Optional[Speed] = None, workers: int = 1
    ) -> None:
        """Takes the speed of one of the workers."""
        self._workload = workload
        self._speed = speed or Speed()
        self._workers = workers
        self._data = workload.data
        frame_pixels = statistics.median(self._pixels([record]) for record in self._data.train)
        self._pending_pixels = workload.pending_frames * frame_pixels
        self._cached: Set[Tuple[float, float]] = set()

    @property
    def frame_bytes(self) -> float:
        """What the video frames that are not yet decoded will take in the cache."""
        return self._pending_pixels * _JPEG_BYTES_PER_PIXEL

    def of_rounds(self, plans: Sequence[Plan]) -> Dict[str, Cost]:
        """Returns each round's cost, by name. The first round stands in for a 'best' teacher."""
        by_name = {plan.name: plan for plan in plans}
        return {
            plan.name: self.of_round(
                plan, [by_name.get(name, plans[0]) for name in plan.round.teachers]
            )
            for plan in plans
        }

    def of_round(self, plan: Plan, teacher_plans: Sequence[Plan]) -> Cost:
        """Returns the cost of the next round."""
        data, model = self._data, self._workload.summary(plan)
        teachers = [self._workload.summary(teacher) for teacher in teacher_plans]
        twins = min([plan.twins, *(teacher.twins for teacher in teacher_plans)])

        frame_pixels = self._pixels_to_label(plan)
        label_views = sum(scale**2 for scale in plan.labeling.scales) * (1 + plan.labeling.flip)
        labeling = sum(
            self._predicting(teacher, label_views * frame_pixels) for teacher in teachers
        )
        crop_pixels = plan.steps * plan.round.batch_size * plan.crop_size(data) ** 2
        training = crop_pixels * (
            model.multiply_adds / self._speed.training + _SECONDS_PER_CROP_PIXEL
        )
        training += plan.steps * model.trained_parameters * _SECONDS_PER_TRAINED_WEIGHT
        evaluations = plan.evaluation_count + plan.evaluation.at_start
        evaluating = evaluations * self._predicting(model, self._pixels(data.val))
        scoring = self._predicting(model, self._pixels([*data.scored, *data.test]))

        train_views = sum(view.zoom**2 for view in plan.augment.frozen_views(len(data.train)))
        own_pixels = train_views * self._pixels(data.train) + self._pixels([*data.val, *data.test])
        encodings = [(model, own_pixels), *([(model, frame_pixels)] if teachers else [])]
        encodings += [(teacher, label_views * frame_pixels) for teacher in teachers]
        encoding, cached_bytes = self._encoding(encodings)

        seconds = (
            (encoding + labeling + scoring) / self._workers
            + training / self._workers**_WORKER_EXPONENT
            + evaluating
            + math.ceil(twins / self._workers) * (labeling + training + _SECONDS_PER_TWIN)
            + self._starting(model, stages=2 + bool(teachers) + bool(twins))
        )
        weight_bytes = 4 * model.parameters
        label_bytes = frame_pixels * _LABEL_BYTES_PER_PIXEL if teachers else 0
        copies = 2 + (plan.optimizer.kind in ("adam", "muon")) + plan.optimizer.has_target
        # A frozen backbone is in no checkpoint and in no twin.
        trained_bytes = 0 if model.frozen_bytes else weight_bytes
        checkpoint_bytes = weight_bytes + (plan.checkpoints.keep + 1) * copies * trained_bytes
        kept_bytes = 2 * (weight_bytes + twins * trained_bytes) + label_bytes
        return Cost(seconds, kept_bytes, checkpoint_bytes, cached_bytes)

    def _pixels_to_label(self, plan: Plan) -> float:
        frames = len(self._data.unlabeled) + self._workload.pending_frames
        share = min(plan.labeling.max_frames or frames, frames) / max(frames, 1)
        return share * (self._pixels(self._data.unlabeled) + self._pending_pixels)

    def _encoding(self, work: Sequence[Tuple[ModelSummary, float]]) -> Tuple[float, float]:
        """Returns the seconds and bytes of the features that are not cached yet, by pixels."""
        multiply_adds = cached_bytes = 0.0
        for summary, pixels in work:
            if (summary.frozen_multiply_adds, pixels) not in self._cached:
                self._cached.add((summary.frozen_multiply_adds, pixels))
                multiply_adds += summary.frozen_multiply_adds * pixels
                cached_bytes += summary.frozen_bytes * pixels
        return _ATTENTION_FACTOR * multiply_adds / self._speed.inference, cached_bytes

    def _predicting(self, model: ModelSummary, pixels: float) -> float:
        """Returns the seconds of a forward pass, without any frozen backbone."""
        return pixels * (model.multiply_adds / self._speed.inference + _SECONDS_PER_PREDICTED_PIXEL)

    def _starting(self, model: ModelSummary, stages: int) -> float:
        building = _SECONDS_TO_BUILD_A_FROZEN_BACKBONE if model.frozen_bytes else 0
        return stages * (_SECONDS_PER_STAGE + building) + model.parameters * _SECONDS_PER_PARAMETER

    def _pixels(self, part: Sequence[records.Record]) -> float:
        shapes = (images.working_shape(record.size, self._data.working_size) for record in part)
        return float(sum(map(np.prod, shapes)))
