"""Fills the HTML templates. Jinja escapes every value, so users' text stays text."""

import html
import itertools
import re
from pathlib import Path
from typing import Any, Match

import jinja2

from naive_student.experiments import console
from naive_student.experiments.report import charts, verdict

# The widths in pixels that a table may need. The last stands for more than the page ever has.
_TABLE_WIDTHS = 300, 340, 450, 600, 750, 900, 1080, 9999
_LETTER_WIDTH, _CELL_PADDING, _MATRIX_CELL = 9, 20, 39


def render(template: str, **values: Any) -> str:
    """Returns a page."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(Path(__file__).parent)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(frame=charts.Frame, table_widths=_TABLE_WIDTHS, verdict=verdict)
    environment.filters.update(
        percent=console.percent,
        duration=console.duration,
        shell_command=lambda words: console.shell_command(words, from_anywhere=True),
        metric=verdict.metric_title,
    )
    page = environment.get_template(template).render(values)
    return re.sub(r'<table(?: class="(\w+)")?>(.*?)</table>', _foldable, page, flags=re.DOTALL)


def _foldable(table: Match) -> str:
    """Gives a table the width that it needs, and each cell its title, for base.html to fold it."""
    kind, content = table[1] or "", table[2]
    titles, *rows = (
        [re.sub(r"<.*?>", "", cell) for cell in re.findall(r"<t[hd]\b.*?>(.*?)</t[hd]>", row)]
        for row in content.replace("\n", "").split("</tr>")[:-1]
    )
    widths = [
        _CELL_PADDING
        + _LETTER_WIDTH * max(len(html.unescape(one)) for one in [*title.split(" "), *cells])
        for title, *cells in zip(titles, *rows)
    ]
    needed = widths[0] + _MATRIX_CELL * len(widths[1:]) if kind == "matrix" else sum(widths)
    width = next((one for one in _TABLE_WIDTHS if one >= needed), _TABLE_WIDTHS[-1])
    of_cells = itertools.cycle(titles[1:])
    content = re.sub("<td", lambda _: f'<td data-title="{next(of_cells)}"', content)
    return f'<table class="{kind} needs{width}">{content}</table>'
