"""What scoring keeps for the report: example images, the confusion matrix and bootstrap scores.

With these, a report needs neither the data nor the model.
"""

import dataclasses
import functools
import operator
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import files, serialization
from naive_student.estimators.metrics import metric_values
from naive_student.estimators.tasks import base
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import segments
from naive_student.input_fns.media import images

_INDEX = "details.json"
_EXAMPLES = 4
_DISPUTES, _DISPUTES_DRAWN = 10, 3
_RESAMPLES = 400
# The resamples of fewer images are too much alike, and would give a confident interval.
MIN_IMAGES_FOR_INTERVAL = 10
# More images than this are dealt into as many groups, whose resamples vary by as much.
_MAX_GROUPS = 256
_STANDARD_ERRORS = 1.645  # Each way, for a range of 90%.
# The share of a fold model's mistakes that its round may not make, with every clip's labels.
_MISTAKES_OF_FEWER_LABELS = 0.17

Interval = Tuple[float, float]


@dataclasses.dataclass(frozen=True)
class SplitSummary:
    """One split's scoring.

    Attributes:
      images: How many were scored.
      metric: The task's main one.
      resampled: That metric on each bootstrap resample of the images.
      confusion: Counts as [true class, predicted class], if the task has such.
      deciding: The same as `resampled` for `evaluation.metric`, by its name, if that is another.
    """

    images: int
    metric: str
    resampled: List[Optional[float]]
    confusion: Optional[List[List[int]]]
    deciding: Dict[str, List[Optional[float]]] = dataclasses.field(default_factory=dict)

    def interval(
        self, metric: str, score: Optional[float], by_fold_models: bool
    ) -> Optional[Interval]:
        """Returns the range in which a score on more images of the same kind is likely to lie.

        It comes from the bootstrap's standard error. Fold models have had fewer labels than their
        round, so their range reaches further up.

        Returns:
          None for the loss, or if there are too few images.
        """
        resampled = self.resampled if metric == self.metric else self.deciding.get(metric, [])
        known = [value for value in resampled if value is not None]
        if score is None or not known or self.images < MIN_IMAGES_FOR_INTERVAL:
            return None
        # Resamples cannot vary if every image is right, or wrong. One more image could differ.
        below = _STANDARD_ERRORS * (float(np.std(known)) or 1 / self.images)
        above = below + (_MISTAKES_OF_FEWER_LABELS * (1 - score) if by_fold_models else 0)
        return round(max(score - below, 0.0), 5), round(min(score + above, 1.0), 5)

    def gain_interval(self, baseline: "SplitSummary") -> Optional[Interval]:
        """Returns the paired 95% bootstrap interval of this score less a baseline's.

        Returns:
          None if the two were scored differently, or on too few images.
        """
        is_paired = (self.metric, self.images) == (baseline.metric, baseline.images)
        pairs = zip(self.resampled, baseline.resampled)
        gains = [own - other for own, other in pairs if own is not None and other is not None]
        if not (is_paired and gains) or self.images < MIN_IMAGES_FOR_INTERVAL:
            return None
        low, high = np.percentile(gains, [2.5, 97.5])
        return float(low), float(high)


@dataclasses.dataclass(frozen=True)
class Example:
    """A validation image's name and score, and the file of each panel, such as 'prediction'."""

    name: str
    score: float
    panels: Dict[str, str]


@dataclasses.dataclass(frozen=True)
class Dispute:
    """A label that the model, which never saw it, disagrees with.

    Attributes:
      example: Its score is the share of the labelled pixels in dispute, each weighed by the model's
        confidence. Only the first few have panels.
      labeled_as: The class that most of those pixels have.
      predicted_as: The class that the model gives them.
    """

    example: Example
    labeled_as: str
    predicted_as: str


@dataclasses.dataclass(frozen=True)
class PartScore:
    """The main metric on some of the validation images."""

    images: int
    score: Optional[float]


@dataclasses.dataclass(frozen=True)
class Artifacts(serialization.StoredRecord):
    """details.json.

    Attributes:
      same: The examples that every round shows.
      worst: This round's worst.
      val: The scoring of that split, like `test`, if the round was scored on it.
      disputes: The validation labels that look most wrong, the worst first.
      of_first_run: In a run that goes on from others, the score on `Data.first_scored`.
    """

    FORMAT = "eval_artifacts"

    same: List[Example]
    worst: List[Example]
    val: Optional[SplitSummary]
    test: Optional[SplitSummary] = None
    disputes: Sequence[Dispute] = ()
    of_first_run: Optional[PartScore] = None


class _Drawing(NamedTuple):
    name: str
    score: float
    panels: Dict[str, np.ndarray]


