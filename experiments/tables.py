"""CSV files that a spreadsheet cannot take for formulas."""

import csv
import io
from pathlib import Path
from typing import Any, Iterable, Sequence

from naive_student import files


def _as_text(cell: Any) -> Any:
    could_run = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if could_run else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) for cell in row] for row in [header, *rows])
    files.write_text(path, text.getvalue())
