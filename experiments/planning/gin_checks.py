"""Refuses the mistakes that gin lets pass: unknown scopes, unused macros, and lost scopes."""

import collections
import difflib
import functools
import inspect
import math
from typing import Any, Dict, List, Mapping, Sequence, Tuple

from naive_student.base import errors
from naive_student.experiments.planning import gin_internals, gin_parser, rounds
from naive_student.experiments.planning.gin_parser import Binding, Reference

ROUNDS_KEY = "experiment.rounds"
MAX_VALUES = 20_000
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
    return binding._replace(selector=gin_internals.shortest_gin_name(configurable.selector))


def check_macros(bindings: Sequence[Binding]) -> None:
    """Refuses a macro that has no value, and one that nothing uses."""
    definitions = {binding.key: binding for binding in bindings if not binding.argument}
    final = {binding.key: binding for binding in bindings}
    used = set()
    for binding in bindings:
        for leaf in gin_parser.leaves(binding.value):
            if isinstance(leaf, Reference) and leaf.sign == "%":
                used.add(leaf.name)
                is_constant = leaf.name != "gin.REQUIRED" and gin_internals.is_gin_constant(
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


def check_sizes(bindings: Sequence[Binding]) -> None:
    """Refuses a value that would be too deep or too large once gin has evaluated it.

    gin follows macros and `@references()` by recursion, and would overflow the stack or never end.

    Args:
      bindings: The last one of each key, with checked names.
    """
    members: Dict[Tuple[str, str], List[Any]] = collections.defaultdict(list)
    for binding in bindings:
        owner = f"@{_configurable(binding.selector, '').selector}" if binding.argument else None
        members[(binding.scope, owner) if owner else ("", f"%{binding.key}")].append(binding.value)

    @functools.lru_cache(maxsize=None)
    def size_of_reference(scope: str, name: str, depth: int) -> float:
        return size_of(scope, members["", name] + (members[scope, name] if scope else []), depth)

    def size_of(scope: str, value: Any, depth: int) -> float:
        if depth > gin_parser.MAX_DEPTH:
            return math.inf
        if isinstance(value, Reference) and value.sign == "%":
            return size_of_reference("", repr(value), depth)
        if isinstance(value, Reference) and value.is_called:
            return size_of_reference(scope, f"@{_configurable(value.name, '').selector}", depth)
        if isinstance(value, (list, tuple, dict)):
            inner = [*value, *value.values()] if isinstance(value, dict) else value
            return 1 + sum(size_of(scope, member, depth + 1) for member in inner)
        return 1

    for binding in bindings:
        size = size_of(binding.scope, binding.value, 0)
        if size == math.inf:
            raise errors.InputError(
                f"{binding.location}: {binding.key} is defined in terms of itself, or is nested "
                f"over the limit of {gin_parser.MAX_DEPTH} deep. Write its value out."
            )
        if size > MAX_VALUES:
            raise errors.InputError(
                f"{binding.location}: {binding.key} holds {size:,} values once its macros are "
                f"expanded, over the limit of {MAX_VALUES:,}. Shorten it."
            )


def _configurable(name: str, location: str) -> Any:
    matches = gin_internals.gin_configurables_matching(name)
    if len(matches) > 1:
        selectors = " or ".join(match.selector for match in matches)
        raise errors.InputError(f"{location}: '{name}' could be {selectors}. Write it in full.")
    if not matches:
        names = [
            configurable.name
            for configurable in gin_internals.gin_configurables()
            if not configurable.selector.startswith("gin.")
        ]
        raise errors.InputError(
            f"{location}: gin knows nothing called '{name}'. {errors.suggest(name, names)}"
        )
    return matches[0]


def _settings() -> List[str]:
    return [
        f"{configurable.name}.{field}"
        for configurable in gin_internals.gin_configurables()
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
