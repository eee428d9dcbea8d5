"""Finds the user's bindings that no planned round uses.

A round uses a binding if it takes it, if it has the part that the binding sets up, such as a
backbone, and if no other setting of the round leaves it idle. When in doubt, it counts as used.
"""

from typing import Any, Dict, List, Mapping, Optional, Sequence, Set

from naive_student import private_apis
from naive_student.estimators.methods.base import Method
from naive_student.estimators.networks.base import Backbone, Decoder
from naive_student.estimators.networks.network import Network
from naive_student.estimators.tasks.base import Task
from naive_student.experiments.planning import gin_parser, planner, rounds
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.gin_parser import Binding, Reference
from naive_student.experiments.planning.planner import Plan
from naive_student.input_fns.options import DatasetOptions

# The base classes of the parts that a round chooses. A plug-in may wrap any part of its own family.
_FAMILIES = ((Network, Backbone, Decoder), (Task,), (Method,))
# Their references are no part of a round's training.
_NOT_TRAINED_WITH = ("sweep", "image_summaries")
# The groups and single settings that a user's own Estimator takes.
_OF_A_WORKLOAD = {
    *[
        "Workload",
        "experiment",
        "warm_start",
        "optimizer",
        "checkpoints",
        "rollback",
        "runtime",
        "cluster",
        "sweep",
    ],
    *(f"Round.{name}" for name in ("teacher", "warm_start_from", "steps", "batch_size")),
    *(f"evaluation.{name}" for name in ("every", "at_start", "patience", "min_delta")),
    "dataset.fold",
    "dataset.folds",
}


def reasons(config: Config, in_sweep: bool) -> Dict[str, str]:
    """Says why each unused binding is unused.

    Args:
      config: The configuration that is applied now.
      in_sweep: Whether a sweep reads the `sweep.*` settings.

    Returns:
      A clause such as 'there is no teacher in any round', by the binding's key.
    """
    bindings = {
        binding.key: binding
        for binding in gin_parser.parse([], [config.text], {}).bindings
        if binding.argument
    }
    plans = {plan.name: plan for plan in planner.plans()}
    usages = {name: _Usage(plan, bindings, in_sweep) for name, plan in plans.items()}
    by_key = {}
    for key in config.user_locations:
        if key in bindings:
            scope = bindings[key].scope
            by_round = {
                name: usages[name].why_unused(bindings[key])
                for name in ([scope] if scope else plans)
            }
            if all(by_round.values()):
                by_key[key] = _summary(by_round, is_scoped=bool(scope))
    return by_key


def warnings(config: Config, reason_by_key: Mapping[str, str]) -> List[str]:
    """Words the result of `reasons`, but for bindings that `config.warnings` already covers."""
    return [
        f"{key} ({config.user_locations[key]}) has no effect, as {reason}."
        for key, reason in reason_by_key.items()
        if not any(warning.startswith(f"{key} has no effect") for warning in config.warnings)
    ]


def of_evaluate(config: Config) -> List[str]:
    """Returns the keys of the user's bindings that can have no say in how labelled data is read."""
    return [
        binding.key
        for binding in gin_parser.parse([], [config.text], {}).bindings
        if binding.key in config.user_locations
        and not _is_plug_in(binding.selector)
        and (binding.selector != "dataset" or binding.argument in ("working_size", "things"))
    ]


def _summary(reason_by_round: Mapping[str, Optional[str]], is_scoped: bool) -> str:
    rounds_by_reason: Dict[Optional[str], List[str]] = {}
    for name, reason in reason_by_round.items():
        rounds_by_reason.setdefault(reason, []).append(name)
    is_general = len(rounds_by_reason) == 1 and not is_scoped
    return ", and ".join(
        str(reason).format(rounds="any round" if is_general else " or ".join(map(repr, names)))
        for reason, names in rounds_by_reason.items()
    )