class Collector:
    """Follows the scoring of one split, in bounded memory."""

    def __init__(
        self,
        task: base.Task,
        classes: base.Classes,
        split: Sequence[records.Record],
        with_examples: bool,
        first_scored: Sequence[str] = (),
        deciding_metric: Optional[str] = None,
    ) -> None:
        self._deciding_metric = deciding_metric or task.MAIN_METRICS[0]
        self._task = task
        self._classes = classes
        self._with_examples = with_examples
        self._group_numbers = iter(np.random.RandomState(0).permutation(len(split)) % _MAX_GROUPS)
        self._group_tallies = [task.empty_tally(classes) for _ in split[:_MAX_GROUPS]]
        self._same_names = {split[n * len(split) // _EXAMPLES].name for n in range(_EXAMPLES)}
        self._image_count = len(split)
        self.same: List[_Drawing] = []
        self.worst: List[_Drawing] = []
        self.disputed: List[Tuple[_Drawing, str, str]] = []
        self._first_scored = set(first_scored).intersection(record.name for record in split)
        self._first_tally = task.empty_tally(classes)

    def add(self, record: records.Record, sample: base.Arrays, tally: Any) -> None:
        """Takes an image's record, its prediction with 'image' and 'truth', and its counts."""
        self._group_tallies[next(self._group_numbers)] += tally
        if not self._with_examples:
            return
        if record.name in self._first_scored:
            self._first_tally += tally
        self._add_dispute(record.name, sample)
        score = self._task.rate(sample, self._classes)
        is_bad = len(self.worst) < _EXAMPLES or score < self.worst[-1].score
        if is_bad or record.name in self._same_names:
            drawing = _Drawing(record.name, score, self._task.panels(sample, self._classes))
            if record.name in self._same_names:
                self.same.append(drawing)
            self.worst = sorted([*self.worst, drawing], key=lambda drawn: drawn.score)[:_EXAMPLES]

    def _add_dispute(self, name: str, sample: base.Arrays) -> None:
        truth = segments.classes_of(sample["truth"])
        predicted = np.broadcast_to(sample["labels"], truth.shape)
        differs = (truth != predicted) & (truth != spec.VOID) & (predicted < len(self._classes))
        if not differs.any():
            return
        confidence = np.broadcast_to(sample.get("confidence", 1.0), truth.shape)[differs]
        confidence = np.nan_to_num(confidence)  # A diverged model is sure of nothing.
        pairs = np.bincount(truth[differs].astype(np.intp) * 256 + predicted[differs], confidence)
        share = float(pairs.sum() / np.count_nonzero(truth != spec.VOID))
        is_drawn = sum(other.score >= share for other, *_ in self.disputed) < _DISPUTES_DRAWN
        drawing = _Drawing(
            name, share, self._task.panels(sample, self._classes) if is_drawn else {}
        )
        labeled_as, predicted_as = (self._classes[i].name for i in divmod(int(pairs.argmax()), 256))
        self.disputed.append((drawing, labeled_as, predicted_as))
        self.disputed = sorted(self.disputed, key=lambda entry: -entry[0].score)[:_DISPUTES]

    def score_of_first_run(self) -> Optional[PartScore]:
        """Returns the score on the images of `first_scored`, if there were any."""
        if not self._first_scored:
            return None
        metrics = self._task.metrics(self._first_tally, self._classes)
        return PartScore(len(self._first_scored), metrics[self._task.MAIN_METRICS[0]])

    def total(self) -> Any:
        """Returns the summed counts, for `task.metrics`."""
        return functools.reduce(operator.add, self._group_tallies)

    def deciding_score(self, tally: Any) -> Optional[float]:
        """Returns the deciding metric of some counts, or None if they do not give it."""
        metrics = metric_values.flatten(self._task.metrics(tally, self._classes))
        return metrics.get(self._deciding_metric)

    def summary(self, heartbeat: Callable[[], None]) -> SplitSummary:
        """Bootstraps the main metric. Every round draws the same resamples, so they are paired."""
        task, tallies, main = self._task, self._group_tallies, self._task.MAIN_METRICS[0]
        resampled: Dict[str, List[Optional[float]]] = {main: [], self._deciding_metric: []}
        for draw in np.random.RandomState(1).randint(len(tallies), size=(_RESAMPLES, len(tallies))):
            total = functools.reduce(operator.add, (tallies[group] for group in draw))
            metrics = metric_values.flatten(task.metrics(total, self._classes))
            for name, scores in resampled.items():
                score = metrics.get(name)
                scores.append(None if score is None else round(score, 5))
            heartbeat()
        confusion = task.confusion(self.total())
        counts = None if confusion is None else confusion.tolist()
        return SplitSummary(self._image_count, main, resampled.pop(main), counts, resampled)


def write(folder: Path, splits: Dict[str, Collector], heartbeat: Callable[[], None]) -> None:
    """Writes the folder in one step, from the collectors of 'val' and 'test', where they exist."""
    summaries = {split: collector.summary(heartbeat) for split, collector in splits.items()}
    with files.replacing(folder) as temporary:
        if "val" not in splits:
            serialization.write(temporary / _INDEX, Artifacts([], [], None, summaries.get("test")))
            return
        val = splits["val"]
        drawings = [
            drawing if rank < _DISPUTES_DRAWN else drawing._replace(panels={})
            for rank, (drawing, _, _) in enumerate(val.disputed)
        ]
        examples = _write_examples(temporary, "disputed", drawings)
        artifacts = Artifacts(
            _write_examples(temporary, "same", val.same),
            _write_examples(temporary, "worst", val.worst),
            summaries["val"],
            summaries.get("test"),
            [Dispute(example, *entry[1:]) for example, entry in zip(examples, val.disputed)],
            val.score_of_first_run(),
        )
        serialization.write(temporary / _INDEX, artifacts)


def read(folder: Path) -> Optional[Artifacts]:
    """Returns None for a round that was scored without them."""
    return serialization.read_if_exists(folder / _INDEX, Artifacts)


def _write_examples(folder: Path, prefix: str, drawings: Sequence[_Drawing]) -> List[Example]:
    examples = []
    for number, drawing in enumerate(drawings):
        file_names = {panel: f"{prefix}{number}_{panel}.jpg" for panel in drawing.panels}
        for panel, file_name in file_names.items():
            images.write(folder / file_name, drawing.panels[panel], "JPEG", quality=80)
        examples.append(Example(drawing.name, drawing.score, file_names))
    return examples
