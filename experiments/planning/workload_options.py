"""The `Workload.*` settings, which bind a user's own `model_fn` and `input_fn`s."""

import dataclasses
import math
import re
from typing import Any, Callable, Optional

import gin

from naive_student.base import errors, settings
from naive_student.experiments.planning import rounds

DEFAULT_ROUND = "main"  # The only round, unless `experiment.rounds` lists others.

# The groups and single settings that a user's own Estimator takes.
SETTINGS_TAKEN = {
    *("Workload", "warm_start", "optimizer", "checkpoints", "rollback", "image_summaries"),
    *("cluster", "sweep", "dataset.fold", "dataset.folds"),
    *(f"experiment.{name}" for name in ("rounds", "seed", "step_scale", "always_promote")),
    *(f"experiment.{name}" for name in ("patience", "controls", "accept_changes")),
    *(f"runtime.{name}" for name in ("threads", "stall_seconds", "max_restarts")),
    *(f"Round.{name}" for name in ("teacher", "warm_start_from", "steps", "batch_size")),
    *(f"evaluation.{name}" for name in ("every", "at_start", "patience", "min_delta")),
}
# The functions and the other settings that only a round with a label stage takes.
STUDENT_FUNCTIONS = "unlabeled_input_fn", "pseudo_label_fn", "augment_fn"
STUDENT_SETTINGS = {
    *(f"Workload.{name}" for name in (*STUDENT_FUNCTIONS, "void_label")),
    *(f"labeling.{name}" for name in ("threshold", "keep_share", "max_frames")),
    "Round.labeled_share",
}
# The keys of `params` that a run fills in, each with what sets it.
_SOURCE_OF_PARAM = {
    "round": "experiment.rounds",
    "seed": "experiment.seed",
    "steps": "Round.steps",
    "batch_size": "Round.batch_size",
    "data_dir": "--data_dir",
    "teacher": "Round.teacher",
    "fold": "dataset.fold",
    "folds": "dataset.folds",
    "worker": "--workers",
    "workers": "--workers",
    "rate_factor": "rollback.rate_factor",
}


def _not_in_every_fingerprint() -> Any:
    return dataclasses.field(default=None, metadata=settings.NOT_FINGERPRINTED)


@gin.configurable("Workload")
@dataclasses.dataclass(frozen=True)
class WorkloadOptions(settings.Settings):
    """Your own Estimator code, in place of the image tasks.

    Attributes:
      model_fn: Takes `features`, and any of `labels`, `mode`, `params` and `config`.
      train_input_fn: Takes any of `mode`, `params`, `config` and `start_step`.
      eval_input_fn: Gives the validation data, which chooses checkpoints, rounds and trials.
      test_input_fn: Gives data that only scores each round's best checkpoint.
      serving_input_receiver_fn: The export's input. With None it takes the features of
        `eval_input_fn`.
      metric: What chooses: 'loss', or a key of `eval_metric_ops`.
      higher_is_better: That metric's direction.
      eval_steps: The most batches in an evaluation. None takes all, or 100 of an input that is
        known never to end.
      params: Further keys and values for `params`.
      unlabeled_input_fn: Gives batches of features, for one pass. With it, a round's teachers label
        those once, and the labels are mixed into the round's batches.
      pseudo_label_fn: Takes the teacher's `predictions`, and returns labels and their confidence.
        None takes the largest of the `probabilities` or `logits`, or else the predicted values.
      augment_fn: The student's noise. It takes pseudo-labelled `features` and `labels`, and a
        `seed` for the stateless random ops, and returns features and labels.
      void_label: What a doubtful pixel's or token's label becomes. With None, doubtful examples are
        dropped whole.
    """

    GIN_NAME = "Workload"

    model_fn: Optional[Callable] = None
    train_input_fn: Optional[Callable] = None
    eval_input_fn: Optional[Callable] = None
    test_input_fn: Optional[Callable] = _not_in_every_fingerprint()
    serving_input_receiver_fn: Optional[Callable] = _not_in_every_fingerprint()
    metric: str = "loss"
    higher_is_better: bool = False
    eval_steps: Optional[int] = None
    params: Optional[dict] = None
    unlabeled_input_fn: Optional[Callable] = _not_in_every_fingerprint()
    pseudo_label_fn: Optional[Callable] = _not_in_every_fingerprint()
    augment_fn: Optional[Callable] = _not_in_every_fingerprint()
    void_label: Optional[float] = _not_in_every_fingerprint()

    def check(self) -> None:
        self.at_least(1, "eval_steps")
        for name in ("model_fn", "train_input_fn", "eval_input_fn"):
            if getattr(self, name) is None:
                raise errors.InputError(
                    f"Workload.{name} is not set. Bind it, as in Workload.{name} = "
                    f"@my_model.{name}."
                )
        for key in self.params or ():
            if key in _SOURCE_OF_PARAM:
                raise errors.InputError(
                    f"Workload.params has '{key}', which the run fills in. Set it with "
                    f"{_SOURCE_OF_PARAM[key]}."
                )


def checked_round(
    options: rounds.Round, checkpoints: rounds.CheckpointOptions
) -> rounds.CheckpointOptions:
    """Refuses what only an image task's round can have, and returns how often this one saves."""
    options.require("steps", options.steps is not None, "a number for a Workload")
    may_have_several = len(options.teachers) < 2 or WorkloadOptions().unlabeled_input_fn is not None
    options.require("teacher", may_have_several, "one round without Workload.unlabeled_input_fn")
    options.require("method", options.method is None, "None for a Workload")
    if "every" in gin.get_bindings(rounds.CheckpointOptions):
        return checkpoints
    # A small model takes a hundred steps in the time of a few saves.
    quarter = math.ceil((options.steps or 0) / 4)
    return dataclasses.replace(checkpoints, every=min(max(quarter, checkpoints.every), 1000))


def is_bound_in(gin_text: str) -> bool:
    """Whether some gin text binds any of these settings."""
    return bool(re.search(r"^\s*(\w+[/.])*Workload\.\w+\s*=", gin_text, re.MULTILINE))
