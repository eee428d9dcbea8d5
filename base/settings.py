"""The base of every gin-configurable dataclass: values are checked when it is built."""

import collections.abc
import dataclasses
import math
import typing
from typing import Any, Dict, Sequence

from naive_student.base import errors

# Field metadata for a setting that may change when a run is resumed.
NOT_FINGERPRINTED = {"fingerprinted": False}

_MAX_SHOWN_LENGTH = 200  # Of a wrong value, in a message.
_TYPE_DESCRIPTIONS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "quoted text",
    dict: "a {dictionary}",
    type(None): "None",
}


class Settings:
    """Checks each field against its annotation, and then calls `check`."""

    def __post_init__(self) -> None:
        hints = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            hint = hints[field.name]
            self.require(field.name, _fits(getattr(self, field.name), hint), _describe(hint))
        self.check()

    def check(self) -> None:
        """Override this to check ranges, with `require` and its relatives."""

    def require(self, field: str, holds: bool, wanted: str) -> None:
        """Raises InputError unless `holds`. `wanted` completes "<field> must be ..."."""
        if not holds:
            value = repr(getattr(self, field))
            if len(value) > _MAX_SHOWN_LENGTH:
                value = f"{value[:_MAX_SHOWN_LENGTH]} ..."
            raise errors.InputError(f"{self.gin_name()}.{field} must be {wanted}, not {value}.")

    def at_least(self, minimum: float, *fields: str) -> None:
        """Requires each field to be None or at least `minimum`."""
        for field in fields:
            value = getattr(self, field)
            self.require(field, value is None or value >= minimum, f"at least {minimum}")

    def fraction(self, *fields: str) -> None:
        """Requires each field to be from 0 to 1."""
        for field in fields:
            self.require(field, 0 <= getattr(self, field) <= 1, "between 0 and 1")

    def one_of(self, field: str, choices: Sequence[str]) -> None:
        """Requires a field to be None or one of `choices`."""
        errors.check_choice(f"{self.gin_name()}.{field}", getattr(self, field), choices)

    def idle_settings(self) -> Dict[str, str]:
        """Says why, in a clause, for each setting or group that these values leave idle."""
        return {}

    def gin_name(self) -> str:
        """Returns the name that gin files know this class by."""
        return getattr(self, "GIN_NAME", type(self).__name__)


def _fits(value: Any, hint: Any) -> bool:
    origin, inner = getattr(hint, "__origin__", None), getattr(hint, "__args__", [])
    if origin is typing.Union:
        return any(_fits(value, option) for option in inner)
    if origin is collections.abc.Sequence:
        return isinstance(value, (list, tuple)) and all(_fits(item, inner[0]) for item in value)
    if origin is collections.abc.Mapping:
        return isinstance(value, dict) and all(
            _fits(key, inner[0]) and _fits(item, inner[1]) for key, item in value.items()
        )
    if origin is collections.abc.Callable:
        return callable(value)
    if isinstance(value, bool):
        return hint is bool
    if hint is float:
        return isinstance(value, (int, float)) and math.isfinite(value)
    return isinstance(value, hint)


def _describe(hint: Any) -> str:
    origin, inner = getattr(hint, "__origin__", None), getattr(hint, "__args__", [])
    if origin is typing.Union:
        return ", or ".join(_describe(option) for option in inner)
    if origin is collections.abc.Sequence:
        return f"a [list], each item {_describe(inner[0])}"
    if origin is collections.abc.Mapping:
        return f"a {{dictionary}} from {_describe(inner[0])} to {_describe(inner[1])}"
    if origin is collections.abc.Callable:
        return "a function, written @name"
    return _TYPE_DESCRIPTIONS.get(hint) or f"a {hint.__name__}, written @Name() with the brackets"
