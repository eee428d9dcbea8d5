"""Records what an output folder holds, so that `predict` resumes, and adds to what is there.

The journal is a hidden file in --output_dir, with a record on each line. A later record replaces an
earlier one of the same key. A picture's record comes before its files, so that a kill leaves no
file whose origin is unknown, and an input is marked as done after all of them.
"""

import collections
import contextlib
import dataclasses
import json
import re
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Union

from naive_student.base import files, serialization
from naive_student.base.migrations import JsonObject
from naive_student.input_fns.writers.base import Row

FILE = ".naive-student-done"


class _Record(serialization.StoredRecord):
    FORMAT = "journal"
    FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True)
class Input(_Record):
    """An image, a stack or a video. In version 1 its `path` and `content` were not recorded.

    Attributes:
      key: Stays the same when the file moves or changes.
      source: Its path within --input.
      path: Its real path, from the output folder.
      content: Its digest.
      asked_name: The name that `input_files` gave it.
      name: Begins its outputs' names. It is another if the asked one was taken.
      fingerprint: Once it is done, a digest of the model, the file and the flags that matter.
      pictures: The names of those that it gave.
      overlay: A video's file in the output folder, if it has one.
      rows: Its part of the tables.
      is_tracked: Whether it is a video in which tracks were looked for.
    """

    key: str
    source: str
    path: str
    content: str
    asked_name: str
    name: str
    fingerprint: str = ""
    pictures: List[str] = dataclasses.field(default_factory=list)
    overlay: Optional[str] = None
    rows: List[Row] = dataclasses.field(default_factory=list)
    is_tracked: bool = False


@dataclasses.dataclass(frozen=True)
class Picture(_Record):
    """The files of an image, a page or a frame, which are kept or replaced together.

    Attributes:
      name: Their stem, which is the record's key.
      input: The key of the input that it comes from.
      origin: A digest of all that decides which picture has this name. Empty in version 1.
      place: A frame's time in seconds, or else a page's number.
      pixels: Their digest, if it is known.
      files: Paths within the output folder. A copy of the picture comes before its labels.
      rows: Its part of an index such as COCO's.
    """

    name: str
    input: str
    origin: str
    place: float
    pixels: str
    files: List[str]
    rows: List[Row]


class Journal:
    """The latest records of a folder, which must be locked.

    Attributes:
      inputs: By their keys.
      pictures: By their names.
    """

    def __init__(self, folder: Path) -> None:
        self.inputs: Dict[str, Input] = {}
        self.pictures: Dict[str, Picture] = {}
        self._path = folder / FILE
        with contextlib.suppress(FileNotFoundError), open(self._path, errors="replace") as stream:
            for line in stream:
                # A torn line only means that its input is predicted again.
                with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                    for record in self._decode(json.loads(line)):
                        self._take(record)

    def add(self, record: Union[Input, Picture]) -> None:
        """Appends a record."""
        self._take(record)
        append(self._path, record)

    def rewrite(self) -> None:
        """Stores `inputs` and `pictures` as they are, once something has been taken out."""
        records: List[_Record] = [*self.inputs.values(), *self.pictures.values()]
        files.write_text(self._path, "".join(map(_line, records)))

    def _take(self, record: Union[Input, Picture]) -> None:
        if isinstance(record, Input):
            self.inputs[record.key] = record
        else:
            self.pictures[record.name] = record

    def _decode(self, content: JsonObject) -> List[Union[Input, Picture]]:
        if "format_version" not in content:
            return list(_from_version_1(content))
        files.check_version(self._path, content["format_version"], _Record.FORMAT_VERSION)
        if "source" in content:
            return [serialization.converter.structure(content, Input)]
        return [serialization.converter.structure(content, Picture)]


def append(path: Path, record: serialization.StoredRecord) -> None:
    """Adds a record to a file that has one on each line."""
    with open(path, "a") as stream:
        stream.write(_line(record))


def _line(record: serialization.StoredRecord) -> str:
    return f"\n{json.dumps(serialization.as_json_value(record))}"  # The break ends any torn line.


def _from_version_1(entry: JsonObject) -> Iterator[Union[Input, Picture]]:
    """A line was one input, with all of its `outputs`, and the `rows` of all tables in turn."""
    source, overlay = entry["source"], None
    files_by_name: Dict[str, List[str]] = collections.defaultdict(list)
    # The copies of the pictures come first.
    for path in sorted(entry["outputs"], key=lambda path: not path.startswith(("images", "coco"))):
        name = re.sub(r"^(coco/)?\w+/|\.\w+$", "", path)
        if path.endswith(".mp4"):
            overlay, own_name = path, name
        else:
            files_by_name[name].append(path)
    of_index = [row for row in entry["rows"] if "file_name" in row or "annotation" in row]
    of_tables = [row for row in entry["rows"] if not ("file_name" in row or "annotation" in row)]
    for number, (name, paths) in enumerate(files_by_name.items()):
        seconds, rows = of_tables[number].get("seconds"), of_index[number : number + 1]
        pixels = rows[0].get("digests", [""])[0] if rows else ""
        yield Picture(name, source, "", number if seconds is None else seconds, pixels, paths, rows)
        is_numbered = seconds is not None or len(files_by_name) > 1
        own_name = re.sub(r"(/|__)\d{6,}$", "", name) if is_numbered else name
    yield Input(
        key=source,
        source=source,
        path="",
        content="",
        asked_name=own_name,
        name=own_name,
        fingerprint=entry["fingerprint"],
        pictures=list(files_by_name),
        overlay=overlay,
        rows=of_tables,
    )
