"""Parses gin files and --gin_param flags into a flat list of statements, without applying them."""

import dataclasses
import tokenize
from pathlib import Path
from typing import Any, Dict, Iterator, List, Mapping, NamedTuple, Optional, Sequence

from gin import config_parser

from naive_student.base import errors, migrations
from naive_student.input_fns.media import text_files

FROM_FLAG = "--gin_param"  # The location of a binding that is in no file.
MAX_DEPTH = 32  # Of brackets and macros within a value, and of includes.
MAX_FILES = 256  # Counting a file each time that it is included.
MAX_BYTES = 1 << 20  # Of all files together.
_EXCERPT_LENGTH = 120
_CONFIGS = Path(__file__).parents[1] / "configs"
_MARKERS = "run.json", "sweep.json"  # A gin file beside one of these is stored data.
# As JSON, YAML and other languages spell them.
_CONSTANTS = {"true": "True", "false": "False", "none": "None", "null": "None", "nil": "None"}


class Reference:
    """An `@configurable` or a `%macro` in a value, which prints as it was written."""

    def __init__(self, sign: str, name: str, is_called: bool = False) -> None:
        self.sign, self.name, self.is_called = sign, name, is_called

    def __repr__(self) -> str:
        return f"{self.sign}{self.name}{'()' if self.is_called else ''}"


class Binding(NamedTuple):
    """`scope/selector.argument = value`, at a `location`. A macro's definition has no argument."""

    scope: str
    selector: str
    argument: str
    value: Any
    location: str

    @property
    def source(self) -> str:
        """The file that it stands in, or FROM_FLAG."""
        return self.location.rpartition(", line ")[0] or self.location

    @property
    def is_shipped(self) -> bool:
        """Whether it stands in a file that comes with the package."""
        return _CONFIGS in Path(self.source).parents

    @property
    def key(self) -> str:
        """All that stands before the equals sign."""
        name = f"{self.selector}.{self.argument}" if self.argument else self.selector
        return f"{self.scope}/{name}" if self.scope else name


class Import(NamedTuple):
    """An `import` statement, with its text as gin would write it."""

    module: str
    text: str
    location: str


@dataclasses.dataclass
class Statements:
    """Everything that was read, in order.

    Attributes:
      shipped_texts: The text that stands for each shipped file that was read, by name.
      imports: The plug-ins.
      bindings: Later ones override earlier ones.
      files: The user's gin files, beside which their plug-ins may lie.
    """

    shipped_texts: Dict[str, str] = dataclasses.field(default_factory=dict)
    imports: List[Import] = dataclasses.field(default_factory=list)
    bindings: List[Binding] = dataclasses.field(default_factory=list)
    files: List[Path] = dataclasses.field(default_factory=list)


def shipped() -> Dict[str, Path]:
    """Returns the gin files that come with the package, by name."""
    return {path.name: path for path in sorted(_CONFIGS.glob("*/*.gin"))}


def leaves(value: Any) -> Iterator[Any]:
    """Yields everything inside a value's lists and dictionaries."""
    if isinstance(value, (list, tuple, dict)):
        for member in value.items() if isinstance(value, dict) else value:
            yield from leaves(member)
    else:
        yield value


def parse(
    file_names: Sequence[str],
    bindings: Sequence[str],
    stored_texts: Optional[Mapping[str, str]] = None,
) -> Statements:
    """Parses gin files with their includes, and then single bindings.

    Args:
      file_names: Paths, or names of shipped files.
      bindings: The values of --gin_param.
      stored_texts: Texts to read in place of the shipped files of those names, even retired ones.
    """
    parser = _Parser(stored_texts or {})
    for name in file_names:
        parser.parse_file(name, "--gin_file", ())
    for binding in bindings:
        parser.parse_text(binding, None, ())
    return parser.statements


class _BadValue(Exception):
    """Its arguments are a line's number, and the cause with the fix."""


class _StatementParser(config_parser.ConfigParser):
    """gin's parser, with a limit on its recursion and plain words for common mistakes."""

    _depth = 0

    def parse_value(self) -> Any:
        token = self.current_token
        word, line = token.string, token.start[0]
        constant = _CONSTANTS.get(word.lower(), word)
        if constant != word:
            raise _BadValue(line, f"gin does not know `{word}`. Write {constant}.")
        if self._depth > MAX_DEPTH:
            raise _BadValue(
                line, f"brackets are nested over the limit of {MAX_DEPTH} deep. Flatten the value."
            )
        self._depth += 1
        value = super().parse_value()
        self._depth -= 1
        if word == "-" and isinstance(value, Reference):  # gin would drop the sign.
            raise _BadValue(line, f"gin cannot negate {value}. Write the number itself.")
        return value


