"""Reads text files as editors and labelling tools save them."""

import codecs
import contextlib
import json
import unicodedata
from pathlib import Path
from typing import Any, Iterator, List, Tuple

from naive_student import errors


def read(path: Path) -> str:
    """Decodes UTF-8 or UTF-16, with or without a mark, or else Windows-1252."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise errors.InputError(
            f"{path} cannot be read ({error.strerror}). Fix or replace it."
        ) from error
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    else:
        encodings = [] if b"\0" in content else ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        with contextlib.suppress(UnicodeDecodeError):
            return content.decode(encoding).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    raise errors.InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")


def lines(path: Path) -> List[Tuple[str, str]]:
    """Returns ('file, line n', text) for each line that is not blank or a '#' comment."""
    numbered = ((number, clean(line)) for number, line in enumerate(read(path).split("\n"), 1))
    return [
        (f"{path}, line {n}", line) for n, line in numbered if line and not line.startswith("#")
    ]


def clean(text: str) -> str:
    """Removes differences that cannot be seen: kinds of space, and how accents are composed."""
    visible = text.replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def read_json(path: Path) -> Any:
    try:
        return json.loads(read(path))
    except (ValueError, RecursionError) as error:
        raise errors.InputError(f"{path} is not valid JSON ({error}). Export it again.") from error


@contextlib.contextmanager
def structure(place: Any, kind: str) -> Iterator[None]:
    """Turns a missing or mistyped field of a parsed file into a message that names the file."""
    try:
        yield
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise errors.InputError(
            f"{place} is not valid {kind} ({cause}). Correct it, or export it again."
        ) from error
