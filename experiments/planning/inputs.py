"""The data and the gin settings that a command is given, as flags or as Python values."""

import dataclasses
import itertools
import os
import re
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, List, Mapping, Optional, Sequence, Union

import numpy as np

from naive_student.base import errors
from naive_student.experiments.planning import config, gin_internals, script_code, workload_options

GinParams = Union[str, Sequence[str], Mapping[str, Any]]
_REFERENCE = re.compile(r"@[A-Za-z_][\w./]*(\(\))?|%[A-Za-z_][\w./]*")


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The values of the flags of these names, which several commands share."""

    data_dir: Sequence[Path] = ()
    unlabeled: Sequence[Path] = ()
    gin_file: Sequence[str] = ()
    gin_param: Sequence[str] = ()

    def load_config(
        self,
        stored: Optional[config.Config] = None,
        warn: Callable[[str], None] = lambda text: None,
    ) -> config.Config:
        """Applies the gin flags. `stored` is that of the run or the sweep that is being resumed."""
        default_files = (
            [] if any(map(workload_options.is_bound_in, self.gin_param)) else ["default.gin"]
        )
        loaded = config.load(self.gin_file or default_files, self.gin_param, stored)
        for warning in loaded.warnings:
            warn(warning)
        return loaded

    def data_paths(self) -> List[Path]:
        """Returns the data's paths, or raises InputError if one does not exist."""
        labeled = [errors.existing_path(path, "--data_dir") for path in self.data_dir]
        return labeled + [errors.existing_path(path, "--unlabeled") for path in self.unlabeled]

    def with_bindings(self, bindings: Sequence[str]) -> "Inputs":
        """Returns these flags with further values of --gin_param."""
        return dataclasses.replace(self, gin_param=[*self.gin_param, *bindings])

    def as_words(self) -> List[str]:
        """Returns the flags as they are typed."""
        return [f"--{name}={value}" for name, values in vars(self).items() for value in values]

    def absolute_data_words(self) -> List[str]:
        """Returns only the flags that name the data, valid from any folder."""
        data_dir = [path.absolute() for path in self.data_dir]
        return Inputs(data_dir, [path.absolute() for path in self.unlabeled]).as_words()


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
