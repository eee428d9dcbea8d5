"""label.json, train.json and the other stages' records: what each was asked to do, and made."""

import dataclasses
from typing import Any, ClassVar, Dict, List, Optional, Sequence, Type

from cattrs import gen

from naive_student.base import serialization
from naive_student.base.serialization import converter
from naive_student.estimators.metrics.metric_values import Metrics

LABEL, TRAIN, EXPORT, CROSS_VALIDATION, SCORE = "label", "train", "export", "twins", "score"

# What a stage's result depends on: settings by their gin names, and inputs by identifiers.
Fingerprint = Dict[str, Any]


@dataclasses.dataclass(frozen=True)
class StageRecord(serialization.StoredRecord):
    """The parent writes it before the stage starts. Once it has a result, the stage is done.

    Attributes:
      STAGE: The stage's name, and the file's.
      fingerprint: Its settings, and digests of its inputs' contents.
      result: What it made.
      seconds: The time spent on it, over all attempts.
      cpu_seconds: The processor time of its processes on the chief's machine.
    """

    FORMAT = "stage"
    FORMAT_VERSION = 2
    STAGE: ClassVar[str]

    fingerprint: Fingerprint
    result: Any = None
    seconds: float = 0.0
    cpu_seconds: float = 0.0


@dataclasses.dataclass(frozen=True)
class LabelResult:
    """What the teachers have labelled. Counts are by class, or one number if there are no classes.

    Attributes:
      frames: How many frames, or examples of a user's own.
      pixels: How many labels have passed `labeling.threshold`.
      kept: How many of the examples are trained on. None in a record that has no further fields.
      class_names: In id order.
      chosen: How many labels those examples have.
      below_threshold: How many labels have not passed.
      confidence: The teachers' mean confidence.
    """

    frames: int
    pixels: List[int]
    kept: Optional[int] = None
    class_names: Sequence[str] = ()
    chosen: Sequence[int] = ()
    below_threshold: Sequence[int] = ()
    confidence: float = 0.0


@dataclasses.dataclass(frozen=True)
class LabelRecord(StageRecord):
    """The record of a teacher's labelling."""

    STAGE = LABEL

    result: Optional[LabelResult] = None


@dataclasses.dataclass(frozen=True)
class TrainResult:
    """A round's finished training.

    Attributes:
      steps: How many were taken, which is fewer than planned after an early stop.
      worker_steps: How many of them each worker took.
      best_step: That of the checkpoint which was kept.
      metrics: That checkpoint's, on validation.
      rollbacks: How often it recovered from a NaN.
      digest: Of the kept weights.
    """

    steps: int
    worker_steps: List[int]
    best_step: int
    metrics: Metrics
    rollbacks: int
    digest: str


@dataclasses.dataclass(frozen=True)
class BatchSizeChange:
    """From the checkpoint at `step` on, an unfinished round was resumed with another batch size."""

    step: int
    old: int
    new: int


# Its keys in JSON are 'from' and 'to', and the first cannot name a field.
_JSON_KEYS: Any = {"old": gen.override(rename="from"), "new": gen.override(rename="to")}
converter.register_structure_hook(
    BatchSizeChange, gen.make_dict_structure_fn(BatchSizeChange, converter, **_JSON_KEYS)
)
converter.register_unstructure_hook(
    BatchSizeChange, gen.make_dict_unstructure_fn(BatchSizeChange, converter, **_JSON_KEYS)
)


@dataclasses.dataclass(frozen=True)
class TrainRecord(StageRecord):
    """The record of a round's training.

    Attributes:
      warm_start_from: 'pretrained', a round's name, or a path as the user wrote it.
      weights_source: The same, but for pretrained weights their hub name or file.
      batch_size_changes: In order.
      earlier: The result that it had, while a finished round is being made longer.
    """

    STAGE = TRAIN

    result: Optional[TrainResult] = None
    warm_start_from: Optional[str] = None
    weights_source: Optional[str] = None
    batch_size_changes: Sequence[BatchSizeChange] = ()
    earlier: Optional[TrainResult] = None


@dataclasses.dataclass(frozen=True)
class ExportResult:
    """The digest of a SavedModel."""

    digest: str


@dataclasses.dataclass(frozen=True)
class ExportRecord(StageRecord):
    """The record of exporting a round's best weights. Without one, its score stage has exported."""

    STAGE = EXPORT

    result: Optional[ExportResult] = None


@dataclasses.dataclass(frozen=True)
class FoldModelsResult:
    """The digest of each fold model's weights, by fold."""

    digests: List[str]


@dataclasses.dataclass(frozen=True)
class FoldModelsRecord(StageRecord):
    """twins.json: the record of cross-validation. Each fold model has its own records too."""

    STAGE = CROSS_VALIDATION

    result: Optional[FoldModelsResult] = None


@dataclasses.dataclass(frozen=True)
class ScoreResult:
    """What scoring an export has found.

    Attributes:
      metrics: By split. There is no 'val' without a validation split or fold models.
      ms_per_image: Its latency, if it takes images.
      digest: The export's.
      agreement: The deciding metric against its teachers' labels of the held-out frames.
    """

    metrics: Dict[str, Metrics]
    ms_per_image: Optional[float]
    digest: str
    agreement: Optional[float] = None


@dataclasses.dataclass(frozen=True)
class ScoreRecord(StageRecord):
    """The record of scoring a round's export."""

    STAGE = SCORE

    result: Optional[ScoreResult] = None


BY_STAGE: Dict[str, Type[StageRecord]] = {
    LABEL: LabelRecord,
    TRAIN: TrainRecord,
    EXPORT: ExportRecord,
    CROSS_VALIDATION: FoldModelsRecord,
    SCORE: ScoreRecord,
}