class _Parser(config_parser.ParserDelegate):
    """In its methods, `parents` are the files whose includes have led here, outermost first."""

    def __init__(self, stored_texts: Mapping[str, str]) -> None:
        self.statements = Statements()
        self._stored_texts = stored_texts
        self._shipped = {**{name: _CONFIGS / name for name in stored_texts}, **shipped()}
        self._file_count = self._byte_count = 0

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference("@", scoped_configurable_name, evaluate)

    def macro(self, macro_name: str) -> Reference:
        return Reference("%", macro_name)

    def parse_file(self, name: str, location: str, parents: Sequence[Path]) -> None:
        path = _locate(name, location, parents, self._shipped)
        self._check_limits(path, parents)
        if path in self._shipped.values():
            text = self._stored_texts.get(path.name) or text_files.read(path)
            self.statements.shipped_texts[path.name] = text
        else:
            text = text_files.read(path)
            self.statements.files.append(path.absolute())
        if any(path.with_name(marker).exists() for marker in _MARKERS):
            text = migrations.upgraded_gin(text)
        self.parse_text(text, path, (*parents, path))

    def _check_limits(self, path: Path, parents: Sequence[Path]) -> None:
        self._file_count += 1
        self._byte_count += path.stat().st_size if path.exists() else 0
        for amount, limit, excess in (
            (len(parents), MAX_DEPTH, f"includes are nested over the limit of {MAX_DEPTH} deep"),
            (self._file_count, MAX_FILES, f"over the limit of {MAX_FILES} gin files are included"),
            (self._byte_count, MAX_BYTES, f"the gin text passes the limit of {MAX_BYTES >> 20} MB"),
        ):
            if amount > limit:
                fix = "Include fewer files, each once" if parents else "Check that it is a gin file"
                raise errors.InputError(f"{path}: {excess}. {fix}.")

    def parse_text(self, text: str, path: Optional[Path], parents: Sequence[Path]) -> None:
        try:
            statements = list(_StatementParser(text, self))
        except _BadValue as error:
            line, message = error.args
            place = _location(path, line) if path else f"{FROM_FLAG} `{_excerpt(text)}`"
            raise errors.InputError(f"{place}: {message}") from None
        except (SyntaxError, tokenize.TokenError, ValueError, TypeError) as error:
            raise _syntax_error(error, text, path) from error
        for statement in statements:
            location = _location(path, statement.location.line_num)
            if isinstance(statement, config_parser.IncludeStatement):
                self.parse_file(statement.filename, location, parents)
            elif isinstance(statement, config_parser.ImportStatement):
                self.statements.imports.append(
                    Import(statement.module, statement.format(), location)
                )
            elif isinstance(statement, config_parser.BindingStatement):
                names = statement.scope, statement.selector, statement.arg_name
                self.statements.bindings.append(Binding(*names, statement.value, location))


def _location(path: Optional[Path], line: Optional[int]) -> str:
    return f"{path}, line {line}" if path else FROM_FLAG


def _excerpt(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _EXCERPT_LENGTH else f"{line[:_EXCERPT_LENGTH]}..."


def _syntax_error(error: Exception, text: str, path: Optional[Path]) -> errors.InputError:
    line = getattr(error, "lineno", 1)
    cause = str(getattr(error, "msg", error)).splitlines()[0].rstrip(".")
    if isinstance(error, tokenize.TokenError):
        line, cause = error.args[1][0], "a bracket or a quote is left open"
    elif cause.startswith("malformed node"):  # Python's words for a name where a value belongs.
        cause = "a bare word is no value"
    written = _excerpt(getattr(error, "text", None) or ("" if path else text))
    return errors.InputError(
        f"{_location(path, line)}: cannot read {f'`{written}`' if written else 'this'} ({cause}). "
        "Write name.setting = value, with text in quotes, and without arithmetic."
    )


def _locate(
    name: str, location: str, parents: Sequence[Path], shipped_files: Mapping[str, Path]
) -> Path:
    """Looks beside the including file, in the current folder, and among the shipped files."""
    path = Path(name).expanduser()
    candidates = [parent.parent / path for parent in parents[-1:]] + [path]
    candidates += [shipped_files[key] for key in (name, f"{name}.gin") if key in shipped_files]
    if parents and parents[-1] in shipped_files.values():
        candidates.reverse()  # A user's file of the same name must not change a shipped recipe.
    existing = [
        file
        for file in candidates
        if file in shipped_files.values() or (file.exists() and not file.is_dir())
    ]
    for file in existing:
        if file.resolve() not in [parent.resolve() for parent in parents]:
            return file
    if existing:
        raise errors.InputError(
            f"{location}: {name} ends up including itself. Remove that include."
        )
    if path.name != name:
        errors.existing_path(candidates[0], location)
    nearby = [file.name for file in candidates[0].parent.glob("*.gin")]
    suggestion = errors.suggest(path.name, [*shipped_files, *nearby])
    raise errors.InputError(f"{location}: there is no gin file '{name}'. {suggestion}")
