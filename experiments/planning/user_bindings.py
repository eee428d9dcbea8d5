"""Tells the user's own bindings from the shipped files', and warns of those that get dropped."""

from typing import Dict, List, Mapping, Sequence, Set, Tuple

from naive_student import errors
from naive_student.experiments.planning import gin_checks, gin_parser
from naive_student.experiments.planning.gin_parser import Binding


def select(bindings: Sequence[Binding]) -> List[Binding]:
    """Returns the bindings that the user wrote, without macros.

    Those of shipped files are left out, and so are their copies in a file such as a run's
    config.gin, which has a recipe written out in full.
    """
    shipped_sources = _shipped_sources()
    users = [
        binding
        for binding in bindings
        if binding.argument and binding.source not in shipped_sources
    ]
    keys_by_file: Dict[str, Set[str]] = {}
    for binding in users:
        if binding.source != gin_parser.FROM_FLAG:
            keys_by_file.setdefault(binding.source, set()).add(binding.key)
    copies = {source: _copied_bindings(keys) for source, keys in keys_by_file.items()}
    return [
        binding
        for binding in users
        if (binding.key, repr(binding.value)) not in copies.get(binding.source, ())
    ]


def dropped_warnings(
    users: Sequence[Binding], final: Mapping[str, Binding], round_names: Sequence[str]
) -> List[str]:
    """Warns of bindings for a round that is not run, and of those that a shipped file overrides.

    Args:
      users: From `select`.
      final: The last binding of each key.
      round_names: The rounds that are run.
    """
    warnings, shipped_sources, scopes = [], _shipped_sources(), {"", *round_names}
    keys_by_scope: Dict[str, List[str]] = {}
    for binding in {binding.key: binding for binding in users}.values():
        last = final.get(binding.key, binding)
        if binding.scope not in scopes:
            keys_by_scope.setdefault(binding.scope, []).append(binding.key)
        elif last.source in shipped_sources and repr(last.value) != repr(binding.value):
            name = shipped_sources[last.source]
            warnings.append(
                f"{binding.key} ({binding.location}) has no effect, as {name} sets it later. "
                f"Put it after {name}, or after the recipe that includes that."
            )
    for scope, keys in keys_by_scope.items():
        warnings.append(
            f"{errors.short_list(keys)} {'has' if len(keys) == 1 else 'have'} no effect, as "
            f"{scope} is not in {gin_checks.ROUNDS_KEY}."
        )
    return warnings


def _shipped_sources() -> Dict[str, str]:
    return {str(path): name for name, path in gin_parser.shipped().items()}


def _copied_bindings(keys: Set[str]) -> Set[Tuple[str, str]]:
    """Returns (key, value) for the bindings of each shipped file that a user's file has in full.

    Args:
      keys: Those that the user's file binds.
    """
    copied: Set[Tuple[str, str]] = set()
    if gin_checks.ROUNDS_KEY not in keys:  # Then it is no whole recipe.
        return copied
    for path in gin_parser.shipped().values():
        bindings = gin_parser.parse([str(path)], [], {}).bindings
        # A copy lacks the bindings of rounds that were left out, so only unscoped ones count.
        if all(binding.scope or binding.key in keys for binding in bindings):
            copied.update((binding.key, repr(binding.value)) for binding in bindings)
    return copied
