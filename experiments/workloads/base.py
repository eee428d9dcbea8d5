"""The `Workload` interface, through which the runner and the trainers reach a model and its data.

A workload is one kind of problem, such as image segmentation or a user's own Estimator.
"""

import abc
from pathlib import Path
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.distribution.base import Distribution
from naive_student.estimators.estimator import ModelFunction
from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.estimators.tasks.model import Shapes
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.planning.planner import DatasetFacts, Plan
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.experiments.store.stage_records import Fingerprint, LabelResult, ScoreResult

InputFunction = Callable[..., Any]


class DataChanges(NamedTuple):
    """How a workload's data differs from what a run was started with.

    Attributes:
      descriptions: What has changed, in words, by key of the fingerprint.
      retraining_keys: A change in one of these calls for a new run that starts from the old model.
      variables_to_skip: What such a run cannot take over, as values of `warm_start.skip`.
      cautions: Lines about such a run.
      upgrade_note: Why the data may differ although its files do not, if the run is from an earlier
        release.
      goes_on: Whether such a run takes --previous_run.
      warm_starts: Whether it may start from the old weights.
    """

    descriptions: Dict[str, str]
    retraining_keys: Sequence[str]
    variables_to_skip: List[str]
    cautions: List[str]
    upgrade_note: Optional[str] = None
    goes_on: bool = False
    warm_starts: bool = True


class TrainingSetup(abc.ABC):
    """One round's `model_fn` and `input_fn`s, inside its training process.

    Attributes:
      KEEPS_WHOLE_CHECKPOINT: Whether the best weights are all variables, and not those in `shapes`.
      shapes: Of the variables that the training graph has, without the optimizer's.
      eval_input_fn: Gives the validation data once.
    """

    KEEPS_WHOLE_CHECKPOINT = False

    shapes: Shapes
    eval_input_fn: InputFunction

    @abc.abstractmethod
    def model_fn(
        self,
        hooks: Sequence[tf.train.SessionRunHook],
        rate_factors: Sequence[Tuple[int, float]],
        distribution: Optional[Distribution],
    ) -> ModelFunction:
        """Returns the `model_fn`.

        Args:
          hooks: The trainer's, to run after the NaN guard.
          rate_factors: The rollbacks' cuts to the learning rate, as (first step, factor).
          distribution: How the training is shared. None trains on one device.
        """

    @abc.abstractmethod
    def train_input_fn(
        self,
        start: int,
        stop: int,
        batch_at: Callable[[int], int],
        distribution: Optional[Distribution],
    ) -> InputFunction:
        """Returns the input for the steps from `start` up to `stop`.

        Args:
          start: The checkpoint's step.
          stop: The round's last step.
          batch_at: Gives each step's batch number. A rollback makes it skip some.
          distribution: Says which part of each batch this process takes.
        """

    @abc.abstractmethod
    def warm_start_source(self) -> Tuple[Path, Dict[str, str]]:
        """Returns the checkpoint to start from, and its name for each variable to load."""

    @abc.abstractmethod
    def sample_names(self, batch_number: int) -> List[str]:
        """Names the samples of a batch, for the message about a NaN."""

    @abc.abstractmethod
    def input_failure(self) -> Optional[Exception]:
        """Returns any exception from the input code, which TensorFlow passes on only as text."""

    def explain(self, error: tf.errors.OpError) -> Exception:
        """Returns the exception to raise for one of TensorFlow's. It may be a `Diverged`."""
        return self.input_failure() or error

    def metrics_of(self, eval_result: Mapping[str, Any]) -> Metrics:
        """Turns what `Estimator.evaluate` returns into plain values."""
        return estimators.metrics_of(eval_result)

    def lowers_rate(self) -> bool:
        """Whether the `model_fn` follows the rollbacks' cuts to the learning rate."""
        return True

    def divergence_advice(self, model_dir: Path) -> str:
        """Says what to do when rollbacks have not helped."""
        return (
            f"Check those samples. Then raise rollback.max_tries, or delete {model_dir} and lower "
            "optimizer.learning_rate or set optimizer.clip_norm."
        )

    def was_stopped_by_hook(self) -> Optional[bool]:
        """Whether a hook, and not the input's end, has ended the last attempt. None if unknown."""
        return None

    def early_end_advice(self) -> str:
        """Says what to do when the input has ended before the round."""
        return "Run the same command again."

    def frozen_weights(self) -> Mapping[str, np.ndarray]:
        """Returns the model's weights that are not in the training graph, by name."""
        return {}

    def weak_spots(self, metrics: Metrics) -> str:
        """Returns a remark to follow an evaluation's main metric, such as the weakest classes."""
        return ""


