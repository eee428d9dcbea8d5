"""results.json: a run's finished rounds with their scores, and which one is exported."""

import dataclasses
import statistics
from typing import Dict, List, NamedTuple, Optional, Sequence

from naive_student.base import serialization
from naive_student.estimators.metrics import metric_values
from naive_student.experiments.store.stage_records import BatchSizeChange, LabelResult

VALIDATION_SPLIT, CROSS_VALIDATION = "validation_split", "twins"
# Where there is no val score.
PENDING, NOT_SCORED = "pending", "none"
# What has decided whether a round is promoted.
BY_SCORE, BY_RECIPE = "score", "recipe"


@dataclasses.dataclass(frozen=True)
class ScoredBy:
    """How a round's `metrics.val` was made.

    Attributes:
      method: 'validation_split', which also chose the checkpoint, or 'twins', which
        stands for cross-validation. Without a score it is 'pending', or for good 'none'.
      images: How many were scored, if that is known.
      twins: How many fold models, each trained without the images of its fold.
    """

    method: str = VALIDATION_SPLIT
    images: Optional[int] = None
    twins: int = 0


@dataclasses.dataclass(frozen=True)
class PseudoLabelCounts:
    """How many examples were labelled and trained on, and the labels of each class in those."""

    total: int
    kept: int
    classes: Dict[str, int]

    @classmethod
    def of(cls, result: Optional[LabelResult]) -> "Optional[PseudoLabelCounts]":
        """Returns None for a round that has no label stage, or whose record does not say."""
        if result is None or result.kept is None:
            return None
        return cls(result.frames, result.kept, dict(zip(result.class_names, result.chosen)))


@dataclasses.dataclass(frozen=True)
class RoundResult:
    """One round that has an export. docs/reliability.md describes the fields, which are public."""

    name: str
    teacher: Optional[str]
    warm_start_from: Optional[str]
    steps: int
    worker_steps: List[int]
    best_step: int
    stopped_early: bool
    rollbacks: int
    batch_size_changes: Sequence[BatchSizeChange]
    seconds: float
    ms_per_image: Optional[float]
    promoted: bool
    control_of: Optional[str]
    metrics: Dict[str, metric_values.Metrics]
    cpu_seconds: Optional[float] = None
    scored_by: ScoredBy = ScoredBy()
    decided_by: str = BY_SCORE
    pseudo_labels: Optional[PseudoLabelCounts] = None
    val_interval: Optional[List[float]] = None
    test_interval: Optional[List[float]] = None
    agreement: Optional[float] = None

    def score(self, split: str, metric: str) -> Optional[float]:
        """Returns a metric such as 'miou' or 'iou/sky', or None if that split does not have it."""
        return metric_values.flatten(self.metrics.get(split, {})).get(metric)

    def formatted_range(self, split: str, objective: metric_values.Objective) -> str:
        """Returns the deciding metric's range on 'val' or 'test', as in '58.1 to 66.0', or ''."""
        interval = self.test_interval if split == "test" else self.val_interval
        return " to ".join(map(objective.formatted, interval or ()))

    @property
    def fairest_split(self) -> str:
        """'test' if there is one, and otherwise 'val'."""
        return "test" if "test" in self.metrics else "val"


@dataclasses.dataclass(frozen=True)
class Results(serialization.StoredRecord):
    """The finished rounds, in order."""

    FORMAT = "results"

    exported_round: str
    rounds: List[RoundResult]
    skipped_rounds: List[str]

    def round(self, name: str) -> RoundResult:
        """Returns the finished round of that name."""
        return next(result for result in self.rounds if result.name == name)

    def comparisons_with_controls(self, objective: metric_values.Objective) -> List[str]:
        """Says for each student that has a control which of the two is better, and by how much."""
        sentences = []
        for control in (result for result in self.rounds if result.control_of):
            student, split = self.round(str(control.control_of)), control.fairest_split
            ours, theirs = (result.metrics.get(split, {}) for result in (student, control))
            if not (ours and theirs):
                sentences.append(f"{student.name} and its control have no score to compare.")
                continue
            gain = objective.score(ours) - objective.score(theirs)
            verb = "beats" if gain > 0 else "is worse than" if gain < 0 else "does not beat"
            values = (objective.formatted(one.get(objective.metric)) for one in (ours, theirs))
            sentences.append(
                f"{student.name} {verb} its control, which had only the labels: {split} "
                f"{objective.metric} {' against '.join(values)}, on one seed."
                + (f" To use the control, give --round={control.name}." if gain < 0 else "")
            )
        return sentences


class MeanAndDeviation(NamedTuple):
    """A mean, and the sample standard deviation. Either is None if there are too few values."""

    mean: Optional[float]
    deviation: Optional[float]

    @classmethod
    def of(cls, values: Sequence[Optional[float]]) -> "MeanAndDeviation":
        """Leaves out the values that are None."""
        known = [value for value in values if value is not None]
        mean = statistics.mean(known) if known else None
        return cls(mean, statistics.stdev(known) if len(known) > 1 else None)

    def formatted(self, objective: metric_values.Objective) -> str:
        """Returns text such as '61.2 ± 0.4'."""
        return " ± ".join(objective.formatted(value) for value in self if value is not None) or "-"
