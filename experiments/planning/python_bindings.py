"""Turns the Python API's `gin_params`, a list of lines or a dict of values, into gin's text."""

import itertools
import os
import re
from typing import Any, Iterable, Iterator, List, Mapping, Sequence, Union

import numpy as np

from naive_student.base import errors
from naive_student.experiments import script_code
from naive_student.experiments.planning import gin_internals

GinParams = Union[str, Sequence[str], Mapping[str, Any]]

_REFERENCE = re.compile(r"@[A-Za-z_][\w./]*(\(\))?|%[A-Za-z_][\w./]*")


def as_lines(gin_params: GinParams) -> List[str]:
    """Returns values for --gin_param.

    In a dict, a function stands for a reference to it, and so does text such as '@Tiny()' or '%LR'.
    """
    if isinstance(gin_params, Mapping):
        lines = [f"{key} = {_text(value, key, _names(key))}" for key, value in gin_params.items()]
        return [*_imports_for(gin_params.values()), *lines]
    return [gin_params] if isinstance(gin_params, str) else list(gin_params)


def _imports_for(values: Iterable[Any]) -> List[str]:
    """A dict holds no `import` line, so '@my_model.model_fn' brings its own if it needs one."""
    references = [value for value in values if isinstance(value, str) and value.startswith("@")]
    names = [value.strip("@()") for value in references if _REFERENCE.fullmatch(value)]
    unknown = [name for name in names if not gin_internals.gin_configurables_matching(name)]
    modules = dict.fromkeys(name.rpartition(".")[0] for name in unknown if "/" not in name)
    return [f"import {module}" for module in modules if module]


def _names(key: str) -> Iterator[str]:
    """Yields gin names for the functions in a binding's value that have no name of their own."""
    name = re.sub(r"\W", "_", key)
    return (f"{name}_{number}" if number else name for number in itertools.count())


def _text(value: Any, key: str, names: Iterator[str]) -> str:
    if isinstance(value, (np.generic, np.ndarray)):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if isinstance(value, str) and _REFERENCE.fullmatch(value):
        return value
    if isinstance(value, (str, bytes, int, float, type(None))):
        return repr(value)
    if isinstance(value, Mapping):
        items = (f"{_text(k, key, names)}: {_text(v, key, names)}" for k, v in value.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(value, (list, tuple, range)):
        members = "".join(f"{_text(member, key, names)}, " for member in value)
        return f"({members})" if isinstance(value, tuple) else f"[{members[:-2]}]"
    if callable(value):
        return f"@{script_code.register(value, next(names))}"
    raise errors.InputError(
        f"gin_params: {key} holds a {type(value).__name__}, which gin cannot store. Give numbers, "
        "text, lists and dicts, or a function that makes it. For a configurable class, write "
        "'@Name()'."
    )
