"""Digests of the user's modules, which tell an edit that may change a model from one that cannot.

A module has a digest of its bytes, under a key such as 'models/gan.py'. Each name that it defines
has one of its syntax, under 'models/gan.py: generator', and so has the rest of its top level.
"""

import ast
import collections
import functools
import hashlib
import importlib.machinery
import sys
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, List, Mapping, Optional, Tuple

from naive_student.base import files
from naive_student.estimators.custom import user_code

PART = ": "  # In a key, it precedes the name of a part.
_REST = "its top level"
_LITERALS = "Constant", "Num", "Str", "Bytes", "NameConstant", "Ellipsis"
_IDLE_FIELDS = "ctx", "returns", "type_comment"
_PRINTERS = "print", "debug", "info", "warning"

# By name: a module's spec, which a reload replaces, and its source when it was first seen.
_imported_sources: Dict[str, Tuple[Any, bytes]] = {}


def of_modules(names: Iterable[str], as_imported: bool = False) -> Dict[str, str]:
    """Returns the digests of some modules, and of the user's modules that those import anywhere.

    Args:
      names: As in an import. They need not have been imported.
      as_imported: Whether to take the code that this process runs, if its file has changed since.
    """
    digests: Dict[str, str] = {}
    given = list(names)
    waiting, seen = list(given), {"__main__"}
    while waiting:
        name = waiting.pop()
        path = None if name in seen or name.split(".")[0] == "naive_student" else source_file(name)
        seen.add(name)
        if path and (name in given or user_code.is_users(str(path))):
            source, key = _source_of(name, path, as_imported), f"{name.replace('.', '/')}.py"
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            parts, imports = _read(source, package)
            digests[key] = hashlib.sha256(source).hexdigest()
            digests.update({f"{key}{PART}{part}": digest for part, digest in parts.items()})
            waiting += [package, *imports]
    return digests


def modules_in(digests: Mapping[str, str]) -> List[str]:
    """Names the modules that some digests are of."""
    return [key[: -len(".py")].replace("/", ".") for key in digests if key.endswith(".py")]


def changed(old: Mapping[str, str], new: Mapping[str, str]) -> List[str]:
    """Names what has a digest in both, and not the same. Where `old` has parts, those decide."""
    has_parts = any(PART in key for key in old)
    keys = [key for key in new if (PART in key) == has_parts and old.get(key, new[key]) != new[key]]
    return [f"{key.replace(PART, ' (')})" if has_parts else key for key in keys]


def source_file(name: str) -> Optional[Path]:
    """Returns the Python file of a module, without importing it."""
    path, folders = user_code.file_of(name), None
    for part in [] if path or not name else name.split("."):
        spec = importlib.machinery.PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        path, folders = spec.origin, list(spec.submodule_search_locations or ())
    return Path(path) if path and path.endswith(".py") and Path(path).is_file() else None


def _source_of(name: str, path: Path, as_imported: bool) -> bytes:
    source, spec = path.read_bytes(), getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or _imported_sources.get(name, [None])[0] is not spec:
        _imported_sources[name] = spec, source
    return _imported_sources[name][1] if as_imported else source


@functools.lru_cache(maxsize=None)
def _read(source: bytes, package: str) -> Tuple[Dict[str, str], List[str]]:
    """Returns the digest of each part of a module, and the names that it may import."""
    try:
        statements = [one for one in ast.parse(source).body if not _is_idle(one)]
    except (SyntaxError, ValueError):
        return {_REST: files.digest_of(source)}, []
    parts: Dict[str, List[Any]] = collections.defaultdict(list, {_REST: []})
    for statement in statements:
        for name, syntax in _definitions(statement):
            parts[name].append(syntax)
    imports = []
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            outer = package.rsplit(".", node.level - 1)[:1] if node.level else []
            module = ".".join(filter(None, [*outer, node.module]))
            imports += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return {name: files.digest_of(syntax) for name, syntax in parts.items()}, imports


def _definitions(statement: ast.stmt) -> Iterator[Tuple[str, Any]]:
    """Yields names with their syntax. A new name is no change, as no old code can refer to it."""
    if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        yield statement.name, _plain(statement)
    elif isinstance(statement, (ast.Import, ast.ImportFrom)):
        for alias in statement.names:
            origin = getattr(statement, "level", 0), getattr(statement, "module", None), alias.name
            yield _REST if alias.name == "*" else alias.asname or alias.name, origin
    elif (
        isinstance(statement, ast.Assign)
        and all(isinstance(target, ast.Name) for target in statement.targets)
        and not _calls(statement)
    ):
        for target in statement.targets:
            yield getattr(target, "id", _REST), _plain(statement.value)
    else:
        yield _REST, _plain(statement)


def _plain(node: Any) -> Any:
    """Returns syntax as nested tuples, which are the same on every version of Python."""
    if isinstance(node, list):
        return [_plain(member) for member in node if not _is_idle(member)]
    if not isinstance(node, ast.AST):
        return node
    kind, values = type(node).__name__, [value for _, value in ast.iter_fields(node)]
    if kind in _LITERALS:
        return repr(values[0] if values else ...)
    if kind == "Index":
        return _plain(values[0])
    if kind == "ExtSlice":
        return _plain(ast.Tuple(values[0]))
    if isinstance(node, ast.arg):  # Without its annotation.
        return node.arg
    fields = [(name, _plain(value)) for name, value in ast.iter_fields(node)]
    return kind, [(name, value) for name, value in fields if value and name not in _IDLE_FIELDS]


def _is_idle(node: Any) -> bool:
    """Whether a statement is a docstring, only prints, or runs only when the module is a script."""
    if isinstance(node, ast.If) and not node.orelse:
        return _plain(node.test) == _plain(ast.parse("__name__ == '__main__'", mode="eval").body)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        name = getattr(node.value.func, "id", None) or getattr(node.value.func, "attr", None)
        return name in _PRINTERS and _calls(node) == 1
    is_literal = isinstance(node, ast.Expr) and type(node.value).__name__ in _LITERALS
    return is_literal or isinstance(node, ast.Pass)


def _calls(node: ast.AST) -> int:
    return sum(isinstance(inner, ast.Call) for inner in ast.walk(node))
