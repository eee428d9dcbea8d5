"""Resolves gin's settings into a `Plan` for each round, and checks how the rounds are linked.

A control has a student's network, and all the steps that led to that student, on the human labels
alone. Comparing the two tells whether the unlabelled data helped, or only the extra steps did.
"""

import dataclasses
import itertools
import math
import os
from typing import Any, Callable, ClassVar, Collection, Dict, List, NamedTuple, Optional, Sequence

import gin

from naive_student.base import errors, settings
from naive_student.base.compat import tf
from naive_student.estimators.methods import base as methods
from naive_student.estimators.metrics.metric_values import Objective
from naive_student.estimators.networks.network import BACKBONE
from naive_student.estimators.tasks import base
from naive_student.estimators.tasks.model import Model
from naive_student.estimators.training.history import Evaluation
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.estimators.training.warm_start import WarmStart
from naive_student.experiments.planning import rounds, workload_options
from naive_student.experiments.planning.runtime import Runtime
from naive_student.experiments.planning.workload_options import WorkloadOptions
from naive_student.hooks.image_summaries import Choice
from naive_student.input_fns import records, sides
from naive_student.input_fns.loading import batches
from naive_student.input_fns.loading.augment import Augment
from naive_student.input_fns.loading.batches import TrainBatches
from naive_student.input_fns.options import DatasetOptions

CONTROL_SUFFIX = "_control"


class DatasetFacts(NamedTuple):
    """What the plans depend on in the data.

    Attributes:
      labeled: How many labelled images there are to train on.
      unlabeled: How many unlabelled ones.
      has_sides: Whether mirroring an image would change its classes, as with a left hand.
      folds: How many folds cross-validation has, or 0 without it.
      has_val: Whether there is a validation split. If not, rounds train on every label.
    """

    labeled: int
    unlabeled: int
    has_sides: bool = False
    folds: int = 0
    has_val: bool = True

    @classmethod
    def of(cls, data: records.Data, pending_frames: int = 0) -> "DatasetFacts":
        """Returns the facts of checked images, and of video frames that are yet to be decoded."""
        has_sides = bool(sides.sided_classes(data.class_names))
        unlabeled = len(data.unlabeled) + pending_frames
        return cls(len(data.train), unlabeled, has_sides, len(data.folds), bool(data.val))

    def default_steps(self, uses_unlabeled: bool) -> int:
        """Returns 500 times the fourth root of the images, to the nearest hundred."""
        images = self.labeled + self.unlabeled if uses_unlabeled else self.labeled
        return 100 * round(5 * images**0.25)


