"""Reads a data set's text, JSON and YAML files, in UTF-8, UTF-16 or Windows-1252."""

import contextlib
import json
import re
import unicodedata
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Tuple, Union

import ftfy
import numpy as np
import yaml

from naive_student.base import errors

_NOT_TEXT = re.compile("[\0\x81\x8d\x8f\x90\x9d]")  # NUL, and the gaps in Windows-1252.
MAX_DEPTH = 100  # Of lists and maps within each other, in JSON and YAML.
MAX_YAML_CHARACTERS = 1_000_000
MAX_YAML_VALUES = 100_000  # With every alias counted as what it stands for.
_NOT_JSON_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
# A line, in which a quoted cell may go on over line breaks. A quote within a cell is only text.
_QUOTED_CELL = r'(?<![^\n,;\t|]) ?"[^"]*(?:""[^"]*)*"(?= *(?:[\n,;\t|]|$))'
_RECORD = re.compile(rf'(?:{_QUOTED_CELL}|[^\n" ]+|.)+')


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
    try:
        text, _ = ftfy.guess_bytes(content)
    except UnicodeError:
        text = "\0"
    if _NOT_TEXT.search(text):
        raise errors.InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def peek(path: Path, byte_count: int) -> bytes:
    """Returns a file's first bytes without NULs, so that ASCII patterns match UTF-16 too."""
    with open(path, "rb") as stream:
        return stream.read(byte_count).replace(b"\0", b"")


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


def records(path: Path) -> List[Tuple[str, str]]:
    """Reads a list or a CSV file. A line break in a quoted cell becomes a space.

    Returns:
      The location and the text of each row that is not blank. Tabs and comments are kept.
    """
    text, rows, number, position = read(path), [], 1, 0
    for match in _RECORD.finditer(text):
        number += text.count("\n", position, match.start())
        position = match.start()
        if normalize(match[0]):
            rows.append((f"{path}, line {number}", match[0].replace("\n", " ").strip()))
    return rows


def normalize(text: str) -> str:
    """Removes differences that cannot be seen: kinds of space, and how accents are composed."""
    visible = text.replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def read_json(path: Path) -> Any:
    """Parses a JSON file.

    Raises:
      InputError: If it is not valid, or is nested deeper than MAX_DEPTH.
    """
    text = read(path)
    if _json_depth(text) > MAX_DEPTH:
        raise _too_deep(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise errors.InputError(f"{path} is not valid JSON ({error}). Export it again.") from error


def _json_depth(text: str) -> int:
    """Measures how deep the brackets outside strings go, in far less time than parsing takes."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_JSON_STRUCTURE), np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~(is_quote | np.logical_xor.accumulate(is_quote))]
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    return int((2 * opens.view(np.int8) - 1).cumsum(dtype=np.int32).max(initial=0))


def read_yaml(path: Path) -> Any:
    """Parses a YAML file. Every scalar stays text, so a class named 'no' is no boolean.

    Raises:
      InputError: If it is not valid, or is past MAX_DEPTH, MAX_YAML_CHARACTERS or MAX_YAML_VALUES.
    """
    text = read(path)
    if len(text) > MAX_YAML_CHARACTERS:
        raise errors.InputError(
            f"{path} has {len(text):,} characters, over the limit of {MAX_YAML_CHARACTERS:,} for "
            "YAML. Move long lists of images into text files, and name those."
        )
    try:
        _check_yaml_limits(path, text)
        return yaml.load(text, Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise errors.InputError(
            f"{path} is not valid YAML ({normalize(str(error))}). Correct it."
        ) from error


def _check_yaml_limits(path: Path, text: str) -> None:
    """Follows the parser's events, which unlike loading needs no recursion."""
    value_count = 0
    count_by_anchor: Dict[Optional[str], int] = {}
    # The anchor of each list or map that is open, and the count of values before it.
    open_collections: List[Tuple[Optional[str], int]] = []
    for event in yaml.parse(text, Loader=yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
            value_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, earlier_count = open_collections.pop()
            count_by_anchor[anchor] = value_count - earlier_count
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_collections):
                raise errors.InputError(
                    f"{path} has the alias *{event.anchor} inside its own value. Remove it."
                )
            value_count += count_by_anchor.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            value_count += 1
        if len(open_collections) > MAX_DEPTH:
            raise _too_deep(path)
        if value_count > MAX_YAML_VALUES:
            raise errors.InputError(
                f"{path} has over the limit of {MAX_YAML_VALUES:,} values, with its aliases "
                "written out. Keep only what describes the data."
            )


def _too_deep(path: Path) -> errors.InputError:
    return errors.InputError(
        f"{path} has lists or maps nested over the limit of {MAX_DEPTH} deep. Correct it, or "
        "export it again."
    )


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
