"""Carries the functions of a calling script or notebook into other processes, with cloudpickle.

A stage's process knows only the configurables that the gin text imports. These are the others.
"""

import base64
import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import io
import pickle
import random
import sys
import types
from pathlib import Path
from typing import Any, Callable, Collection, Dict, Iterable, List, Optional, Sequence, Set

import cloudpickle
import gin
import numpy as np

import naive_student
from naive_student.base import errors, files, serialization
from naive_student.estimators.custom import user_code
from naive_student.experiments.planning import code_digests, gin_internals

_PYTHON = "{}.{}".format(*sys.version_info)
_PICKLE_PROTOCOL = 4
_LITERALS = bool, int, float, str, bytes, type(None)
_MOVE_IT = "Move it into a module, and import that"

# By selector: those that a gin file's import has registered, and those that `restore` has.
_imported: Set[str] = set()
_restored: Dict[str, Any] = {}


@dataclasses.dataclass(frozen=True)
class ScriptCode(serialization.StoredRecord):
    """script.json: configurables that no import brings. Loading it runs code, as importing does.

    Attributes:
      selectors: Their full gin names.
      pickled: Them and all that they refer to, in Base64.
      python: The version that can load that.
      digests: Of each function that is stored whole, and of all that each selector refers to.
      import_paths: Folders of the user's modules that it refers to.
      modules: The names of those.
    """

    FORMAT = "script"

    selectors: Sequence[str]
    pickled: str
    python: str
    digests: Dict[str, str]
    import_paths: Sequence[str]
    modules: Sequence[str] = ()


def import_module(name: str) -> None:
    """Imports a module for a gin file, and notes that its configurables need no carrying."""
    known = {entry.selector for entry in gin_internals.gin_configurables()}
    __import__(name)
    _imported.update({entry.selector for entry in gin_internals.gin_configurables()} - known)


def register(function: Callable, fallback_name: str) -> str:
    """Returns the gin name of a function or a class, which is made a configurable if need be."""
    for entry in gin_internals.gin_configurables():
        if function is entry.wrapper or function is entry.wrapped:
            return entry.selector
    function = gin_internals.gin_wrapped_function(function) or function
    name, module = getattr(function, "__qualname__", ""), getattr(function, "__module__", None)
    if not (name.isidentifier() and module):  # Two lambdas or closures may have one name.
        name, module = fallback_name, "__main__"
    _register(function, name, module)
    return f"{module}.{name}"


def capture(
    entries: Iterable[Any], gin_imports: Collection[str], stored: Optional[ScriptCode]
) -> Optional[ScriptCode]:
    """Packs those of some configurables that another process would lack, if there are any.

    Args:
      entries: gin's, for each name in the gin text.
      gin_imports: The modules that the text imports.
      stored: What `restore` has been given. It is returned if it has them all.
    """
    carried = {entry.selector: entry for entry in entries if _is_missing(entry, gin_imports)}
    if not carried:
        return None
    if stored and all(_restored.get(name) is entry.wrapped for name, entry in carried.items()):
        return stored
    while True:  # Each pass may come upon configurables that only the code refers to.
        stream = io.BytesIO()
        pickler = _Pickler(stream)
        for entry in carried.values():
            _dump(entry, pickler)
        if set(pickler.configurables) <= set(carried):
            break
        carried.update(pickler.configurables)
    folders = [Path(folder).absolute() for folder in sys.path if user_code.is_users(folder)]
    digests = {name: files.digest_of(sorted(each)) for name, each in pickler.digests.items()}
    modules: Set[str] = set()
    for selector, entry in carried.items():
        is_importable = _is_in(entry.wrapper, getattr(entry.wrapped, "__module__", None))
        contents = _contents(entry.wrapper if is_importable else entry.wrapped, modules, [])
        digests[f"{selector}{code_digests.PART}or what it refers to"] = files.digest_of(contents)
    return ScriptCode(
        list(carried),
        base64.b64encode(stream.getvalue()).decode(),
        _PYTHON,
        digests,
        [str(folder) for folder in dict.fromkeys(folders) if folder.is_dir()],
        sorted(name for name in modules if user_code.is_users(user_code.file_of(name) or __file__)),
    )


