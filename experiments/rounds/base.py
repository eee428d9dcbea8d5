"""The `Workload` interface, through which the commands and the stages reach a model and its data.

A workload is one kind of problem: the image tasks, or a user's own Estimator. `kinds` chooses one.
"""

import abc
from pathlib import Path
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base.compat import tf
from naive_student.base.migrations import JsonObject
from naive_student.base.output_folders import OutputFolder
from naive_student.estimators.distribution.base import Distribution
from naive_student.estimators.estimator import ModelFunction
from naive_student.estimators.metrics import metric_values
from naive_student.estimators.metrics.metric_values import Metrics, Objective
from naive_student.estimators.tasks.model import Shapes
from naive_student.experiments.console import Console, Reporter
from naive_student.experiments.planning import code_digests
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.inputs import Inputs
from naive_student.experiments.planning.planner import DatasetFacts, Plan
from naive_student.experiments.rounds.context import Context
from naive_student.experiments.rounds.label_statistics import Nouns
from naive_student.experiments.rounds.profiling import Profile
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.experiments.store.stage_records import (
    ExportResult,
    Fingerprint,
    LabelResult,
    ScoreResult,
    TrainRecord,
)

InputFunction = Callable[..., Any]


class DataChanges(NamedTuple):
    """How a workload's data differs from what a run was started with.

    Attributes:
      descriptions: What has changed, in words, by key of the fingerprint.
      retraining_keys: A change in one of these calls for a new run, with --previous_run.
      variables_to_skip: What such a run cannot take over, as values of `warm_start.skip`.
      upgrade_note: Why the data may differ although its files do not, if the run is from an earlier
        release.
      warm_starts: Whether it may start from the old weights.
    """

    descriptions: Mapping[str, str] = {}
    retraining_keys: Sequence[str] = ()
    variables_to_skip: Sequence[str] = ()
    upgrade_note: Optional[str] = None
    warm_starts: bool = True


class Request(NamedTuple):
    """What a command asks a workload to be prepared for.

    Attributes:
      inputs: The flags that name the data.
      config: The gin configuration, which is applied.
      run: The run directory, which need not exist yet.
      mode: The cluster's, or '' without one.
      workers: How many processes compute.
      previous_run: The run to go on from, if any.
      is_dry_run: Whether to leave out slow work that only training needs.
      teachers: The SavedModel of each teacher from outside the run, by its name in `Round.teacher`.
      in_this_process: Whether to start no other process, so that a debugger sees all.
      rerun: The rounds that are to be trained again.
    """

    inputs: Inputs
    config: Config
    run: RunDir
    mode: str = ""
    workers: int = 1
    previous_run: Optional[Path] = None
    is_dry_run: bool = False
    teachers: Mapping[str, Path] = {}
    in_this_process: bool = False
    rerun: Sequence[str] = ()

    def started_training(self, name: str) -> Optional[TrainRecord]:
        """Returns the record of a round that has taken steps, unless it is to be trained again."""
        return None if name in self.rerun else self.run.round(name).started_training()

    def has_trained(self) -> bool:
        """Whether any round has such a record."""
        return any(map(self.started_training, self.run.round_names()))


