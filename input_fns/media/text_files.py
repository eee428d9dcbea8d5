"""Reads a data set's text and JSON files in any usual encoding: UTF-8, UTF-16 or Windows-1252."""

import contextlib
import json
import math
import unicodedata
from pathlib import Path
from typing import Any, Iterator, List, Tuple, Union

import charset_normalizer

from naive_student import errors

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # In order of preference.


def read(path: Path) -> str:
    """Reads a text file.

    Args:
      path: In UTF-8, in UTF-16 with a byte order mark, or in Windows-1252.

    Returns:
      The text, with Unix line ends, and without a byte order mark or a DOS end-of-file mark.

    Raises:
      InputError: If the file cannot be read, or is not such text.
    """
    try:
        content = path.read_bytes()
    except OSError as error:
        raise errors.InputError(
            f"{path} cannot be read ({error.strerror}). Fix or replace it."
        ) from error
    # The library's own ranking favours what looks like prose, and so misreads short lists of names.
    # We have it keep every encoding that decodes the file, and rank them ourselves.
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda candidate: _ENCODINGS.index(candidate.encoding), default=None)
    if match is None or "\0" in str(match):
        raise errors.InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def lines(path: Path) -> List[Tuple[str, str]]:
    """Reads a text file's lines, skipping blank ones and '#' comments.

    Returns:
      Each line's location for messages, such as 'classes.txt, line 3', and its normalised text.
    """
    return [
        (f"{path}, line {number}", line)
        for number, line in enumerate(map(normalize, read(path).split("\n")), 1)
        if line and not line.startswith("#")
    ]


def normalize(text: str) -> str:
    """Removes differences that cannot be seen: kinds of space, and how accents are composed."""
    visible = text.replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def read_json(path: Path) -> Any:
    """Parses a JSON file, or raises an InputError that names it."""
    try:
        return json.loads(read(path))
    except (ValueError, RecursionError) as error:
        raise errors.InputError(f"{path} is not valid JSON ({error}). Export it again.") from error


@contextlib.contextmanager
def parsing(location: Union[Path, str], expected_format: str) -> Iterator[None]:
    """Wraps code that reads a file's fields, so that a missing or mistyped one is bad input.

    Args:
      location: The file or line that the block reads.
      expected_format: Completes the message "… is not valid", as 'COCO JSON' does.

    Raises:
      InputError: In place of the block's KeyError, TypeError, ValueError and the like.
    """
    try:
        yield
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise errors.InputError(
            f"{location} is not valid {expected_format} ({cause}). Correct it, or export it again."
        ) from error
