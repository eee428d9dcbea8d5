"""A round's history.json: its evaluations, its rollbacks after a NaN, and each worker's steps.

The best model and early stopping follow from these alone.
"""

import dataclasses
import itertools
import math
from pathlib import Path
from typing import Collection, Dict, List, Optional, Sequence, Tuple

import gin

from naive_student.base import serialization, settings
from naive_student.estimators.metrics import metric_values


@gin.configurable("evaluation")
@dataclasses.dataclass(frozen=True)
class Evaluation(settings.Settings):
    """When to score the validation split, how to choose the best checkpoint, and when to stop.

    Attributes:
      every: The period in steps. None evaluates four times a round.
      at_start: Whether to score the starting weights too. They can then win.
      metric: The one that chooses the best checkpoint, such as 'accuracy', 'loss' or 'iou/<class>'.
        None takes the task's own: 'miou', 'pq' or 'accuracy'.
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

    def idle_settings(self) -> Dict[str, str]:
        return {} if self.patience else {"evaluation.min_delta": "evaluation.patience is not set"}


@dataclasses.dataclass(frozen=True)
class Rollback:
    """A return to an earlier checkpoint, after training has diverged.

    Attributes:
      step: The step that diverged, counted from 1.
      tensor: The name of the first tensor that was not finite.
      samples: The names in that step's batch.
      restored: The step of the checkpoint that training went back to.
      batch_offset: From there on, step n takes batch n + `batch_offset`.
      rate_factor: And the learning rate is multiplied by this, which includes earlier rollbacks'.
    """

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
    """The contents of a round's history.json. Every change is on disk before it returns.

    Attributes:
      evaluations: The validation metrics, by step.
      rollbacks: Oldest first.
    """

    def __init__(
        self, model_dir: Path, metric: str, higher_is_better: Optional[bool] = None
    ) -> None:
        """Reads the file, if there is one. The other arguments are `selection_score`'s."""
        self._path = model_dir / "history.json"
        self._ranking = metric, higher_is_better
        stored = serialization.read_if_exists(self._path, _HistoryFile) or _HistoryFile()
        self.evaluations = {row.step: row.metrics for row in stored.evaluations}
        self.rollbacks = list(stored.rollbacks)
        self._worker_steps = {row.step: row.counts for row in stored.worker_steps}

    def _save(self) -> None:
        evaluations = [StepMetrics(*row) for row in sorted(self.evaluations.items())]
        worker_steps = [_WorkerSteps(*row) for row in self._worker_steps.items()]
        serialization.write(self._path, _HistoryFile(evaluations, self.rollbacks, worker_steps))

    def add_evaluation(self, step: int, metrics: metric_values.Metrics) -> None:
        """Records the validation metrics of a step's checkpoint."""
        self.evaluations[step] = metrics
        self._save()

    def discard_after(self, last: int) -> None:
        """Drops what is recorded of the steps after `last`, which a kill or a rollback undid."""
        self.evaluations = {step: m for step, m in self.evaluations.items() if step <= last}
        self._worker_steps = {step: n for step, n in self._worker_steps.items() if step <= last}
        self._save()

    def worker_steps(self, step: int) -> List[int]:
        """Returns each worker's steps up to a checkpoint. Any not recorded are the chief's."""
        last_recorded = max((saved for saved in self._worker_steps if saved <= step), default=0)
        chief, *workers = self._worker_steps.get(last_recorded, [0])
        return [chief + step - last_recorded, *workers]

    def add_worker_steps(self, step: int, start: int, counts: Sequence[int]) -> None:
        """Records each worker's steps from `start` to `step`. There may be more or fewer now."""
        pairs = itertools.zip_longest(self.worker_steps(start), counts, fillvalue=0)
        self._worker_steps[step] = [before + since for before, since in pairs]
        self._save()

    def _score_at(self, step: int) -> float:
        return metric_values.selection_score(self.evaluations[step], *self._ranking)

    def _can_rank(self) -> bool:
        metric = self._ranking[0]
        return all(metric_values.can_rank(metrics, metric) for metrics in self.evaluations.values())

    def best(self, among: Collection[int]) -> Optional[int]:
        """Returns the best evaluated step among these, or None.

        The earliest wins a tie. Where the scored images let the metric tell nothing, the last wins.
        """
        steps = sorted(step for step in among if step in self.evaluations)
        if not steps:
            return None
        return max(steps, key=self._score_at) if self._can_rank() else steps[-1]

    def should_stop_early(self, patience: Optional[int], min_delta: float) -> bool:
        """Whether the last `patience` evaluations all failed to gain more than `min_delta`."""
        best_score, waited = -math.inf, 0
        for score in map(self._score_at, sorted(self.evaluations)):
            waited += 1
            if score > best_score + min_delta:
                best_score, waited = score, 0
        return patience is not None and waited >= patience and self._can_rank()

    def _rollback_in_force(self, step: int) -> Optional[Rollback]:
        begun = [rollback for rollback in self.rollbacks if rollback.restored <= step]
        return begun[-1] if begun else None

    def batch_at(self, step: int) -> int:
        """Returns the number of the batch for a step, both counted from 0."""
        rollback = self._rollback_in_force(step)
        return step + (rollback.batch_offset if rollback else 0)

    def rate_factors(self) -> List[Tuple[int, float]]:
        """Returns the rollbacks' cuts to the learning rate, as (first step, factor)."""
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
        """Records a rollback, which skips all batches that were used since the checkpoint.

        Args:
          step: The step that diverged, counted from 1.
          tensor: The name of the first tensor that was not finite.
          samples: The names in that step's batch.
          restored: The step of the checkpoint that training goes back to.
          rate_factor: Multiplies the learning rate, on top of earlier rollbacks.
          drawn: A later step up to which asynchronous workers may have used batches.
        """
        previous = self._rollback_in_force(step - 1)
        factor = rate_factor * (previous.rate_factor if previous else 1)
        offset = self.batch_at(max(step, drawn) - 1) + 1 - restored
        self.rollbacks.append(Rollback(step, tensor, samples, restored, offset, factor))
        self._save()