# Stands in until the data has been read.
UNKNOWN_FACTS = DatasetFacts(labeled=16, unlabeled=0)


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that gin says about one round, with `experiment.step_scale` applied.

    Attributes:
      name: The round's.
      scope: Its gin scope. A control has none of its own, and takes that of the round whose
        settings it has.
      seed: The experiment's.
      control_of: For a control, the round that it is compared with.
      fold_models: How many fold models score it, at most.
      is_fold_model: Whether this plan is for one of those.
      evaluated_split: What training evaluates on: 'val', which is a fold model's own fold. A round
        that trains on every label has the 'unlabeled' frames, or without any its 'train' images.

    Each other attribute holds the gin settings of that name.
    """

    # Settings that the plan holds, and that count only if a stage asks gin for them again.
    READ_ONLY_BY_USERS_CODE: ClassVar[Sequence[str]] = ()

    name: str
    scope: str
    seed: int
    round: rounds.Round
    optimizer: Optimizer
    augment: Augment
    labeling: rounds.Labeling
    warm_start: WarmStart
    evaluation: Evaluation
    checkpoints: rounds.CheckpointOptions
    rollback: rounds.RollbackOptions
    image_summaries: Choice
    runtime: Runtime
    control_of: Optional[str] = None
    fold_models: int = 0
    is_fold_model: bool = False
    evaluated_split: str = "val"

    @property
    def keeps_last_step(self) -> bool:
        """Whether no checkpoint is chosen by score, as a round and its fold models must agree."""
        return self.is_fold_model or self.evaluated_split != "val"

    @property
    def objective(self) -> Objective:
        """The validation metric that selects checkpoints and rounds, with its direction."""
        return Objective.of_task(self.evaluation.metric or self.round.task.MAIN_METRICS[0])

    @property
    def metric(self) -> str:
        """The name of that metric."""
        return self.objective.metric

    @property
    def steps(self) -> int:
        """The steps to train for, unless the round stops early."""
        assert self.round.steps is not None, "`plan` fills it in"
        return self.round.steps

    @property
    def evaluate_every(self) -> int:
        """The period of evaluations, in steps."""
        return self.evaluation.every or math.ceil(self.steps / (2 if self.keeps_last_step else 4))

    @property
    def method(self) -> methods.Method:
        """The round's training method, or ordinary training."""
        return self.round.method or methods.Method()

    @property
    def has_label_stage(self) -> bool:
        """Whether its teachers label the unlabelled data ahead of its training."""
        return bool(self.round.teacher)

    def training_settings(self) -> List[settings.Settings]:
        """Returns the groups of settings that the round's weights depend on."""
        groups = [self.round, self.optimizer, self.augment, self.warm_start, self.evaluation]
        return [*groups, self.labeling] if self.round.teacher else groups

    def why_idle(self, group: str, name: str) -> Optional[str]:
        """Returns a clause that says why one of our settings does nothing here, if so."""
        groups = *self.training_settings(), self.image_summaries, DatasetOptions()
        idle = {key: why for one in groups for key, why in one.idle_settings().items()}
        source, backbone = self.round.warm_start_from, self.round.network.backbone
        if source is None or (source == rounds.PRETRAINED and not backbone.pretrained()):
            names = "warm_start", "ResNet.frozen_stages", "MobileNetV3.frozen_stages"
            idle.update(dict.fromkeys(names, "no weights are loaded"))
        if not backbone.frozen_stride():
            unused = "augment.frozen_scales", "augment.mirror_features"
            idle.update(dict.fromkeys(unused, "the backbone is not frozen"))
        elif not ("warm_start" in idle or self.warm_start.skip or self.round.method):
            idle["augment.scales"] = "augment.frozen_scales takes its place for a frozen backbone"
        return idle.get(group) or idle.get(f"{group}.{name}")

    def is_continued_by(self, lineage: Sequence["Plan"]) -> bool:
        """Whether a later chain of warm starts ends in this round's network."""
        return self.round.network == lineage[-1].round.network

    def session_config(self) -> tf.ConfigProto:
        """Returns the config for the round's Estimator."""
        config = self.runtime.session_config()
        if self.optimizer.mixed_precision:
            rewrites = config.graph_options.rewrite_options
            rewrites.auto_mixed_precision = rewrites.ON
        return config

    def crop_size(self, data: records.Data) -> int:
        """Returns the side of a training crop, in pixels."""
        return self.round.task.output_type.crop_size(self.augment, self._domain(data).side)

    def batches(
        self,
        data: records.Data,
        pseudo_labeled: Sequence[records.Record],
        features: Optional[batches.FeatureSource],
        read_scores: Callable,
    ) -> TrainBatches:
        """Returns the round's training batches.

        Args:
          data: Its train records have the human labels.
          pseudo_labeled: The other frames.
          features: A frozen backbone's, if the network has one.
          read_scores: Reads the teacher's probabilities for a frame, if the method wants them.
        """
        return TrainBatches(
            data,
            pseudo_labeled,
            self.round.batch_counts,
            dataclasses.replace(self.augment, crop_size=self.crop_size(data)),
            self.seed,
            self.name,
            self.round.task.USES_INSTANCES,
            features,
            read_scores if self.method.reads_stored_scores else None,
            self.round.working_size,
        )

    def model(self, data: records.Data) -> Model:
        """Returns the round's network and task, fitted to the data."""
        network = self.round.network
        skips_backbone = any(name.partition("/")[0] == BACKBONE for name in self.warm_start.skip)
        has_weights = self.round.warm_start_from is not None and not skips_backbone
        domain = self._domain(data)
        backbone = network.backbone.for_sparse_labels() if data.is_sparse else network.backbone
        backbone = backbone.fitted(domain.side, has_weights)
        return Model(dataclasses.replace(network, backbone=backbone), self.round.task, domain)

    def _domain(self, data: records.Data) -> base.Domain:
        return base.Domain.of(data).shrunk_to(self.round.working_size)

    def of_fold_model(self, fold: int) -> "Plan":
        """Returns the plan of the model that trains without one fold, and evaluates on that."""
        name = f"{self.name}, fold model {fold + 1}"
        return dataclasses.replace(
            self, name=name, fold_models=0, is_fold_model=True, evaluated_split="val"
        )