class _Usage:
    """What one round uses. A reason is a clause, in which {rounds} stands for its name."""

    def __init__(self, plan: Plan, bindings: Mapping[str, Binding], in_sweep: bool) -> None:
        self._scope, self._bindings = plan.scope, bindings
        self._is_workload = bool(plan.workload)
        self._idle_settings = _idle_settings(plan, in_sweep)
        options = plan.round
        network = options.network
        self._parts = network, network.backbone, network.decoder, options.task, options.method
        self._plug_ins = [
            _configured(leaf.name)
            for binding in bindings.values()
            if self._takes(binding) and binding.selector not in _NOT_TRAINED_WITH
            for leaf in gin_parser.leaves(binding.value)
            if isinstance(leaf, Reference) and leaf.sign == "@" and _is_plug_in(leaf.name)
        ]

    def why_unused(self, binding: Binding) -> Optional[str]:
        """Returns None if the round may use the binding."""
        if not self._takes(binding):
            return "a binding with a round's scope takes its place"
        if self._is_workload and not _is_plug_in(binding.selector):
            group = private_apis.gin_configurables_matching(binding.selector)[0].name
            if (group, binding.argument) == ("evaluation", "metric"):
                return "Workload.metric takes its place"
            if _OF_A_WORKLOAD.isdisjoint([group, f"{group}.{binding.argument}"]):
                return "it is for the image tasks, and there is a Workload in {rounds}"
        if not self._may_build(_configured(binding.selector)):
            return f"@{binding.selector}() is not used in {{rounds}}"
        if _is_plug_in(binding.selector):
            return None
        (configurable,) = private_apis.gin_configurables_matching(binding.selector)
        group, idle = configurable.name, self._idle_settings
        return idle.get(group) or idle.get(f"{group}.{binding.argument}")

    def _takes(self, binding: Binding) -> bool:
        if binding.scope:
            return binding.scope == self._scope
        return f"{self._scope}/{binding.key}" not in self._bindings

    def _may_build(self, configured: Any) -> bool:
        family = _family_of(configured)
        if family is None or any(type(part) is configured for part in self._parts):
            return True
        # A function or a method of the user's may build anything.
        wrapping: Set[Any] = {family, None, _family_of(Method)}
        return any(_family_of(plug_in) in wrapping for plug_in in self._plug_ins)


def _idle_settings(plan: Plan, in_sweep: bool) -> Dict[str, str]:
    """Returns the reason for each setting, or whole group, that the round's choices leave idle."""
    options, optimizer, backbone = plan.round, plan.optimizer, plan.round.network.backbone
    source = options.warm_start_from
    is_random = source is None or (source == rounds.PRETRAINED and not backbone.pretrained())
    is_frozen = bool(backbone.frozen_stride())
    conditions = {
        "there is no teacher in {rounds}": (
            not options.teacher,
            ["labeling", "augment.cutmix", "experiment.patience"],
        ),
        "no unlabelled frames are used in {rounds}": (
            not options.uses_unlabeled,
            ["unlabeled", "Round.labeled_share", "augment.pseudo_color"],
        ),
        "no weights are loaded in {rounds}": (is_random, ["warm_start", "ResNet.frozen_stages"]),
        "no pretrained weights are loaded in {rounds}": (
            source != rounds.PRETRAINED,
            ["ResNet.weights"],
        ),
        "the backbone is not frozen in {rounds}": (not is_frozen, ["augment.frozen_scales"]),
        "augment.frozen_scales takes its place for a frozen backbone": (
            is_frozen and not (is_random or plan.warm_start.skip or options.method),
            ["augment.scales"],
        ),
        "augment.crop_size takes its place": (plan.augment.crop_size, ["augment.crop_share"]),
        "adagrad has no momentum": (optimizer.kind == "adagrad", ["optimizer.momentum"]),
        "optimizer.mixed_precision is not on in {rounds}": (
            not optimizer.mixed_precision,
            ["optimizer.loss_scale"],
        ),
        "evaluation.patience is not set in {rounds}": (
            not plan.evaluation.patience,
            ["evaluation.min_delta"],
        ),
        "image_summaries.predicate is not set in {rounds}": (
            not plan.image_summaries.predicate,
            ["image_summaries.max_matches"],
        ),
        "dataset.folds takes its place": (DatasetOptions().folds, ["dataset.val_fraction"]),
        "only the `sweep` command reads it": (not in_sweep, ["sweep"]),
    }
    return {
        name: reason for reason, (holds, names) in conditions.items() if holds for name in names
    }


def _configured(name: str) -> Any:
    """Returns the class or the function that a checked gin name stands for."""
    return private_apis.gin_configurables_matching(name)[0].wrapped


def _is_plug_in(name: str) -> bool:
    return not getattr(_configured(name), "__module__", "").startswith("naive_student.")


def _family_of(configured: Any) -> Optional[Sequence[type]]:
    families = _FAMILIES if isinstance(configured, type) else ()
    return next((family for family in families if issubclass(configured, family)), None)
