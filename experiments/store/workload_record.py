"""workload.json: what a run of a user's own `model_fn` knows of its code, data and graphs."""

import dataclasses
from typing import Dict, List, Optional, Sequence

from naive_student.base import serialization
from naive_student.estimators.custom.mixing import Column
from naive_student.estimators.custom.pseudo_labeling import LabelForm
from naive_student.estimators.metrics.metric_values import Objective


@dataclasses.dataclass(frozen=True)
class StudentFacts:
    """What the inputs of a round with a label stage have shown.

    Attributes:
      batch_size: The most rows in one of the training input's first batches.
      label_form: That of its labels, if they are one tensor.
      columns: Those of the examples that the label stage stores, by name.
      batches: How many the unlabelled input has, if that is known.
    """

    batch_size: int
    label_form: Optional[LabelForm]
    columns: Dict[str, Column]
    batches: Optional[int] = None


@dataclasses.dataclass(frozen=True)
class RoundFacts:
    """What building one round's graphs has shown.

    Attributes:
      shapes: Of the variables that a warm start loads, by name.
      parameters: The number of trainable values.
      metric: The one that chooses.
      higher_is_better: Its direction.
      eval_steps: By split: the most batches in an evaluation, or None for all.
      has_export: Whether the model can be exported.
      trains_alone: Whether the workers of the present cluster cannot share its batches.
      student: None for a round without a label stage.
      idle_functions: The gin names of the functions for students that this round never calls.
    """

    shapes: Dict[str, List[int]]
    parameters: int
    metric: str
    higher_is_better: bool
    eval_steps: Dict[str, Optional[int]]
    has_export: bool
    trains_alone: bool = False
    student: Optional[StudentFacts] = None
    idle_functions: Sequence[str] = ()

    @property
    def objective(self) -> Objective:
        """The metric with its direction."""
        return Objective(self.metric, self.higher_is_better)


@dataclasses.dataclass(frozen=True)
class WorkloadRecord(serialization.StoredRecord):
    """It stands in a run in place of data.json.

    Attributes:
      rounds: By name.
      code: Digests of the user's modules, and of the functions of a calling script.
      data_dir: An absolute path, if the run has one.
      data_listing: A digest of the names and sizes of the files there, in a run that has no
        data_files.json.
      changed: The changes in code or data that the user has accepted since the training began.
    """

    FORMAT = "workload"

    rounds: Dict[str, RoundFacts]
    code: Dict[str, str]
    data_dir: Optional[str] = None
    data_listing: Optional[str] = None
    changed: Sequence[str] = ()