@dataclasses.dataclass(frozen=True)
class CustomPlan(Plan):
    """The plan of a round of a user's own Estimator.

    Attributes:
      workload: The round's `Workload.*` settings.
    """

    READ_ONLY_BY_USERS_CODE = "optimizer", "image_summaries"

    workload: WorkloadOptions = dataclasses.field(default_factory=WorkloadOptions)

    @property
    def objective(self) -> Objective:
        return Objective(self.workload.metric, self.workload.higher_is_better)

    @property
    def has_label_stage(self) -> bool:
        return bool(self.round.teacher and self.workload.unlabeled_input_fn)

    def training_settings(self) -> List[settings.Settings]:
        return [self.workload, self.optimizer, self.warm_start, self.evaluation]

    def why_idle(self, group: str, name: str) -> Optional[str]:
        if (group, name) == ("evaluation", "metric"):
            return "Workload.metric takes its place"
        if f"{group}.{name}" in workload_options.STUDENT_SETTINGS:
            cause = "Workload.unlabeled_input_fn" if self.round.teacher else "teacher"
            return None if self.has_label_stage else f"there is no {cause}"
        if workload_options.SETTINGS_TAKEN.isdisjoint([group, f"{group}.{name}"]):
            return "it is for the image tasks, and there is a Workload"
        return super().why_idle(group, name)

    def is_continued_by(self, lineage: Sequence[Plan]) -> bool:
        return self in lineage  # Only a warm start shows that two rounds have one network.


def is_plug_in(value: Any) -> bool:
    """Whether a function, a class or an object of one is the user's."""
    return not getattr(value, "__module__", "naive_student.").startswith(("naive_student.", "gin."))


def plan(name: str, facts: DatasetFacts = UNKNOWN_FACTS) -> Plan:
    """Resolves one of `experiment.rounds` from the current gin configuration."""
    experiment = rounds.Experiment()

    def scaled(steps: int) -> int:
        return max(1, round(steps * experiment.step_scale))

    with gin.config_scope([name]):  # As a list, it replaces any scope that is active.
        options, evaluation, checkpoints = rounds.Round(), Evaluation(), rounds.CheckpointOptions()
        if options.warm_start_from == rounds.PREVIOUS and rounds.PREVIOUS not in experiment.rounds:
            source = _previous_with_network(name, options, experiment.rounds)
            options = dataclasses.replace(options, warm_start_from=source)
        steps = options.steps or facts.default_steps(options.uses_unlabeled)
        evaluate_every = scaled(evaluation.every) if evaluation.every else None
        plan_type = Plan
        if gin.get_bindings(WorkloadOptions, resolve_references=False):
            plan_type = CustomPlan
            checkpoints = workload_options.checked_round(options, checkpoints)
        augment, labeling = Augment(), rounds.Labeling()
        if facts.has_sides and not gin.get_bindings(Augment).get("flip"):
            augment = dataclasses.replace(augment, flip=False)
            labeling = dataclasses.replace(labeling, flip=False)
        return plan_type(
            name=name,
            scope=name,
            seed=experiment.seed,
            round=dataclasses.replace(options, steps=scaled(steps)),
            optimizer=Optimizer(),
            augment=augment,
            labeling=labeling,
            warm_start=WarmStart(),
            evaluation=dataclasses.replace(evaluation, every=evaluate_every),
            checkpoints=dataclasses.replace(checkpoints, every=scaled(checkpoints.every)),
            rollback=rounds.RollbackOptions(),
            image_summaries=Choice(),
            runtime=Runtime(),
            fold_models=facts.folds if options.twins is None else min(options.twins, facts.folds),
            evaluated_split="val" if facts.has_val else "unlabeled" if facts.unlabeled else "train",
        )


def _previous_with_network(name: str, options: rounds.Round, names: Sequence[str]) -> str:
    """Returns what `Round.warm_start_from = 'previous'` stands for."""
    for earlier in reversed(list(itertools.takewhile(lambda other: other != name, names))):
        with gin.config_scope([earlier]):
            other = rounds.Round()
        if other.network == options.network and type(other.task) is type(options.task):
            return earlier
    return rounds.PRETRAINED


def twin_folds() -> Optional[int]:
    """Returns `experiment.twin_folds`, unless another setting calls for a validation split."""
    experiment = rounds.Experiment()
    if "val_fraction" in gin.get_bindings(DatasetOptions):
        return None
    for name in experiment.rounds:
        with gin.config_scope([name]):
            evaluation = Evaluation()
        if evaluation.patience or evaluation.at_start:
            return None
    return experiment.twin_folds


def plans(facts: DatasetFacts = UNKNOWN_FACTS) -> List[Plan]:
    """Resolves all of `experiment.rounds`, and checks that each depends only on earlier ones."""
    names = list(rounds.Experiment().rounds)
    if not names:
        raise errors.InputError(
            "experiment.rounds names no round. Start your gin file with include 'default.gin', or "
            "put --gin_file=default.gin before it."
        )
    resolved = []
    for index, name in enumerate(names):
        with errors.prefixed(f"Round {name}"):
            try:
                resolved.append(plan(name, facts))
            except RecursionError:  # As through a default: @Round() builds a @Network().
                raise errors.InputError(
                    "a binding is defined in terms of itself. Give it another value."
                ) from None
            _check_method(resolved[-1])
            if type(resolved[-1]) is not type(resolved[0]):
                raise errors.InputError(
                    f"only one of it and {names[0]} has a Workload.model_fn. Bind one for each."
                )
            _check_links(resolved[-1].round, names, [*names[:index], rounds.BEST] if index else [])
    return resolved


