"""A round's evaluations, its rollbacks, and who took its steps.

The best model and early stopping follow from these alone.
"""

import dataclasses
import itertools
import math
from pathlib import Path
from typing import Collection, List, Optional, Sequence, Tuple

import gin

from naive_student import serialization, settings
from naive_student.estimators.metrics import metric_values

_GIN_MODULE = "naive_student.estimators.history"  # Part of the settings' public gin names.


@gin.configurable("evaluation", module=_GIN_MODULE)
@dataclasses.dataclass(frozen=True)
class Evaluation(settings.Settings):
    """When to score the validation split, and what to conclude.

    Attributes:
      every: The period in steps. None evaluates four times a round.
      at_start: Whether to score the starting weights too. They can then win.
      metric: What chooses, such as 'accuracy', 'loss' or 'iou/<class>'. None takes the task's own:
        'miou', 'pq' or 'accuracy'.
      patience: Stops after this many evaluations in a row without a gain. None never stops early.
      min_delta: The least rise that counts as a gain for `patience`.
      batch_size: The most images in an evaluation batch.
    """

    GIN_NAME = "evaluation"

    every: Optional[int] = None
    at_start: bool = False
    metric: Optional[str] = None
    patience: Optional[int] = None
    min_delta: float = 0.0
    batch_size: int = dataclasses.field(default=4, metadata=settings.NOT_FINGERPRINTED)

    def check(self) -> None:
        self.at_least(1, "every", "patience", "batch_size")
        self.at_least(0, "min_delta")


@dataclasses.dataclass(frozen=True)
class Rollback:
    """From `restored` on, step n takes batch n + `batch_offset`, at `rate_factor` of the rate."""

    step: int
    tensor: str
    samples: Sequence[str]
    restored: int
    batch_offset: int
    rate_factor: float


@dataclasses.dataclass(frozen=True)
class StepMetrics:
    """The metrics of one evaluated checkpoint."""

    step: int
    metrics: metric_values.Metrics


@dataclasses.dataclass(frozen=True)
class _WorkerSteps:
    """How many of the steps up to `step` each worker has taken."""

    step: int
    counts: List[int]


@dataclasses.dataclass(frozen=True)
class _HistoryFile(serialization.StoredRecord):
    FORMAT = "history"

    evaluations: Sequence[StepMetrics] = ()
    rollbacks: Sequence[Rollback] = ()
    worker_steps: Sequence[_WorkerSteps] = ()


class History:
    """The contents of a round's history.json. Every change is on disk before it returns."""

    def __init__(self, model_dir: Path, metric: str) -> None:
        self._path = model_dir / "history.json"
        self._metric = metric
        exists = self._path.exists()
        stored = serialization.read(self._path, _HistoryFile) if exists else _HistoryFile()
        self.evaluations = {entry.step: entry.metrics for entry in stored.evaluations}
        self.rollbacks = list(stored.rollbacks)
        self._worker_steps = {entry.step: entry.counts for entry in stored.worker_steps}

    def _save(self) -> None:
        evaluations = [StepMetrics(*entry) for entry in sorted(self.evaluations.items())]
        worker_steps = [_WorkerSteps(*entry) for entry in self._worker_steps.items()]
        serialization.write(self._path, _HistoryFile(evaluations, self.rollbacks, worker_steps))

    def add_evaluation(self, step: int, found: metric_values.Metrics) -> None:
        self.evaluations[step] = found
        self._save()

    def discard_after(self, last: int) -> None:
        """Drops the evaluations of an abandoned branch."""
        self.evaluations = {step: found for step, found in self.evaluations.items() if step <= last}
        self._worker_steps = {step: n for step, n in self._worker_steps.items() if step <= last}
        self._save()

    def worker_steps(self, step: int) -> List[int]:
        """Returns each worker's steps up to a checkpoint. Any not noted are the chief's."""
        noted = max((other for other in self._worker_steps if other <= step), default=0)
        chief, *others = self._worker_steps.get(noted, [0])
        return [chief + step - noted, *others]

    def add_worker_steps(self, step: int, start: int, since: Sequence[int]) -> None:
        """Takes the counts from `start` to `step`. The number of workers may have changed."""
        pairs = itertools.zip_longest(self.worker_steps(start), since, fillvalue=0)
        self._worker_steps[step] = [before + now for before, now in pairs]
        self._save()

    def best(self, among: Collection[int]) -> Optional[int]:
        """Returns the best evaluated step of those given. The earliest wins a tie."""
        steps = sorted(step for step in among if step in self.evaluations)
        merits = [
            metric_values.selection_score(self.evaluations[step], self._metric) for step in steps
        ]
        return steps[merits.index(max(merits))] if steps else None

    def should_stop_early(self, patience: Optional[int], min_delta: float) -> bool:
        record, waited = -math.inf, 0
        for _, found in sorted(self.evaluations.items()):
            merit = metric_values.selection_score(found, self._metric)
            record, waited = (merit, 0) if merit > record + min_delta else (record, waited + 1)
        return patience is not None and waited >= patience

    def _in_force(self, step: int) -> Optional[Rollback]:
        return next(
            (rollback for rollback in reversed(self.rollbacks) if rollback.restored <= step), None
        )

    def batch_at(self, step: int) -> int:
        """Returns the number of the batch for a step, counted from 0."""
        rollback = self._in_force(step)
        return step + (rollback.batch_offset if rollback else 0)

    def rate_factors(self) -> List[Tuple[int, float]]:
        return [(rollback.restored, rollback.rate_factor) for rollback in self.rollbacks]

    def add_rollback(
        self,
        step: int,
        tensor: str,
        samples: Sequence[str],
        restored: int,
        rate_factor: float,
        drawn: int = 0,
    ) -> None:
        """Skips the batches from `restored` through the `step`-th, or a later `drawn`-th."""
        previous = self._in_force(step - 1)
        factor = rate_factor * (previous.rate_factor if previous else 1)
        offset = self.batch_at(max(step, drawn) - 1) + 1 - restored
        self.rollbacks.append(Rollback(step, tensor, samples, restored, offset, factor))
        self._save()