def restore(code: Optional[ScriptCode]) -> None:
    """Registers stored configurables. Any that this process has defined itself take precedence."""
    if code is None or all(map(_is_defined_here, code.selectors)):
        return
    has_bytecode = any(code_digests.PART not in name for name in code.digests)
    if has_bytecode and code.python != _PYTHON:
        raise errors.InputError(
            f"This run's functions were stored from a script on Python {code.python}, and this is "
            f"Python {_PYTHON}. Run that script or notebook here."
        )
    sys.path += [folder for folder in code.import_paths if folder not in sys.path]
    unpickler = _Unpickler(io.BytesIO(base64.b64decode(code.pickled)))
    for selector in code.selectors:
        try:
            value, *names_and_lists = unpickler.load()
        except Exception as error:
            raise errors.InputError(
                f"{selector} cannot be loaded as the calling script defined it "
                f"({user_code.summary_of(error).rstrip('.')}). {_MOVE_IT}."
            ) from error
        if not _is_defined_here(selector):  # Loading may have imported its module.
            _register(value, *names_and_lists)
            _restored[selector] = value


def _register(value: Any, name: str, module: str, allowed: Any = None, denied: Any = None) -> None:
    with gin_internals.gin_reregistration():
        gin.external_configurable(value, name, module, allowed, denied)


def _entry(selector: str) -> Any:
    matches = gin_internals.gin_configurables_matching(selector)
    return next((entry for entry in matches if entry.selector == selector), None)


def _is_defined_here(selector: str) -> bool:
    entry = _entry(selector)
    return entry is not None and _restored.get(selector) is not entry.wrapped


def _is_in(value: Any, module_name: Optional[str]) -> bool:
    """Whether importing a module gives this very object."""
    module = sys.modules.get(module_name or "") if module_name != "__main__" else None
    is_importable = getattr(module, "__file__", None)
    return bool(is_importable) and any(member is value for member in vars(module).values())


def _is_missing(entry: Any, gin_imports: Collection[str]) -> bool:
    if entry.selector.startswith(("naive_student.", "gin.")) or entry.selector in _imported:
        return False
    return not any(_is_in(entry.wrapper, module) for module in gin_imports)


def _dump(entry: Any, pickler: "_Pickler") -> None:
    value, module = entry.wrapped, getattr(entry.wrapped, "__module__", None)
    if _is_in(entry.wrapper, module):
        value = entry.wrapper  # It is stored by name, and importing it registers it.
    elif inspect.isclass(value) and not _is_in(value, module):
        raise errors.InputError(
            f"The class {entry.name} is defined in the calling script or notebook, and each round "
            f"runs in a process of its own. {_MOVE_IT}."
        )
    try:
        pickler.dump((value, entry.name, entry.module, entry.allowlist, entry.denylist))
    except Exception as error:
        raise errors.InputError(
            f"{user_code.definition_of(value)}: {entry.name} cannot be sent to a round's own "
            f"process, because of something that it refers to "
            f"({user_code.summary_of(error).rstrip('.')}). Make datasets, tensors and Estimators "
            f"inside the function. Or else: {_MOVE_IT.lower()}."
        ) from error


