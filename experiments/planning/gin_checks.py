"""Refuses the mistakes that gin lets pass: unknown scopes, unused macros, and lost scopes."""

import difflib
import inspect
import math
from typing import Any, List, Mapping, Sequence

from naive_student import errors, private_apis
from naive_student.experiments.planning import gin_parser, rounds
from naive_student.experiments.planning.gin_parser import Binding, Reference

ROUNDS_KEY = "experiment.rounds"
_UNSCOPED_SELECTORS = ("experiment", "dataset", "unlabeled", "sweep", "cluster")


def checked_binding(binding: Binding) -> Binding:
    """Checks a binding's names and value, and returns it with its selector's shortest spelling."""
    for leaf in gin_parser.leaves(binding.value):
        if isinstance(leaf, float) and not math.isfinite(leaf):
            raise errors.InputError(
                f"{binding.location}: {binding.key} holds a number that is too large. Lower it."
            )
        if isinstance(leaf, Reference) and leaf.sign == "@":
            if "/" in leaf.name or not binding.argument:
                unscoped = Reference("@", leaf.name.rpartition("/")[2], leaf.is_called)
                raise errors.InputError(
                    f"{binding.location}: {leaf} would lose the settings of the round that uses "
                    f"it. Write {unscoped} in the binding itself, with no scope or macro."
                )
            _configurable(leaf.name, binding.location)
    if not binding.argument:
        return binding
    configurable = _configurable(binding.selector, binding.location)
    parameters = inspect.signature(configurable.wrapped).parameters
    denied = configurable.denylist or ()
    allowed = [name for name in configurable.allowlist or parameters if name not in denied]
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    takes_any = has_kwargs and not configurable.allowlist
    if binding.argument not in allowed and (not takes_any or binding.argument in denied):
        raise errors.InputError(
            f"{binding.location}: {configurable.name} has no setting '{binding.argument}'. "
            f"{_suggest_setting(configurable.name, binding.argument, allowed)}"
        )
    return binding._replace(selector=private_apis.shortest_gin_name(configurable.selector))


def check_macros(bindings: Sequence[Binding]) -> None:
    """Refuses a macro that has no value, and one that nothing uses."""
    definitions = {binding.key: binding for binding in bindings if not binding.argument}
    final = {binding.key: binding for binding in bindings}
    used = set()
    for binding in bindings:
        for leaf in gin_parser.leaves(binding.value):
            if isinstance(leaf, Reference) and leaf.sign == "%":
                used.add(leaf.name)
                is_constant = leaf.name != "gin.REQUIRED" and private_apis.is_gin_constant(
                    leaf.name
                )
                if not (leaf.name in definitions or is_constant) and final[binding.key] is binding:
                    raise errors.InputError(
                        f"{binding.location}: {leaf} has no value. "
                        f"{errors.suggest(leaf.name, definitions)}"
                    )
    for name, binding in definitions.items():
        if name not in used:
            hint = _suggest_owner(binding.selector) or errors.suggest(name, [*used, *_settings()])
            raise errors.InputError(
                f"{binding.location}: '{name}' defines a macro that nothing uses. {hint}"
            )


def checked_round_names(bindings: Sequence[Binding], final: Mapping[str, Binding]) -> List[str]:
    """Checks that every scope is a round, and returns the rounds in order.

    Args:
      bindings: All of them. The scope of a round that an overridden list names is no mistake.
      final: The last binding of each key.
    """

    def names_in(value: Any) -> List[str]:
        if isinstance(value, Reference) and value.name in final:
            return names_in(final[value.name].value)
        return [leaf for leaf in gin_parser.leaves(value) if isinstance(leaf, str)]

    round_names = names_in(final[ROUNDS_KEY].value) if ROUNDS_KEY in final else []
    round_lists = [binding.value for binding in bindings if binding.key == ROUNDS_KEY]
    ever_listed = {name for value in round_lists for name in names_in(value)}
    scoped = [binding for binding in bindings if binding.scope and binding.argument]
    for binding in scoped:
        if binding.selector in _UNSCOPED_SELECTORS:
            raise errors.InputError(
                f"{binding.location}: {binding.selector}.* holds for the whole run. Remove "
                f"'{binding.scope}/'."
            )
        if binding.scope not in ever_listed:
            raise errors.InputError(
                f"{binding.location}: the scope '{binding.scope}' is not in {ROUNDS_KEY}. "
                f"{errors.suggest(binding.scope, round_names)}"
            )
    scopes = {binding.scope for binding in scoped}
    for name in round_names:
        close = difflib.get_close_matches(name, scopes.difference(round_names), n=1, cutoff=0.75)
        if name not in scopes and close:
            raise errors.InputError(
                f"{final[ROUNDS_KEY].location}: the round '{name}' has no settings of its own. Did "
                f"you mean '{close[0]}'? If not, give it one, such as {name}/Round.steps = "
                f"{rounds.Round.steps}."
            )
    return round_names


def shadowed_flag_warnings(bindings: Sequence[Binding]) -> List[str]:
    """Warns of each unscoped --gin_param that a file's scoped binding overrides in some round."""
    warnings = []
    for flag in bindings:
        if flag.location == gin_parser.FROM_FLAG and flag.argument and not flag.scope:
            scopes = [
                binding.scope
                for binding in bindings
                if binding.location != flag.location and binding.key.endswith(f"/{flag.key}")
            ]
            if scopes:
                warnings.append(
                    f"{flag.key} has no effect on {', '.join(scopes)}, where the recipe sets its "
                    f"own. To change one, write {scopes[0]}/{flag.key}."
                )
    return warnings


def _configurable(name: str, location: str) -> Any:
    matches = private_apis.gin_configurables_matching(name)
    if len(matches) > 1:
        selectors = " or ".join(match.selector for match in matches)
        raise errors.InputError(f"{location}: '{name}' could be {selectors}. Write it in full.")
    if not matches:
        names = [
            configurable.name
            for configurable in private_apis.gin_configurables()
            if not configurable.selector.startswith("gin.")
        ]
        raise errors.InputError(
            f"{location}: gin knows nothing called '{name}'. {errors.suggest(name, names)}"
        )
    return matches[0]


def _settings() -> List[str]:
    return [
        f"{configurable.name}.{field}"
        for configurable in private_apis.gin_configurables()
        for field in getattr(configurable.wrapped, "__dataclass_fields__", ())
    ]


def _suggest_owner(argument: str) -> str:
    """Names a configurable that does have this setting, or returns ''."""
    matches = (setting for setting in _settings() if setting.endswith(f".{argument}"))
    return next((f"Did you mean '{setting}'?" for setting in matches), "")


def _suggest_setting(owner: str, argument: str, allowed: Sequence[str]) -> str:
    close = errors.closest_name(argument, allowed)
    return _suggest_owner(argument) or (
        f"Did you mean '{owner}.{close}'?" if close else errors.suggest(argument, allowed)
    )
