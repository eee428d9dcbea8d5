"""The settings of an experiment and its rounds, resolved from gin into plain values."""

import dataclasses
import re
from typing import Callable, List, Mapping, NamedTuple, Optional, Sequence, Tuple, Union

import gin

from naive_student import errors, settings
from naive_student.estimators import history, updates
from naive_student.estimators.methods import base as methods
from naive_student.estimators.model import Model
from naive_student.estimators.networks.network import BACKBONE, Network
from naive_student.estimators.tasks import base, semantic
from naive_student.estimators.warm_start import WarmStart
from naive_student.experiments.runtime import Runtime
from naive_student.hooks import image_summaries
from naive_student.input_fns import cells, records
from naive_student.input_fns.augment import Augment
from naive_student.input_fns.batches import TrainBatches

BEST = "best"
PRETRAINED = "pretrained"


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
    """

    GIN_NAME = "experiment"

    rounds: Sequence[str] = ()
    seed: int = 0
    step_scale: float = 1.0
    always_promote: bool = False
    patience: Optional[int] = None
    controls: bool = False
    data_terms: Optional[str] = None

    def check(self) -> None:
        self.require("seed", 0 <= self.seed < 2**31, f"from 0 to {2**31 - 1}")
        self.require("step_scale", self.step_scale > 0, "above 0")
        self.at_least(1, "patience")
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
      teacher: The earlier round, or 'best', that labels the unlabelled frames. None uses none.
        A list of rounds labels together, by the mean of their scores.
      warm_start_from: 'pretrained', an earlier round, 'best', the path of a run or a checkpoint,
        or None for random weights.
      steps: How many batches to train on. None takes 500 times the fourth root of the images.
      batch_size: Crops in a batch.
      labeled_share: The share of a student's batch that has human labels.
      method: @Distillation(), @MeanTeacher(), @Adversarial() or your own. None trains plainly.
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

    def check(self) -> None:
        self.at_least(1, "steps", "batch_size")
        self.require("labeled_share", 0 <= self.labeled_share < 1, "from 0 up to, but not, 1")

        self.require("teacher", self.teacher is None or bool(self.teacher), "None, or name a round")

    @property
    def teachers(self) -> List[str]:
        return [self.teacher] if isinstance(self.teacher, str) else list(self.teacher or ())

    @property
    def uses_unlabeled(self) -> bool:
        return bool(self.teacher or (self.method and self.method.READS_UNLABELED))

    @property
    def batch_counts(self) -> Tuple[int, int]:
        """The labelled and the pseudo-labelled crops in a batch."""
        if not self.uses_unlabeled:
            return self.batch_size, 0
        wanted = max(round(self.batch_size * self.labeled_share), int(self.labeled_share > 0))
        labeled = min(wanted, self.batch_size - 1)
        return labeled, self.batch_size - labeled


@gin.configurable("labeling")
@dataclasses.dataclass(frozen=True)
class Labeling(settings.Settings):
    """How a round's teacher labels: the views that it averages, and what is kept.

    Attributes:
      scales: Multiples of the working size.
      flip: Whether to add each one's mirror image.
      threshold: Pixels with less confidence become void. One number, or some by class name.
      keep_share: The share of the frames, those with the highest mean confidence, to train on.
    """

    GIN_NAME = "labeling"

    scales: Sequence[float] = (1.0,)
    flip: bool = True
    threshold: Union[float, Mapping[str, float]] = 0.0
    keep_share: float = 1.0

    def check(self) -> None:
        in_range = bool(self.scales) and all(0 < scale <= 4 for scale in self.scales)
        self.require("scales", in_range, "one or more numbers above 0 and up to 4")
        given = self.threshold
        values = given.values() if isinstance(given, Mapping) else [given]
        self.require("threshold", all(0 <= value < 1 for value in values), "from 0 to below 1")
        self.require("keep_share", 0 < self.keep_share <= 1, "above 0 and at most 1")

    def thresholds(self, class_names: Sequence[str]) -> List[float]:
        """Returns each class's least confidence."""
        if not isinstance(self.threshold, Mapping):
            return [self.threshold] * len(class_names)
        for name in self.threshold:
            if name not in class_names:
                raise errors.InputError(
                    f"labeling.threshold names '{name}', which is no class. "
                    f"{errors.suggest(name, class_names)}"
                )
        return [self.threshold.get(name, 0.0) for name in class_names]


