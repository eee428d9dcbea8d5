"""Reads the rows of an NPZ, JSON Lines, CSV or TFRecord file, one at a time."""

import contextlib
import csv
import gzip
import itertools
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Union

import numpy as np
from google.protobuf import message

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.input_fns.media import text_files

MAX_LINE_LENGTH = 64 << 20  # In characters.
UNNAMED = ""  # The key of a row that is a bare value.
_BLOCK_BYTES = 1 << 20
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)


class Cell(str):
    """The text of a CSV cell, which may stand for a number or a list."""

    def number(self) -> Union[int, float]:
        """Returns its value, or raises ValueError."""
        text = self.replace("\N{MINUS SIGN}", "-").strip()
        return int(text) if text.lstrip("+-").isdigit() else float(text)


class _CellBesideSemicolons(Cell):
    """Spreadsheets that write semicolons write decimal commas."""

    def number(self) -> Union[int, float]:
        return Cell(self.replace(",", ".")).number()


class Row(NamedTuple):
    """One example.

    Attributes:
      place: For messages, such as 'row 3' or 'row 3 (line 4)'.
      values: By name: JSON values, `Cell`s or arrays.
      record: The bytes of a TFRecord's.
    """

    place: str
    values: Dict[str, Any]
    record: Optional[bytes] = None


def read(path: Path) -> Iterator[Row]:
    """Yields a file's rows in order, or raises InputError where it is damaged."""
    suffix = Path(re.sub(r"(-\d+-of-\d+)?(\.gz)?$", "", path.name.lower())).suffix
    if path.is_dir() or suffix not in _READERS:
        raise errors.InputError(
            f"--input: a Workload's model takes a file of rows, and {path} is none. Give one that "
            "ends in .npz, .jsonl, .csv or .tfrecord."
        )
    faults = ValueError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error, tf.errors.OpError
    try:
        yield from _READERS[suffix](path)
    except UnicodeError as error:
        raise errors.InputError(f"{path} is not text in UTF-8. Save it as that.") from error
    except faults as error:
        cause = str(getattr(error, "message", error)).rstrip(".")
        raise errors.InputError(f"{path} cannot be read ({cause}). Save it again.") from error


def _place(number: int, line: int) -> str:
    return f"row {number}" if number == line else f"row {number} (line {line})"


def _lines(path: Path) -> Iterator[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as stream:
        is_utf_16 = stream.read(2) in (b"\xff\xfe", b"\xfe\xff")
    with opener(path, "rt", encoding="utf-16" if is_utf_16 else "utf-8-sig") as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_LENGTH), ""), 1):
            if len(line) == MAX_LINE_LENGTH:
                raise errors.InputError(
                    f"{path}, line {number}: it has over {MAX_LINE_LENGTH:,} characters. Give one "
                    "row a line, or use NPZ."
                )
            yield line.rstrip("\x1a")


def _json_lines(path: Path) -> Iterator[Row]:
    lines = ((number, line) for number, line in enumerate(_lines(path), 1) if line.strip())
    for number, (line_number, line) in enumerate(lines, 1):
        place = _place(number, line_number)
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise errors.InputError(
                f"{path}, {place}: it is not JSON ({getattr(error, 'msg', 'too deep')}). Give one "
                "object a line."
            ) from error
        is_named = isinstance(value, dict) and "b64" not in value
        yield Row(place, value if is_named else {UNNAMED: value})


def _csv(path: Path) -> Iterator[Row]:
    first_line = next((line for line in _lines(path) if line.strip()), "")
    delimiter = max(",;\t", key=re.sub('"[^"]*"', "", first_line).count)
    csv.field_size_limit(MAX_LINE_LENGTH)
    reader = csv.reader(_lines(path), delimiter=delimiter, skipinitialspace=True)
    cell_type = _CellBesideSemicolons if delimiter == ";" else Cell
    rows = (cells for cells in reader if "".join(cells).strip())
    if first_line.lower().startswith("sep="):  # Excel's note of the delimiter.
        next(rows)
    first: List[str] = next(rows, [])
    names, numbers = list(map(text_files.normalize, first)), list(map(str, range(len(first))))
    if first and names != numbers and all(map(_NUMBER.fullmatch, first)):  # It has no header.
        names, rows = numbers, itertools.chain([first], rows)  # type: ignore[assignment]
    if len(set(filter(None, names))) < len(list(filter(None, names))):
        raise errors.InputError(f"{path}: two columns have the same name. Rename one.")
    for number, cells in enumerate(rows, 1):
        place = _place(number, reader.line_num)
        if len(cells) != len(names):
            raise errors.InputError(
                f"{path}, {place}: it has {len(cells)} cells, and the first line has {len(names)}. "
                "Correct it."
            )
        yield Row(place, {name: cell_type(cell) for name, cell in zip(names, cells) if name})


def _npz(path: Path) -> Iterator[Row]:
    with zipfile.ZipFile(path) as archive, contextlib.ExitStack() as stack:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = [_array_rows(stack.enter_context(archive.open(name))) for name in names]
        for number, values in enumerate(itertools.zip_longest(*arrays), 1):
            present = zip((name[: -len(".npy")] for name in names), values)
            yield Row(f"row {number}", {name: one for name, one in present if one is not None})


def _npy(path: Path) -> Iterator[Row]:
    with open(path, "rb") as stream:
        for number, value in enumerate(_array_rows(stream), 1):
            yield Row(f"row {number}", {UNNAMED: value})


def _array_rows(stream: IO[bytes]) -> Iterator[Any]:
    """NumPy itself would load the whole array. Only one in Fortran's order needs that."""
    npy = np.lib.format
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, and only arrays of numbers or text are read")
    row_bytes, rows = dtype.itemsize * int(np.prod(shape[1:])), shape[0] if shape else 0
    rows_at_once = max(rows if is_fortran else _BLOCK_BYTES // max(row_bytes, 1), 1)
    for start in range(0, rows, rows_at_once):
        count = min(rows_at_once, rows - start)
        block = np.frombuffer(stream.read(count * row_bytes), dtype)
        yield from block.reshape((count, *shape[1:]), order="F" if is_fortran else "C")


def _tfrecords(path: Path) -> Iterator[Row]:
    options = tf.io.TFRecordOptions("GZIP" if path.suffix.lower() == ".gz" else "")
    for number, record in enumerate(tf.io.tf_record_iterator(str(path), options), 1):
        values: Dict[str, List] = {}
        with contextlib.suppress(message.DecodeError):  # A model may parse other records itself.
            for name, feature in tf.train.Example.FromString(record).features.feature.items():
                kind = feature.WhichOneof("kind")
                values[name] = list(getattr(feature, kind).value) if kind else []
        yield Row(f"row {number}", values, record)


_READERS: Dict[str, Callable[[Path], Iterator[Row]]] = {
    ".npz": _npz,
    ".npy": _npy,
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json_lines),
    **dict.fromkeys((".csv", ".tsv"), _csv),
    **dict.fromkeys((".tfrecord", ".tfrecords", ".tfrec", ".record"), _tfrecords),
}
