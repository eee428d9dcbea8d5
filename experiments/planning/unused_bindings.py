"""Finds the user's bindings that no planned round uses.

gin says which configurables planning a round has called. The settings that were built then say
which others their own values leave idle. When in doubt, a binding counts as used.
"""

from typing import Any, Dict, List, Mapping, Optional, Set, Tuple

from naive_student.estimators.methods.base import Method
from naive_student.estimators.networks.base import Backbone, Decoder
from naive_student.estimators.networks.network import Network
from naive_student.estimators.tasks.base import Task
from naive_student.experiments.planning import gin_internals, gin_parser, planner, rounds
from naive_student.experiments.planning.config import Config

# The parts that a round chooses among. A plug-in may build any part of its own family, later on.
_FAMILIES = (Network, Backbone, Decoder), (Task,), (Method,)


def reasons(config: Config, in_sweep: bool) -> Dict[str, str]:
    """Says why each unused binding is unused.

    Args:
      config: The configuration that is applied now.
      in_sweep: Whether a sweep reads the `sweep.*` settings.

    Returns:
      A clause such as 'there is no teacher', by the binding's key.
    """
    bindings = {binding.key: binding for binding in gin_parser.parse([], [config.text]).bindings}
    plans = planner.plans()
    called, by_key = gin_internals.called_in_scopes(), {}
    for binding in (bindings[key] for key in config.user_locations if key in bindings):
        by_round = [
            "a binding with a round's scope takes its place"
            if f"{plan.scope}/{binding.key}" in bindings
            else _why_unused(binding, plan, called)
            for plan in plans
            if binding.scope in ("", plan.scope)
        ]
        if binding.selector == "sweep" and not in_sweep:
            by_key[binding.key] = "only the `sweep` command reads it"
        elif all(by_round):
            by_key[binding.key] = ", and ".join(dict.fromkeys(map(str, by_round)))
    return by_key


def warnings(config: Config, reason_by_key: Mapping[str, str]) -> List[str]:
    """Words the result of `reasons`, but for bindings that `config.warnings` already covers."""
    return [
        f"{key} ({config.user_locations[key]}) has no effect, as {reason}."
        for key, reason in reason_by_key.items()
        if not any(warning.startswith(f"{key} has no effect") for warning in config.warnings)
    ]


def _why_unused(
    binding: gin_parser.Binding, plan: planner.Plan, called: Set[Tuple[str, str]]
) -> Optional[str]:
    (entry,) = gin_internals.gin_configurables_matching(binding.selector)
    is_ours = entry.selector.startswith("naive_student.")
    if is_ours and plan.why_idle(entry.name, binding.argument):
        return plan.why_idle(entry.name, binding.argument)
    if (plan.scope, entry.selector) in called or not isinstance(entry.wrapped, type):
        return None
    options = plan.round
    parts = options.network, options.network.backbone, options.network.decoder, options.task
    plug_ins = [part for part in (*parts, plan.method) if planner.is_plug_in(part)]
    for family in _FAMILIES:
        may_be_built = any(isinstance(part, (*family, Method)) for part in plug_ins)
        if issubclass(entry.wrapped, family) and not may_be_built:
            return f"@{binding.selector}() is not used"
    return None


def operative_config(plan: planner.Plan) -> str:
    """Returns gin's operative config, without what was only read to plan this and other rounds."""

    def is_used(scope: str, entry: Any, argument: str) -> bool:
        if not entry.selector.startswith("naive_student."):
            return scope == plan.scope or scope.partition("/")[0] not in other_rounds
        is_own = scope == plan.scope or not (scope or (plan.scope, entry.selector) in called)
        return is_own and not plan.why_idle(entry.name, argument)

    called = gin_internals.called_in_scopes()
    other_rounds = set(rounds.Experiment().rounds) - {plan.scope}
    return gin_internals.operative_text(is_used)