class _Pickler(cloudpickle.CloudPickler):
    """Stores modules and gin's wrappers by name, as neither pickles by value.

    Attributes:
      configurables: gin's entry for each wrapper that it has met, by selector.
      digests: Of the functions that it has stored whole, by name. Lambdas share theirs.
    """

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, _PICKLE_PROTOCOL)
        self.configurables: Dict[str, Any] = {}
        self.digests: Dict[str, Set[str]] = {}

    def persistent_id(self, value: Any) -> Optional[str]:
        if isinstance(value, types.ModuleType):  # TensorFlow's are not what their names say.
            names = [name for name, module in list(sys.modules.items()) if module is value]
            return f"import {min(names, key=len)}" if names else None
        if not isinstance(value, types.FunctionType) or _is_in(value, value.__module__):
            return None
        for entry in gin_internals.gin_configurables():
            if value is entry.wrapper:
                self.configurables[entry.selector] = entry
                return f"gin {entry.selector}"
        if user_code.is_users(value.__code__.co_filename):
            self.digests.setdefault(value.__qualname__, set()).add(_digest(value))
        return None


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A public name may have been in another module when a run stored it.
        is_public = module.startswith("naive_student.") and name in dir(naive_student)
        return super().find_class("naive_student" if is_public else module, name)

    def persistent_load(self, reference: str) -> Any:
        kind, name = reference.split()
        if kind == "import":
            __import__(name)
            return sys.modules[name]
        # By name at each call, as it may be registered only after what refers to it.
        return lambda *args, **kwargs: _entry(name).wrapper(*args, **kwargs)


def _digest(function: types.FunctionType) -> str:
    """Covers a function's code and the plain values that it takes from outside, not its place."""

    def plain(value: Any) -> Any:
        if isinstance(value, types.CodeType):
            used = [function.__globals__.get(name) for name in value.co_names]
            return value.co_code, value.co_names, plain(value.co_consts), plain(used)
        if isinstance(value, (list, tuple)):
            return [plain(member) for member in value[:100]]
        return value if isinstance(value, _LITERALS) else None

    return files.digest_of(plain([function.__code__, function.__defaults__, _cells(function)]))


def _contents(value: Any, modules: Set[str], outer: List[int]) -> Any:
    """Returns code without its docstrings and places, and all the data that it refers to.

    Args:
      value: A function, or anything that one refers to.
      modules: Gets the names of those that stand for themselves here.
      outer: The ids of the values that this one lies within.
    """

    def inner(*members: Any) -> List[Any]:
        return [_contents(member, modules, [*outer, id(value)]) for member in members]

    if isinstance(value, _LITERALS):
        return value
    if id(value) in outer or isinstance(value, (random.Random, np.random.RandomState)):
        return None
    if isinstance(value, (list, tuple, dict)):
        return inner(*(value.items() if isinstance(value, dict) else value))
    if isinstance(value, (set, frozenset)):
        return sorted(map(ascii, inner(*value)))
    if isinstance(value, functools.partial):
        return inner(value.func, value.args, value.keywords)
    if isinstance(value, types.CodeType):
        return [(one.opname, inner(one.argval)) for one in dis.get_instructions(value)]
    module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    modules.add(str(module))
    if isinstance(value, types.FunctionType) and not _is_in(value, module):
        if not user_code.is_users(value.__code__.co_filename):  # Such as gin's wrapper.
            return None
        outside = [value.__globals__.get(name) for name in _global_names(value.__code__)]
        return inner(
            value.__code__, value.__defaults__, value.__kwdefaults__, outside, _cells(value)
        )
    if module == "__main__":  # A class of the script, or an object of one.
        members = getattr(value, "__dict__", {}).items()
        own = {name: one for name, one in members if callable(one) or not name.startswith("_")}
        return inner(own, type(value), getattr(value, "__func__", None))
    with contextlib.suppress(Exception):  # A module, or what holds no plain data.
        return hashlib.sha256(pickle.dumps(value, _PICKLE_PROTOCOL)).hexdigest()
    return None


def _global_names(code: types.CodeType) -> List[str]:
    names = [one.argval for one in dis.get_instructions(code) if one.opname == "LOAD_GLOBAL"]
    nested = filter(inspect.iscode, code.co_consts)
    return [*names, *(name for one in nested for name in _global_names(one))]


def _cells(function: types.FunctionType) -> List[Any]:
    cells = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # Its variable has no value yet.
            cells.append(cell.cell_contents)
    return cells
