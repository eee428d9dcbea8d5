"""The gin settings of an experiment, its rounds, and a sweep over them."""

import dataclasses
import itertools
import re
from typing import Dict, List, Mapping, Optional, Sequence, Tuple, Union

import gin

from naive_student.base import errors, settings
from naive_student.estimators.methods import base as methods
from naive_student.estimators.networks.network import Network
from naive_student.estimators.tasks import base, semantic

BEST = "best"
PRETRAINED = "pretrained"
PREVIOUS = "previous"


@gin.configurable("sweep")
@dataclasses.dataclass(frozen=True)
class Sweep(settings.Settings):
    """Each trial is run once for each seed and fold.

    Attributes:
      space: By binding, a [list] of choices, or a range as (low, high) or (low, high, 'log').
      method: 'grid', 'random' or 'tpe'.
      trials: How many to run. None takes the whole grid, or 20.
      seeds: Values of `experiment.seed`. None leaves it as it is.
      folds: Cross-validates on this many folds of the train labels.
      sampler_seed: Decides the random draws of the search.
    """

    GIN_NAME = "sweep"

    space: Optional[dict] = None
    method: str = "grid"
    trials: Optional[int] = None
    seeds: Optional[Sequence[int]] = None
    folds: Optional[int] = None
    sampler_seed: int = 0

    def check(self) -> None:
        self.one_of("method", ("grid", "random", "tpe"))
        self.at_least(1, "trials")
        self.at_least(2, "folds")
        self.require("sampler_seed", 0 <= self.sampler_seed < 2**31, f"from 0 to {2**31 - 1}")
        distinct = self.seeds is None or 0 < len(set(self.seeds)) == len(self.seeds)
        self.require("seeds", distinct, "one or more seeds, without repeats")

    def repeats(self) -> Dict[str, List[str]]:
        """Returns the bindings of each run of a trial, by the suffix of its folder's name."""
        seeds = {f"_seed_{seed}": [f"experiment.seed = {seed}"] for seed in self.seeds or ()}
        folds = {
            f"_fold_{fold}": [f"dataset.folds = {self.folds}", f"dataset.fold = {fold}"]
            for fold in range(self.folds or 0)
        }
        return {
            seed + fold: [*seeds.get(seed, ()), *folds.get(fold, ())]
            for seed, fold in itertools.product(seeds or [""], folds or [""])
        }


@gin.configurable("experiment")
@dataclasses.dataclass(frozen=True)
class Experiment(settings.Settings):
    """What holds for the whole run.

    Attributes:
      rounds: The names, in order. Each is a gin scope.
      seed: Decides the first weights, the order of samples and every augmentation.
      step_scale: Multiplies every round's steps and periods.
      always_promote: Whether each round replaces the best, even if it scores lower.
      patience: Skips the remaining students after this many in a row have not beaten the best.
      controls: Whether to add a control round for each student network.
      data_terms: Who made the data and how it may be used, for the model card.
      twin_folds: If the data has no validation split, each round trains on every label, and is
        scored by cross-validation on this many folds. None holds out a share for good, and so does
        setting `dataset.val_fraction`, `evaluation.patience` or `evaluation.at_start`. 0 trains
        on every label, and scores nothing on them.
      accept_changes: Says that edits of your code or data files leave the model and its scores as
        they are, so that a run or a sweep can be resumed or evaluated. It is never stored.
    """

    GIN_NAME = "experiment"

    rounds: Sequence[str] = ()
    seed: int = 0
    step_scale: float = 1.0
    always_promote: bool = False
    patience: Optional[int] = None
    controls: bool = False
    data_terms: Optional[str] = None
    twin_folds: Optional[int] = None
    accept_changes: bool = False

    def check(self) -> None:
        self.require("seed", 0 <= self.seed < 2**31, f"from 0 to {2**31 - 1}")
        self.require("step_scale", self.step_scale > 0, "above 0")
        self.at_least(1, "patience")
        is_valid = not self.twin_folds or self.twin_folds >= 2
        self.require("twin_folds", is_valid, "at least 2, or 0 for no scores")
        names = [name.lower() for name in self.rounds]
        self.require("rounds", len(set(names)) == len(names), "without repeats")
        usable = all(
            re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name not in (BEST, PRETRAINED)
            for name in names
        )
        self.require(
            "rounds", usable, f"names like 'student_1', other than '{BEST}' and '{PRETRAINED}'"
        )


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Round(settings.Settings):
    """One Estimator's training.

    Attributes:
      network: @Network(), set up by `Network.*` in the round's scope.
      task: @Semantic(), @Panoptic(), @Classification(), or a Task of your own.
      teacher: The earlier round, or 'best', that labels the unlabelled data. Or the path of a run,
        of another run's round, or of an export. None uses none. A list of these labels together, by
        the mean of their scores.
      warm_start_from: 'pretrained', an earlier round, 'best', the path of a run or a checkpoint,
        or None for random weights. 'previous' is the last earlier round that has this network
        and task, or 'pretrained' if there is none.
      steps: How many batches to train on. None takes 500 times the fourth root of the images.
        Raising it makes a round that has trained go on.
      batch_size: Crops in a batch.
      labeled_share: The share of a student's batch that has human labels.
      method: @Distillation(), @MeanTeacher(), @Adversarial() or your own. None trains plainly.
      twins: How many folds get a fold model. None takes all for which its teachers have one. With
        0 the round has no val score, unless the data has a validation split.
      preferred: Whether it replaces the best round so far where the scores cannot tell the two
        apart. Otherwise it must be clearly better.
      working_size: The shorter side to which its network shrinks larger images, if that is less
        than `dataset.working_size`.
    """

    network: Network = dataclasses.field(default_factory=Network)
    task: base.Task = dataclasses.field(default_factory=semantic.Semantic)
    # What these two resolve to is fingerprinted, by content.
    teacher: Union[str, Sequence[str], None] = dataclasses.field(
        default=None, metadata=settings.NOT_FINGERPRINTED
    )
    warm_start_from: Optional[str] = dataclasses.field(
        default=PRETRAINED, metadata=settings.NOT_FINGERPRINTED
    )
    steps: Optional[int] = 1000
    batch_size: int = 8
    labeled_share: float = 0.25
    method: Optional[methods.Method] = None
    twins: Optional[int] = dataclasses.field(default=None, metadata=settings.NOT_FINGERPRINTED)
    preferred: bool = dataclasses.field(default=True, metadata=settings.NOT_FINGERPRINTED)
    working_size: Optional[int] = None

    def check(self) -> None:
        self.at_least(1, "steps", "batch_size")
        self.at_least(0, "twins")
        self.at_least(16, "working_size")
        self.require("labeled_share", 0 <= self.labeled_share < 1, "from 0 up to, but not, 1")

        self.require("teacher", self.teacher is None or bool(self.teacher), "None, or name a round")

    def idle_settings(self) -> Dict[str, str]:
        idle = {}
        if not self.teacher:
            names = "labeling", "augment.cutmix", "experiment.patience"
            idle.update(dict.fromkeys(names, "there is no teacher"))
        if not self.uses_unlabeled:
            names = "unlabeled", "Round.labeled_share", "augment.pseudo_color"
            idle.update(dict.fromkeys(names, "no unlabelled frames are used"))
        if self.warm_start_from != PRETRAINED:
            idle["ResNet.weights"] = idle["MobileNetV3.weights"] = (
                "no pretrained weights are loaded"
            )
        return idle

    @property
    def teachers(self) -> List[str]:
        """The rounds that label for this one, as written."""
        return [self.teacher] if isinstance(self.teacher, str) else list(self.teacher or ())

    @property
    def sources(self) -> List[str]:
        """Its teachers and its warm start, as written."""
        return list(filter(None, [*self.teachers, self.warm_start_from]))

    @property
    def uses_unlabeled(self) -> bool:
        """Whether its batches hold unlabelled frames, with or without a teacher."""
        return bool(self.teacher or (self.method and self.method.READS_UNLABELED))

    @property
    def batch_counts(self) -> Tuple[int, int]:
        """The labelled and the pseudo-labelled crops in a batch."""
        if not self.uses_unlabeled:
            return self.batch_size, 0
        at_least = 1 if self.labeled_share else 0
        labeled = max(round(self.batch_size * self.labeled_share), at_least)
        labeled = min(labeled, self.batch_size - 1)
        return labeled, self.batch_size - labeled


