"""Resolves gin's settings into one plain Plan for each round."""

import dataclasses
from typing import Callable, List, NamedTuple, Optional, Sequence

import gin

from naive_student import errors
from naive_student.estimators.methods import base as methods
from naive_student.estimators.networks.network import BACKBONE
from naive_student.estimators.tasks import base
from naive_student.estimators.tasks.model import Model
from naive_student.estimators.training import history, updates
from naive_student.estimators.training.warm_start import WarmStart
from naive_student.experiments.planning.rounds import (
    BEST,
    CheckpointOptions,
    Experiment,
    Labeling,
    RollbackOptions,
    Round,
)
from naive_student.experiments.planning.runtime import Runtime
from naive_student.hooks import image_summaries
from naive_student.input_fns import records
from naive_student.input_fns.loading import cached_features
from naive_student.input_fns.loading.augment import Augment
from naive_student.input_fns.loading.batches import TrainBatches


class DatasetSize(NamedTuple):
    """How many images there are to train on. The defaults stand in until the data is read."""

    labeled: int = 16
    unlabeled: int = 0

    @classmethod
    def of(cls, data: records.Data, pending_frames: int = 0) -> "DatasetSize":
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
    saving: CheckpointOptions
    rolling_back: RollbackOptions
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
            return self.augment.crop_side(data.typical_side)
        return self.augment.crop_size or max(data.typical_side, 16)

    def batches(
        self,
        data: records.Data,
        pseudo: Sequence[records.Record],
        features: Optional[cached_features.FeatureSource],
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
        backbone = network.backbone.fitted(data.typical_side, has_weights)
        network = dataclasses.replace(network, backbone=backbone)
        return Model(network, self.round.task, base.Domain.of(data))


def plan(name: str, amount: DatasetSize = DatasetSize()) -> Plan:  # noqa: B008  It is immutable.
    experiment = Experiment()

    def scaled(steps: int) -> int:
        return max(1, round(steps * experiment.step_scale))

    with gin.config_scope(name):
        options, evaluation, saving = Round(), history.Evaluation(), CheckpointOptions()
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
            rolling_back=RollbackOptions(),
            pictures=image_summaries.Choice(),
            runtime=Runtime(),
        )


def plans(amount: DatasetSize = DatasetSize()) -> List[Plan]:  # noqa: B008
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
