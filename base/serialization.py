"""Reads and writes frozen dataclasses ("records") as JSON, for files and for messages.

A record that later releases must read derives from `StoredRecord`, and has a format version.
"""

import json
from pathlib import Path
from typing import Any, ClassVar, Optional, Type, TypeVar

import cattrs

from naive_student.base import errors, files, migrations

converter = cattrs.Converter(detailed_validation=False)


class StoredRecord:
    """The base of the records that later releases must be able to open.

    Attributes:
      FORMAT: Names the format in `migrations`.
      FORMAT_VERSION: Raise it, and add a migration, when a field is renamed or changes its meaning.
        A new field with a default needs neither.
    """

    FORMAT: ClassVar[str]
    FORMAT_VERSION: ClassVar[int] = 1


_Stored = TypeVar("_Stored", bound=StoredRecord)


def as_json_value(record: StoredRecord) -> migrations.JsonObject:
    """Returns a record as its file holds it, with the format version."""
    return {"format_version": record.FORMAT_VERSION, **converter.unstructure(record)}


def write(path: Path, record: StoredRecord) -> None:
    """Writes a record's file, so that neither a kill nor a power cut can tear it."""
    files.write_text(path, json.dumps(as_json_value(record), indent=1, allow_nan=False) + "\n")


def read(path: Path, record_type: Type[_Stored]) -> _Stored:
    """Reads a record's file, in this or any earlier version of its format.

    Raises:
      InputError: If the file is damaged, or from a later release.
    """
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        files.check_version(path, content["format_version"], record_type.FORMAT_VERSION)
        return converter.structure(migrations.upgrade(record_type.FORMAT, content), record_type)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise errors.InputError(
            f"{path} is damaged ({error}). Restore it from a copy, or start a new run."
        ) from error


def read_if_exists(path: Path, record_type: Type[_Stored]) -> Optional[_Stored]:
    """Does what `read` does, or returns None if there is no such file."""
    return read(path, record_type) if path.exists() else None


def stored_version(path: Path) -> int:
    """Returns the format version of a file that `read` accepts."""
    return json.loads(path.read_text(encoding="utf-8"))["format_version"]


def encode(message: Any, message_type: Any = None) -> str:
    """Returns a message as one line of JSON. A member of a tagged union needs `message_type`."""
    return json.dumps(converter.unstructure(message, message_type))


def decode(text: str, message_type: Any) -> Any:
    """Reads a message that `encode` wrote."""
    return converter.structure(json.loads(text), message_type)