@gin.configurable("checkpoints")
@dataclasses.dataclass(frozen=True)
class Saving(settings.Settings):
    """How much work a kill can cost.

    Attributes:
      every: The period of saves, in steps. Each evaluation saves too.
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
class RollingBack(settings.Settings):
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


class Amount(NamedTuple):
    """How many images there are to train on. The defaults stand in until the data is read."""

    labeled: int = 16
    unlabeled: int = 0

    @classmethod
    def of(cls, data: records.Data, pending_frames: int = 0) -> "Amount":
        return cls(len(data.train), len(data.unlabeled) + pending_frames)

    def steps(self, taught: bool) -> int:
        return 100 * round(5 * (self.labeled + taught * self.unlabeled) ** 0.25)


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that gin says about one round, with `step_scale` applied.

    A control has no gin scope of its own, and takes that of the round whose settings it has.
    """

    name: str
    scope: str
    seed: int
    round: Round
    optimizer: updates.Optimizer
    augment: Augment
    labeling: Labeling
    warm_start: WarmStart
    evaluation: history.Evaluation
    saving: Saving
    rolling_back: RollingBack
    pictures: image_summaries.Choice
    runtime: Runtime
    control_of: Optional[str] = None

    @property
    def metric(self) -> str:
        return self.evaluation.metric or self.round.task.MAIN_METRICS[0]

    @property
    def steps(self) -> int:
        assert self.round.steps is not None, "`plan` fills it in"
        return self.round.steps

    @property
    def evaluate_every(self) -> int:
        return self.evaluation.every or -(-self.steps // 4)

    @property
    def evaluation_count(self) -> int:
        return -(-self.steps // self.evaluate_every)

    @property
    def method(self) -> methods.Method:
        return self.round.method or methods.Method()

    def crop_side(self, data: records.Data) -> int:
        """A task that answers once for an image must see all of it."""
        if self.round.task.DENSE:
            return self.augment.crop_side(data.side)
        return self.augment.crop_size or max(data.side, 16)

    def batches(
        self,
        data: records.Data,
        pseudo: Sequence[records.Record],
        features: Optional[cells.Features],
        scores: Callable,
    ) -> TrainBatches:
        return TrainBatches(
            data,
            pseudo,
            self.round.batch_counts,
            dataclasses.replace(self.augment, crop_size=self.crop_side(data)),
            self.seed,
            self.name,
            self.round.task.USES_INSTANCES,
            features,
            scores if self.method.reads_stored_scores else None,
        )

    def model(self, data: records.Data) -> Model:
        network = self.round.network
        skipped = any(name.partition("/")[0] == BACKBONE for name in self.warm_start.skip)
        has_weights = self.round.warm_start_from is not None and not skipped
        backbone = network.backbone.fitted(data.side, has_weights)
        network = dataclasses.replace(network, backbone=backbone)
        return Model(network, self.round.task, base.Domain.of(data))


def plan(name: str, amount: Amount = Amount()) -> Plan:  # noqa: B008  It is immutable.
    experiment = Experiment()

    def scaled(steps: int) -> int:
        return max(1, round(steps * experiment.step_scale))

    with gin.config_scope(name):
        options, evaluation, saving = Round(), history.Evaluation(), Saving()
        steps = options.steps or amount.steps(options.uses_unlabeled)
        return Plan(
            name=name,
            scope=name,
            seed=experiment.seed,
            round=dataclasses.replace(options, steps=scaled(steps)),
            optimizer=updates.Optimizer(),
            augment=Augment(),
            labeling=Labeling(),
            warm_start=WarmStart(),
            evaluation=dataclasses.replace(
                evaluation, every=evaluation.every and scaled(evaluation.every)
            ),
            saving=dataclasses.replace(saving, every=scaled(saving.every)),
            rolling_back=RollingBack(),
            pictures=image_summaries.Choice(),
            runtime=Runtime(),
        )


def plans(amount: Amount = Amount()) -> List[Plan]:  # noqa: B008
    """Resolves every round, and checks that each leans only on earlier ones."""
    names = list(Experiment().rounds)
    if not names:
        raise errors.InputError(
            "experiment.rounds names no round. Start your gin file with include 'default.gin', or "
            "put --gin_file=default.gin before it."
        )
    found = []
    for place, name in enumerate(names):
        with errors.prefixed(f"Round {name}"):
            found.append(plan(name, amount))
            earlier = [*names[:place], *[BEST] * bool(place)]
            options = found[-1].round
            found[-1].method.check_round(options.task, found[-1].optimizer, bool(options.teacher))
            if found[-1].method.READS_UNLABELED and (
                options.teacher or not options.batch_counts[0]
            ):
                raise errors.InputError(
                    f"@{type(options.method).__name__}() trains on labelled and unlabelled crops, "
                    "with no teacher. Set Round.teacher = None, Round.labeled_share above 0, and "
                    "Round.batch_size to 2 or more."
                )
            links = [("teacher", teacher) for teacher in options.teachers]
            for setting, value in [*links, ("warm_start_from", options.warm_start_from)]:
                if value in (*names, BEST) and value not in earlier:
                    raise errors.InputError(
                        f"Round.{setting} is '{value}', but no such round comes before it. "
                        "Reorder experiment.rounds."
                    )
            for teacher in options.teachers:
                if teacher not in earlier:
                    raise errors.InputError(
                        f"Round.teacher is '{teacher}', which is not in experiment.rounds. "
                        f"{errors.suggest(teacher, earlier)}"
                    )
    return found
