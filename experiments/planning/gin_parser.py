"""Reads gin files and bindings into one flat list of statements, without applying them."""

import tokenize
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from gin import config_parser

from naive_student import errors
from naive_student.input_fns.media import text_files

FLAG = "--gin_param"
# A run keeps the edition of the shipped recipes that it began with, so that the same command
# resumes it after an upgrade.
EDITION = 3
# The files that now hold an earlier edition's recipes.
_MOVED = {1: {"default.gin": "self_training.gin"}}
# The first edition to have a file's binding.
_ADDED = {("default.gin", "teacher/Semantic.overlap_weight"): 3}


class Pointer:
    """An `@reference` or a `%macro`, which prints as it was written."""

    def __init__(self, sign: str, name: str, called: bool = False) -> None:
        self.sign, self.name, self.called = sign, name, called

    def __repr__(self) -> str:
        return f"{self.sign}{self.name}{'()' * self.called}"


class Binding(NamedTuple):
    """`scope/selector.argument = value`. A macro's definition has no argument."""

    scope: str
    selector: str
    argument: str
    value: Any
    place: str

    @property
    def key(self) -> str:
        return (
            f"{self.scope}/" * bool(self.scope)
            + self.selector
            + f".{self.argument}" * bool(self.argument)
        )


class Statements(NamedTuple):
    """Everything that was read, in order.

    Attributes:
      imports: Each one's module, text and place.
      bindings: Later ones override earlier ones.
      folders: Where the user's gin files lie, and so where their plug-ins may.
      edition: Of the shipped recipes.
    """

    imports: List[Tuple[str, str, str]]
    bindings: List[Binding]
    folders: List[Path]
    edition: int


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Pointer:
        return Pointer("@", scoped_configurable_name, evaluate)

    def macro(self, macro_name: str) -> Pointer:
        return Pointer("%", macro_name)


def shipped() -> Dict[str, Path]:
    return {
        path.name: path for path in sorted((Path(__file__).parents[1] / "configs").glob("*/*.gin"))
    }


def leaves(value: Any) -> Iterator[Any]:
    """Yields everything inside a value's lists and dictionaries."""
    if isinstance(value, (list, tuple, dict)):
        for item in value.items() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def read(names: Sequence[str], bindings: Sequence[str], edition: int = EDITION) -> Statements:
    found = Statements([], [], [], edition)
    for name in names:
        _read_file(_locate(name, "--gin_file", ()), found, ())
    for binding in bindings:
        _read_text(binding, None, found, ())
    return found


def _locate(name: str, place: str, including: Sequence[Path]) -> Path:
    """Looks beside the including file, in the current folder, and among the shipped files."""
    path, ours = Path(name).expanduser(), shipped()
    candidates = [above.parent / path for above in including[-1:]] + [path]
    candidates += [ours[spelling] for spelling in (name, f"{name}.gin") if spelling in ours]
    if including and including[-1] in ours.values():
        candidates.reverse()  # A user's file of the same name must not change a shipped recipe.
    existing = [
        candidate for candidate in candidates if candidate.exists() and not candidate.is_dir()
    ]
    for candidate in existing:
        if not any(candidate.samefile(above) for above in including):
            return candidate
    if existing:
        raise errors.InputError(f"{place}: {name} ends up including itself. Remove that include.")
    if path.name != name:
        errors.existing_path(candidates[0], place)
    nearby = [other.name for other in candidates[0].parent.glob("*.gin")]
    raise errors.InputError(
        f"{place}: there is no gin file '{name}'. {errors.suggest(path.name, [*ours, *nearby])}"
    )


def _read_file(path: Path, found: Statements, including: Sequence[Path]) -> None:
    if path in shipped().values():
        path = shipped()[_MOVED.get(found.edition, {}).get(path.name, path.name)]
    else:
        found.folders.append(path.parent.absolute())
    _read_text(text_files.read(path), path, found, (*including, path))


def _read_text(
    text: str, path: Optional[Path], found: Statements, including: Sequence[Path]
) -> None:
    def place(line: Optional[int]) -> str:
        return f"{path}, line {line}" if path else FLAG

    try:
        statements = list(config_parser.ConfigParser(text, _Delegate()))
    except (SyntaxError, tokenize.TokenError, ValueError, TypeError) as error:
        if isinstance(error, tokenize.TokenError):
            line, cause = error.args[1][0], "a bracket or a quote is left open"
        else:
            line, cause = (
                getattr(error, "lineno", 1),
                str(getattr(error, "msg", error)).splitlines()[0].rstrip("."),
            )
        written = (getattr(error, "text", None) or ("" if path else text)).strip()
        raise errors.InputError(
            f"{place(line)}: cannot read {f'`{written}`' if written else 'this'} ({cause}). Write "
            "name.setting = value, with text in quotes, and without arithmetic."
        ) from error
    shipped_name = path.name if path and path in shipped().values() else ""
    for statement in statements:
        where = place(statement.location.line_num)
        if isinstance(statement, config_parser.IncludeStatement):
            _read_file(_locate(statement.filename, where, including), found, including)
        elif isinstance(statement, config_parser.ImportStatement):
            found.imports.append((statement.module, statement.format(), where))
        elif isinstance(statement, config_parser.BindingStatement):
            binding = Binding(
                statement.scope, statement.selector, statement.arg_name, statement.value, where
            )
            if _ADDED.get((shipped_name, binding.key), 1) <= found.edition:
                found.bindings.append(binding)