def _check_method(round_plan: Plan) -> None:
    options = round_plan.round
    round_plan.method.check_round(options.task, round_plan.optimizer, bool(options.teacher))
    if round_plan.method.READS_UNLABELED and (options.teacher or not options.batch_counts[0]):
        raise errors.InputError(
            f"@{type(options.method).__name__}() trains on labelled and unlabelled crops, with no "
            "teacher. Set Round.teacher = None, Round.labeled_share above 0, and Round.batch_size "
            "to 2 or more."
        )


def _check_links(options: rounds.Round, names: Sequence[str], earlier: Sequence[str]) -> None:
    links = [("teacher", teacher) for teacher in options.teachers]
    for setting, value in [*links, ("warm_start_from", options.warm_start_from)]:
        if value in (*names, rounds.BEST) and value not in earlier:
            raise errors.InputError(
                f"Round.{setting} is '{value}', but no such round comes before it. Reorder "
                "experiment.rounds."
            )
    for teacher in options.teachers:
        is_path = os.sep in teacher or os.path.exists(teacher)
        if teacher not in earlier and not is_path:
            raise errors.InputError(
                f"Round.teacher is '{teacher}', which is not in experiment.rounds, and is no path. "
                f"{errors.suggest(teacher, earlier)}"
            )


def all_plans(facts: DatasetFacts = UNKNOWN_FACTS) -> List[Plan]:
    """Returns the plans of the experiment's rounds, followed by those of any controls."""
    listed = plans(facts)
    return listed + _controls_for(listed) if rounds.Experiment().controls else listed


def plan_named(name: str, facts: DatasetFacts) -> Plan:
    """Returns any round's plan, even that of a control which is no longer asked for."""
    names = list(rounds.Experiment().rounds)
    if name in names:
        return plan(name, facts)
    student_index = names.index(name[: -len(CONTROL_SUFFIX)])
    return _controls_for(plans(facts)[: student_index + 1])[-1]


def _controls_for(plans: Sequence[Plan]) -> List[Plan]:
    """Returns a control for the last round of each network that has learned from unlabelled data.

    A round's lineage is its chain of warm starts, itself included. Its ancestry is that, with all
    teachers and their own ancestry.
    """
    lineages: Dict[str, List[Plan]] = {}
    ancestries: Dict[str, Dict[str, Plan]] = {}
    students: List[Plan] = []
    for plan in plans:
        lineages[plan.name] = [*lineages.get(str(plan.round.warm_start_from), ()), plan]
        ancestries[plan.name] = {plan.name: plan}
        for source in plan.round.sources:
            ancestries[plan.name].update(ancestries.get(source, {}))
        # The best is not known yet, so it counts as the round just before.
        lineages[rounds.BEST], ancestries[rounds.BEST] = lineages[plan.name], ancestries[plan.name]
        if any(ancestor.round.uses_unlabeled for ancestor in lineages[plan.name]):
            students = [last for last in students if not last.is_continued_by(lineages[plan.name])]
            students.append(plan)
    if not students:
        raise errors.InputError(
            "No round has a teacher, so there is nothing to control. Leave out control.gin."
        )
    for plan in students:
        if plan.name + CONTROL_SUFFIX in lineages:
            raise errors.InputError(
                f"control.gin needs the name {plan.name}{CONTROL_SUFFIX}. Rename that round."
            )
    return [_control(lineages[one.name], ancestries[one.name].values()) for one in students]


def _control(lineage: Sequence[Plan], ancestry: Collection[Plan]) -> Plan:
    """Starts where the lineage does, and takes all the steps of the ancestry.

    It has the settings of the longest round, since those of a closing fine-tune would be unfair.
    """
    first, last = lineage[0], lineage[-1]
    longest = max(reversed(lineage), key=lambda plan: plan.steps)
    steps = sum(plan.steps for plan in ancestry)
    options = dataclasses.replace(
        longest.round,
        network=last.round.network,
        task=last.round.task,
        teacher=None,
        method=None if longest.round.uses_unlabeled else longest.round.method,
        warm_start_from=first.round.warm_start_from,
        steps=steps,
    )
    # As many chances to be chosen on validation as those rounds had.
    evaluations = sum(math.ceil(plan.steps / plan.evaluate_every) for plan in ancestry)
    return dataclasses.replace(
        longest,
        name=last.name + CONTROL_SUFFIX,
        control_of=last.name,
        round=options,
        warm_start=first.warm_start,
        fold_models=min(plan.fold_models for plan in lineage),
        evaluation=dataclasses.replace(longest.evaluation, every=math.ceil(steps / evaluations)),
    )