class Attempt(NamedTuple):
    """One try at training a round, from its start, a checkpoint or a rollback.

    Attributes:
      start: The checkpoint's step.
      stop: The step to end on.
      batch_at: Gives each step's batch number. A rollback makes it skip some.
      rate_factors: The rollbacks' cuts to the learning rate, as (first step, factor).
      hooks: The trainer's, to run after the NaN guard.
      distribution: How the training is shared. None trains on one device.
    """

    start: int
    stop: int
    batch_at: Callable[[int], int]
    rate_factors: Sequence[Tuple[int, float]]
    hooks: Sequence[tf.train.SessionRunHook] = ()
    distribution: Optional[Distribution] = None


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
    def model_fn(self, attempt: Attempt) -> ModelFunction:
        """Returns the `model_fn`."""

    @abc.abstractmethod
    def train_input_fn(self, attempt: Attempt) -> InputFunction:
        """Returns this process's part of the batches for the attempt's steps."""

    @abc.abstractmethod
    def warm_start_source(self) -> Tuple[Path, Dict[str, str]]:
        """Returns the checkpoint to start from, and its name for each variable to load."""

    @abc.abstractmethod
    def explain(self, error: tf.errors.OpError) -> Exception:
        """Returns the exception to raise for one of TensorFlow's. It may be a `Diverged`."""

    def sample_names(self, batch_number: int) -> List[str]:
        """Names the samples of a batch, where they have names, for the message about a NaN."""
        return []

    def metrics_of(self, eval_result: Mapping[str, Any]) -> Metrics:
        """Turns what `Estimator.evaluate` returns into plain values."""
        return metric_values.of_eval_result(eval_result)

    def describe_evaluation(self, plan: Plan, metrics: Metrics) -> str:
        """Returns the words that the terminal shows for one."""
        score = plan.objective.formatted(metric_values.flatten(metrics).get(plan.metric))
        return f"{plan.evaluated_split} {plan.metric} {score}{metric_values.weakest(metrics)}"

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


