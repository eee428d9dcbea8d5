"""The `Workload.*` settings, which bind a user's own `model_fn` and `input_fn`s."""

import dataclasses
import math
import re
from typing import Callable, Optional

import gin

from naive_student.base import errors, settings
from naive_student.experiments.planning import rounds

DEFAULT_ROUND = "main"  # The only round, unless `experiment.rounds` lists others.

# The groups and single settings that a user's own Estimator takes.
SETTINGS_TAKEN = {
    *("Workload", "experiment", "warm_start", "optimizer", "checkpoints", "rollback", "runtime"),
    *("cluster", "sweep", "dataset.fold", "dataset.folds"),
    *(f"Round.{name}" for name in ("teacher", "warm_start_from", "steps", "batch_size")),
    *(f"evaluation.{name}" for name in ("every", "at_start", "patience", "min_delta")),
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


def _not_trained_with() -> Optional[Callable]:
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
    """

    GIN_NAME = "Workload"

    model_fn: Optional[Callable] = None
    train_input_fn: Optional[Callable] = None
    eval_input_fn: Optional[Callable] = None
    test_input_fn: Optional[Callable] = _not_trained_with()
    serving_input_receiver_fn: Optional[Callable] = _not_trained_with()
    metric: str = "loss"
    higher_is_better: bool = False
    eval_steps: Optional[int] = None
    params: Optional[dict] = None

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
    options.require("teacher", len(options.teachers) < 2, "one round for a Workload")
    options.require("method", options.method is None, "None for a Workload")
    if "every" in gin.get_bindings(rounds.CheckpointOptions):
        return checkpoints
    # A small model takes a hundred steps in the time of a few saves.
    quarter = math.ceil((options.steps or 0) / 4)
    return dataclasses.replace(checkpoints, every=min(max(quarter, checkpoints.every), 1000))


def is_bound_in(gin_text: str) -> bool:
    """Whether some gin text binds any of these settings."""
    return bool(re.search(r"^\s*(\w+[/.])*Workload\.\w+\s*=", gin_text, re.MULTILINE))