@gin.configurable("labeling")
@dataclasses.dataclass(frozen=True)
class Labeling(settings.Settings):
    """How a round's teacher labels: the views that it averages, and what is kept.

    Attributes:
      scales: Multiples of the working size.
      flip: Whether to add each one's mirror image.
      threshold: Labels with less confidence become void. One number, or some by class name. A
        Workload's classes are named '0', '1' and so on.
      keep_share: The share of the examples, those with the highest mean confidence, to train on.
      max_frames: The most frames to label: those that differ most from one another, or a
        Workload's first examples. None: all.
      held_out: How many of the labelled frames, up to a fifth, the student does not train on. They
        measure its agreement with its teachers.
    """

    GIN_NAME = "labeling"

    scales: Sequence[float] = (1.0,)
    flip: bool = True
    threshold: Union[float, Mapping[str, float]] = 0.0
    keep_share: float = 1.0
    max_frames: Optional[int] = None
    held_out: int = 0

    def check(self) -> None:
        self.at_least(0, "held_out")
        in_range = bool(self.scales) and all(0 < scale <= 4 for scale in self.scales)
        self.require("scales", in_range, "one or more numbers above 0 and up to 4")
        threshold = self.threshold
        values = threshold.values() if isinstance(threshold, Mapping) else [threshold]
        self.require("threshold", all(0 <= value < 1 for value in values), "from 0 to below 1")
        self.require("keep_share", 0 < self.keep_share <= 1, "above 0 and at most 1")
        self.at_least(1, "max_frames")

    def thresholds(self, class_names: Sequence[str]) -> List[float]:
        """Returns each class's confidence threshold, in id order."""
        if not isinstance(self.threshold, Mapping):
            return [self.threshold] * len(class_names)
        errors.check_classes("labeling.threshold", self.threshold, class_names)
        return [self.threshold.get(name, 0.0) for name in class_names]


@gin.configurable("checkpoints")
@dataclasses.dataclass(frozen=True)
class CheckpointOptions(settings.Settings):
    """How often to save, and so how much work a kill can cost.

    Attributes:
      every: The period of saves, in steps. Each evaluation saves too. For a Workload, the default
        is a quarter of the round, from 100 to 1,000 steps.
      keep: How many of the newest to keep, besides the best.
    """

    GIN_NAME = "checkpoints"

    every: int = 100
    keep: int = 2

    def check(self) -> None:
        self.at_least(1, "every")
        self.at_least(2, "keep")


@gin.configurable("rollback")
@dataclasses.dataclass(frozen=True)
class RollbackOptions(settings.Settings):
    """What to do about a NaN or an infinity.

    Attributes:
      max_tries: How often a round may go back to a checkpoint before it gives up.
      rate_factor: Multiplies the learning rate each time.
    """

    GIN_NAME = "rollback"

    max_tries: int = 3
    rate_factor: float = 0.5

    def check(self) -> None:
        self.at_least(0, "max_tries")
        self.require("rate_factor", 0 < self.rate_factor <= 1, "above 0 and at most 1")
