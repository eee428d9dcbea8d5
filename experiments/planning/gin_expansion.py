"""Refuses macros and `@references()` that lead back to themselves, or expand past a limit.

gin expands both by recursion whenever a setting is read, and would overflow the stack or never end.
"""

import dataclasses
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence

from naive_student import errors, private_apis
from naive_student.experiments.planning import gin_parser
from naive_student.experiments.planning.gin_parser import Binding, Reference

MAX_VALUES = 20_000


class _Extent(NamedTuple):
    """An expanded value's levels of brackets and references, and the values that it holds."""

    depth: int
    values: int


def check(bindings: Sequence[Binding]) -> None:
    """Raises InputError if a binding cannot be expanded, without expanding any.

    Args:
      bindings: The last one of each key, with checked names.
    """
    macros = {binding.key: binding for binding in bindings if not binding.argument}
    by_scope: Dict[str, List[Binding]] = {}
    for binding in bindings:
        by_scope.setdefault(binding.scope if binding.argument else "", []).append(binding)
    unscoped = [binding for binding in by_scope.get("", ()) if binding.argument]
    macro_extents: Dict[str, _Extent] = {}
    for scoped in by_scope.values():
        expansion = _Expansion(macros, macro_extents, [*unscoped, *scoped])
        for binding in scoped:
            expansion.check(binding)


class _Expansion:
    """Measures values as one scope sees them, and each macro or reference only once."""

    def __init__(
        self,
        macros: Mapping[str, Binding],
        macro_extents: Dict[str, _Extent],
        bindings: Sequence[Binding],
    ) -> None:
        self._macros = macros
        self._extents: Dict[str, Dict[str, _Extent]] = {"%": macro_extents, "@": {}}
        self._arguments: Dict[str, Dict[str, Any]] = {}
        for binding in bindings:
            if binding.argument:
                selector = private_apis.gin_configurables_matching(binding.selector)[0].selector
                self._arguments.setdefault(selector, {})[binding.argument] = binding.value

    def check(self, binding: Binding) -> None:
        with errors.prefixed(binding.location):
            extent = self._measure(binding.value, 0, [])
            if extent.depth > gin_parser.MAX_DEPTH:
                raise errors.InputError(
                    f"{binding.key} has brackets and macros nested over the limit of "
                    f"{gin_parser.MAX_DEPTH} deep. Write its value out."
                )
            if extent.values > MAX_VALUES:
                raise errors.InputError(
                    f"{binding.key} holds {extent.values:,} values once its macros are expanded, "
                    f"over the limit of {MAX_VALUES:,}. Shorten it."
                )

    def _measure(self, value: Any, level: int, trail: Sequence[str]) -> _Extent:
        """`trail` has the references whose expansion has led here, outermost first."""
        if level > gin_parser.MAX_DEPTH:
            return _Extent(level, 1)  # Too deep already, whatever lies below.
        if isinstance(value, Reference):
            return self._measure_reference(value, level, trail)
        if isinstance(value, dict):
            return self._measure_members([*value, *value.values()], level, trail)
        if isinstance(value, (list, tuple)):
            return self._measure_members(value, level, trail)
        return _Extent(0, 1)

    def _measure_members(self, members: Sequence[Any], level: int, trail: Sequence[str]) -> _Extent:
        extents = [self._measure(member, level + 1, trail) for member in members]
        depth = max((extent.depth for extent in extents), default=0)
        return _Extent(1 + depth, 1 + sum(extent.values for extent in extents))

    def _measure_reference(self, reference: Reference, level: int, trail: Sequence[str]) -> _Extent:
        written, known = repr(reference), self._extents[reference.sign]
        if written in trail:
            loop = " -> ".join([*trail[trail.index(written) :], written])
            raise errors.InputError(
                f"{written} is defined in terms of itself ({loop}). Give it another value."
            )
        if written not in known:
            members = self._members_of(reference)
            known[written] = self._measure_members(members, level, [*trail, written])
        return known[written]

    def _members_of(self, reference: Reference) -> List[Any]:
        """Returns the values that gin must evaluate in order to evaluate a reference."""
        if reference.sign == "%":
            return [self._macros[reference.name].value] if reference.name in self._macros else []
        if not reference.is_called:
            return []
        (configurable,) = private_apis.gin_configurables_matching(reference.name)
        defaults = {}
        if dataclasses.is_dataclass(configurable.wrapped):
            for field in dataclasses.fields(configurable.wrapped):
                defaults[field.name] = _reference_to(field.default_factory)
        return list({**defaults, **self._arguments.get(configurable.selector, {})}.values())


def _reference_to(factory: Any) -> Optional[Reference]:
    """Returns `@Name()` for a field's default that is a configurable, such as `Round.network`'s."""
    name = private_apis.gin_name_of(factory)
    return Reference("@", name, is_called=True) if name else None
