"""Formats tables as CSV, with text cells that a spreadsheet cannot take for formulas."""

import csv
import io
from typing import Any, Iterable, Sequence


def _as_text(cell: Any) -> Any:
    could_run = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if could_run else cell


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Returns the text of a CSV file."""
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) for cell in row] for row in [header, *rows])
    return text.getvalue()