class Workload(abc.ABC):
    """A kind of model together with one run's data.

    The parent process checks and fingerprints with it. Each stage's process reads it back from the
    run, and calls the method for that stage.

    Attributes:
      NOUNS: What messages call a label and an example.
      DEBUG_BINDINGS: Those that keep its stages short under --debug.
      EXPORTS_FIRST: Whether scoring takes so long that the export is a stage of its own before it.
    """

    NOUNS: Nouns
    DEBUG_BINDINGS: Sequence[str]
    EXPORTS_FIRST = False

    # For the commands.

    @classmethod
    @abc.abstractmethod
    def prepare(cls, request: Request, console: Console) -> "Workload":
        """Reads and checks the data and the rounds, or raises InputError."""

    @classmethod
    @abc.abstractmethod
    def stored_in(cls, run: RunDir) -> "Workload":
        """Returns the workload as `store` has written it."""

    @classmethod
    @abc.abstractmethod
    def check(
        cls, inputs: Inputs, config: Config, output_dir: Optional[Path], console: Console
    ) -> JsonObject:
        """Does what `api.check` does."""

    @classmethod
    @abc.abstractmethod
    def evaluate(
        cls,
        model: models.Choice,
        data_dir: Optional[Path],
        split: Optional[str],
        bindings: Sequence[str],
        console: Console,
    ) -> JsonObject:
        """Does what `api.evaluate` does."""

    @classmethod
    @abc.abstractmethod
    def export(
        cls,
        saved_model: Path,
        outputs: OutputFolder,
        with_onnx: bool,
        size: Optional[str],
        console: Console,
    ) -> None:
        """Does what `api.export` does, into a folder that is locked."""

    @classmethod
    @abc.abstractmethod
    def load(cls, saved_model: Path, precision: str, reporter: Reporter) -> Any:
        """Does what `api.load` does."""

    @abc.abstractmethod
    def score_checkpoint(
        self, run: RunDir, folder: RoundDir, prefix: Path, split: str, reporter: Reporter
    ) -> Tuple[Metrics, Sequence[Objective]]:
        """Scores one of a round's or a fold model's checkpoints, with the run's own settings.

        Returns:
          The metrics, and the main ones among them.

        Raises:
          DamagedCheckpoint: If it is half written, or is pruned before it is loaded.
        """

    @abc.abstractmethod
    def profile(self, plan: Plan, seconds: float) -> Profile:
        """Times a round's input and step in this process, for about `seconds` each."""

    @abc.abstractmethod
    def describe(self, plan: Plan) -> Tuple[str, str]:
        """Returns a few words each for a round's network and for its batch."""

    def estimate_seconds(self, plans: Sequence[Plan]) -> Dict[str, float]:
        """Returns roughly how long each round will take on one worker, where that can be told."""
        return {}

    @abc.abstractmethod
    def score_columns(self, plan: Plan, splits: Sequence[str]) -> List[Tuple[str, Objective]]:
        """Chooses the splits and metrics of the table of results, given the splits with scores."""

    def data_remark(self, inputs: Inputs) -> str:
        """Returns what the title of that table must say about the data."""
        return ""

    @abc.abstractmethod
    def next_commands(self, run: RunDir, inputs: Inputs) -> List[List[str]]:
        """Returns the words of some commands to try on a finished run."""

    @classmethod
    def bound_files(cls) -> List[str]:
        """Lists the data files that the gin bindings name, by their absolute paths."""
        return []

    def check_trials_can_be_ranked(self, plans: Sequence[Plan]) -> None:  # noqa: B027
        """Refuses a sweep whose scores would put its trials in a meaningless order."""

    # For the runner.

    @abc.abstractmethod
    def store(self, run: RunDir, changed: Sequence[str]) -> None:
        """Writes all that the stages need of it. The user has accepted the `changed_inputs`."""

    def changed_inputs(self, run: RunDir, config: Config) -> List[str]:
        """Names what has been edited since a run began to train, and is in no fingerprint."""
        return code_digests.changed(run.code_digests(), config.code)

    def unknown_keys(self) -> Sequence[str]:
        """Returns the keys of the fingerprints whose values a dry run has not worked out."""
        return ()

    def devices(self, plan: Plan) -> Sequence[str]:
        """Returns the devices that a lone process trains on. None or one is the default."""
        return ()

    @abc.abstractmethod
    def facts(self) -> DatasetFacts:
        """Returns what the plans depend on, such as the counts that set the default steps."""

    @abc.abstractmethod
    def variable_shapes(self, plan: Plan) -> Shapes:
        """Returns the shapes of a round's variables by name, without opening a session."""

    @abc.abstractmethod
    def fingerprint(self, stage: str, plan: Plan) -> Fingerprint:
        """Returns what a stage's result depends on, besides the weights of other rounds."""

    def changes_since(self, run: RunDir) -> DataChanges:
        """Compares the data with what a run has recorded."""
        return DataChanges()

    def pretrained_source(self, plan: Plan) -> Optional[str]:
        """Returns the hub name or the file that 'pretrained' stands for, if there is one."""
        return None

    def check_pretrained(self, plan: Plan, path: Path) -> None:  # noqa: B027
        """Raises InputError if that source's file does not fit the round's model."""

    def check_checkpoint(self, plan: Plan, prefix: Path, loaded: Sequence[str]) -> None:  # noqa: B027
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

    @abc.abstractmethod
    def labels_are_intact(self, plan: Plan, folder: RoundDir) -> bool:
        """Whether a round's pseudo-labels are as its teacher wrote them. Refuses edited ones."""

    @abc.abstractmethod
    def remove_labels(self, folder: RoundDir) -> None:
        """Deletes a round's pseudo-labels. Refuses edited ones."""

    @abc.abstractmethod
    def human_label_counts(self, plan: Plan) -> Sequence[int]:
        """Returns how many of a student's human labels each class has."""

    @abc.abstractmethod
    def model_card(self, run: RunDir, round_name: str) -> str:
        """Returns the Markdown page that travels with a round's export."""

    # For the stages.

    @abc.abstractmethod
    def label(self, context: Context) -> Optional[LabelResult]:
        """Has the teachers label the unlabelled data. Only the chief has a result."""

    @abc.abstractmethod
    def training_setup(self, context: Context) -> TrainingSetup:
        """Prepares the round's training. Every worker gets the same."""

    @abc.abstractmethod
    def score(self, context: Context) -> Optional[ScoreResult]:
        """Scores the round's SavedModel, and writes it unless EXPORTS_FIRST. The chief returns."""

    def export_round(self, context: Context) -> ExportResult:
        """Writes the SavedModel of the round's best weights, if EXPORTS_FIRST."""
        raise NotImplementedError

    def of_fold(self, fold: int) -> "Workload":
        """Returns the workload without one of the folds that its `facts` count."""
        raise NotImplementedError
