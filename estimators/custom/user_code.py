"""Tells the user's code from ours and from libraries, to name it in errors and to debug it."""

import bdb
import contextlib
import io
import os
import sys
import sysconfig
import traceback
from typing import Any, Iterable, Iterator, Optional

import naive_student
from naive_student.base import errors

_ROOT = os.path.dirname(os.path.abspath(naive_student.__file__))
_OTHERS_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in (
        *(
            os.path.join(_ROOT, name)
            for name in ("base", "estimators", "experiments", "hooks", "input_fns")
        ),
        *map(sysconfig.get_path, ("stdlib", "platstdlib")),
    )
)
# What gin, AutoGraph and Keras append to a message.
_APPENDIX_STARTS = ("\n  In call to configurable", "\n\nCall arguments received", "\n\t [[")
_MAX_MESSAGE_LENGTH = 500


def is_users(file_name: str) -> bool:
    """Whether a file or a folder belongs neither to this package nor to an installed library."""
    if file_name.startswith("<"):  # A notebook's cell, or else Python's own frozen modules.
        return not file_name.startswith("<frozen")
    path = os.path.abspath(file_name)
    # A checkout's root may hold the user's first script too.
    if os.path.split(path) in ((_ROOT, "__init__.py"), (_ROOT, "__main__.py")):
        return False
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return not is_installed and not os.path.join(path, "").startswith(_OTHERS_FOLDERS)


def last_line_in(frames: Iterable[Any]) -> Optional[str]:
    """Returns the user's innermost 'file, line N' among frames of (file, line, function, ...)."""
    # The second is the program of a stage's process, which Python is given with -c.
    users = [
        frame
        for frame in frames
        if is_users(frame[0]) and (frame[0], frame[2]) != ("<string>", "<module>")
    ]
    return f"{users[-1][0]}, line {users[-1][1]}" if users else None


def line_of(error: BaseException) -> Optional[str]:
    """Returns the user's line that raised an error, or that built the TensorFlow op which did."""
    frames = getattr(getattr(error, "op", None), "traceback", None) or ()
    return last_line_in(frames) or last_line_in(traceback.extract_tb(error.__traceback__))


def definition_of(function: Any) -> str:
    """Returns 'file, line N' for a function, through any decorators and partials."""
    while hasattr(function, "__wrapped__") or hasattr(function, "func"):
        function = getattr(function, "__wrapped__", None) or function.func
    code = getattr(function, "__code__", None) or getattr(function.__call__, "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else repr(function)


def summary_of(error: BaseException) -> str:
    """Returns an error's type and message as one short sentence."""
    if isinstance(error, errors.Error):
        return error.text
    text = str(error)
    for start in _APPENDIX_STARTS:
        text = text.partition(start)[0]
    text = " ".join(text.split()).rstrip(".")
    if len(text) > _MAX_MESSAGE_LENGTH:
        text = f"{text[:_MAX_MESSAGE_LENGTH]} .."
    return f"{type(error).__name__}: {text}." if text else f"{type(error).__name__}."


def file_of(module_name: str) -> Optional[str]:
    """Returns the file of a module that has been imported, without loading a lazy one."""
    path = getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__")
    return path if isinstance(path, str) else None


class CodeError(errors.InputError):
    """An exception from the user's code, whose text begins with their file and line."""


@contextlib.contextmanager
def explained(activity: str, function: Any = None) -> Iterator[None]:
    """Turns any exception from the block into a CodeError.

    Args:
      activity: Completes "while ...".
      function: The user's. Its first line is named if the error arose in none of their lines.
    """
    try:
        yield
    except (CodeError, errors.Interrupted, MemoryError):
        raise
    except Exception as error:
        place = line_of(error) or (function and definition_of(function))
        if not place:
            raise
        raise CodeError(f"{place}, while {activity}: {summary_of(error)}") from error


def print_traceback(error: BaseException) -> None:
    """Prints to standard error the traceback of the exception that lies behind one of ours."""
    while isinstance(error, errors.Error) and error.__cause__:
        error = error.__cause__
    traceback.print_exception(type(error), error, error.__traceback__)


def refuse_breakpoints() -> None:
    """For a process that has no terminal, where a debugger's prompt would wait for ever."""

    def refuse(*_: Any, **__: Any) -> None:
        raise errors.InputError(
            "a breakpoint has no terminal here. Add --debug, which runs a few steps in the "
            "command's own process."
        )

    bdb.Bdb.set_trace = refuse  # type: ignore[method-assign]
    sys.stdin = io.StringIO()