class Workload(abc.ABC):
    """A kind of model together with one run's data.

    The parent process checks and fingerprints with it. Each stage's process builds it again, and
    calls the method for that stage.

    Attributes:
      HAS_LABEL_STAGE: Whether a teacher labels data ahead of its student's training. Only such a
        workload needs the methods about labels.
    """

    HAS_LABEL_STAGE = True

    # In the parent process.

    @abc.abstractmethod
    def facts(self) -> DatasetFacts:
        """Returns what the plans depend on, such as the counts that set the default steps."""

    @abc.abstractmethod
    def variable_shapes(self, plan: Plan) -> Shapes:
        """Returns the shapes of a round's variables by name, without opening a session."""

    @abc.abstractmethod
    def fingerprint(self, stage: str, plan: Plan) -> Fingerprint:
        """Returns what a stage's result depends on, besides the weights of other rounds."""

    @abc.abstractmethod
    def changes_since(self, run: RunDir) -> DataChanges:
        """Compares the data with what a run has recorded."""

    @abc.abstractmethod
    def pretrained_source(self, plan: Plan) -> Optional[str]:
        """Returns the hub name or the file that 'pretrained' stands for, if there is one."""

    @abc.abstractmethod
    def check_pretrained(self, plan: Plan, path: Path) -> None:
        """Raises InputError if that source's file does not fit the round's model."""

    @abc.abstractmethod
    def check_checkpoint(self, plan: Plan, prefix: Path, loaded: Sequence[str]) -> None:
        """Raises InputError if the `loaded` variables, whose shapes fit, mean something else."""

    @abc.abstractmethod
    def sample_paths(self) -> List[Path]:
        """Returns a few of the files that every worker must be able to open."""

    def edited_files(self) -> List[str]:
        """Names the files that stages read, and that have been edited since the command began."""
        return []

    def is_shared(self, stage: str, plan: Plan) -> bool:
        """Whether every worker takes part in a stage, and not the chief alone."""
        return True

    def labels_are_intact(self, plan: Plan, folder: RoundDir) -> bool:
        """Whether a round's pseudo-labels are as its teacher wrote them. Refuses edited ones."""
        raise NotImplementedError

    def remove_labels(self, folder: RoundDir) -> None:
        """Deletes a round's pseudo-labels. Refuses edited ones."""
        raise NotImplementedError

    def label_warnings(self, folder: RoundDir, previous: Optional[RoundDir]) -> List[str]:
        """Compares a round's pseudo-labels with the last student's, or else the human labels."""
        raise NotImplementedError

    @abc.abstractmethod
    def model_card(self, run: RunDir, round_name: str) -> str:
        """Returns the Markdown page that travels with a round's export."""

    # In a stage's process.

    def label(self, context: Context) -> Optional[LabelResult]:
        """Has the teachers label the unlabelled data. Only the chief has a result."""
        raise NotImplementedError

    @abc.abstractmethod
    def training_setup(self, context: Context) -> TrainingSetup:
        """Prepares the round's training. Every worker gets the same."""

    @abc.abstractmethod
    def export_and_score(self, context: Context) -> Optional[ScoreResult]:
        """Writes the SavedModel of the round's best weights. Only the chief has its scores."""

    def of_twin(self, fold: int) -> "Workload":
        """Returns the workload without one of the folds that its `facts` count."""
        raise NotImplementedError
