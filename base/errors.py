"""The errors that are shown as a message with no traceback, and helpers to word those messages."""

import contextlib
import difflib
import importlib
import os
import re
from pathlib import Path
from typing import Any, Collection, Iterable, Iterator, Optional, Sequence

_LOGIN = re.compile(r"(\b(?:rtsps?|https?):/+)\S*@", re.IGNORECASE)
_PASSWORD = re.compile(r"([/?&_](?:password|passwd|pass|pwd)=)[^&\s]+", re.IGNORECASE)


def without_passwords(text: str) -> str:
    """Takes them out of any URLs in a message."""
    return _PASSWORD.sub(r"\1***", _LOGIN.sub(r"\1", text))


class Error(Exception):
    """A failure whose text names the cause and the fix."""

    exit_status = 1

    def __init__(self, text: str) -> None:
        text = without_passwords(text)
        super().__init__(text)
        # gin appends its own call stack to `str(error)`, but leaves attributes alone.
        self.text = text


class InputError(Error):
    """Bad data, flags or configuration."""

    exit_status = 2


class DataError(InputError):
    """All that `check` has found wrong.

    Attributes:
      problems: One message for each.
      warnings: They often hold the cause, such as a folder of masks that is not read.
    """

    def __init__(self, text: str, problems: Sequence[str] = (), warnings: Sequence[str] = ()):
        super().__init__(text)
        self.problems, self.warnings = list(dict.fromkeys(problems)) or [text], list(warnings)


class RunError(Error):
    """A run with valid input that could not go on."""


class Interrupted(Error):
    """The user or the system asked the run to stop."""

    def __init__(self, text: str = "Interrupted.") -> None:
        super().__init__(text)


@contextlib.contextmanager
def prefixed(context: str) -> Iterator[None]:
    """Puts `context`, such as a round's name, before the text of an InputError from the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{context}: {error.text}") from error


def import_extra(module: str, name: str) -> Any:
    """Imports a library that only the extra `name` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RunError(
            f"This needs {module}, which cannot be imported ({error}). Install the '{name}' "
            f"extra: pip install '.[{name}]' in a checkout, or run `make setup`."
        ) from error


def closest_name(name: str, known: Iterable[str]) -> Optional[str]:
    """Returns the known name that `name` is most likely a misspelling of."""
    names = list(known)
    exact_case = difflib.get_close_matches(name, names, n=1, cutoff=0.8)
    if exact_case:
        return exact_case[0]
    by_lower = {candidate.lower(): candidate for candidate in names}
    any_case = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.55)
    return by_lower[any_case[0]] if any_case else None


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns a sentence with the nearest right name, or else with the choices."""
    names = sorted(set(known))
    match = closest_name(name, names)
    if match is not None:
        return f"Did you mean '{match}'?"
    return (
        f"The choices are: {short_list(names, 12)}." if names else "There are none to choose from."
    )


def check_choice(name: str, value: Optional[str], choices: Sequence[str]) -> None:
    """Raises InputError unless the value of a flag or a setting is None or one of `choices`."""
    if value is not None and value not in choices:
        raise InputError(f"{name} cannot be {value!r}. {suggest(str(value), choices)}")


def short_list(names: Iterable[str], limit: int = 5) -> str:
    """Lists the first few names and counts the rest."""
    listed = list(names)
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def existing_path(path: Path, flag: str) -> Path:
    """Returns `path` if it exists, and otherwise raises with the nearest path that does."""
    if os.path.exists(path):
        return path
    guess = Path()
    for part in path.parts:
        if not os.path.exists(guess / part):
            match = closest_name(part, os.listdir(guess)) if os.path.isdir(guess) else None
            if match is None or not os.path.exists(guess / match):
                raise InputError(f"{flag}: {path} does not exist. Check the path.")
            part = match
        guess = guess / part
    raise InputError(f"{flag}: {path} does not exist. Did you mean '{guess}'?")


def counted_list(names: Collection[str], limit: int = 5) -> str:
    """Gives the number of names and the first few, as in '7 (a, b and 5 more)'."""
    return f"{len(names)} ({short_list(names, limit)})"


def check_classes(setting: str, names: Iterable[str], classes: Collection[str]) -> None:
    """Raises InputError if a setting names a class that the data does not have."""
    for name in names:
        if name not in classes:
            raise InputError(
                f"{setting} names the class '{name}', which the data does not have. "
                f"{suggest(name, classes)}"
            )
