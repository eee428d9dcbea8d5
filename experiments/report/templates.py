"""Fills the HTML templates. Jinja escapes every value, so users' text stays text."""

from pathlib import Path
from typing import Any

import jinja2

from naive_student.experiments import console
from naive_student.experiments.report import charts, verdict


def render(template: str, **values: Any) -> str:
    """Returns a page."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(Path(__file__).parent)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(frame=charts.Frame)
    environment.filters.update(
        percent=console.percent,
        duration=console.duration,
        shell_command=lambda words: console.shell_command(words, from_anywhere=True),
        metric=verdict.metric_title,
    )
    return environment.get_template(template).render(values)
