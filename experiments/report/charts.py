"""Lays out the report's line charts as coordinates, which chart.html draws as SVG."""

import math
from typing import Callable, List, NamedTuple, Optional, Sequence, Tuple

Point = Tuple[float, float]
MAX_SERIES = 16  # That the page has a style for: eight colours, filled or hollow.
_LETTER_WIDTH = 8.4  # The most that a digit takes.


class Series(NamedTuple):
    """Points, joined by a line. `tone` picks one of the page's colours."""

    label: str
    points: Sequence[Point]
    tone: int = 0
    has_dots: bool = True


class Chart(NamedTuple):
    """A chart in SVG units. Each tick is a position and its text, and `marks` are x positions.

    `left` and `right` are the edges of the plot area, which leave room for the ticks' texts.
    """

    x_label: str
    y_label: str
    x_ticks: List[Tuple[float, str]]
    y_ticks: List[Tuple[float, str]]
    marks: List[float]
    left: float
    right: float
    series: List[Series]


class Frame:
    """The size of every chart, and the upper and lower edges of its plot area."""

    width, height = 340, 230
    top, bottom = 34, 190


def plot(
    series: Sequence[Series], x_label: str, y_label: str, marks: Sequence[float] = ()
) -> Optional[Chart]:
    """Returns None if there is nothing to draw. The x axis starts at 0, and `marks` lie on it."""
    points = [point for line in series for point in line.points]
    if not points:
        return None
    x_ticks, y_ticks = _ticks([0, *marks, *(x for x, _ in points)]), _ticks([y for _, y in points])
    left = 8 + _LETTER_WIDTH * max(len(_text(y)) for y in y_ticks)
    right = Frame.width - 2 - _LETTER_WIDTH * len(_text(x_ticks[-1])) / 2
    to_x, to_y = _scale(x_ticks, left, right), _scale(y_ticks, Frame.bottom, Frame.top)
    return Chart(
        x_label,
        y_label,
        [(to_x(x), _text(x)) for x in x_ticks],
        [(to_y(y), _text(y)) for y in y_ticks],
        [to_x(x) for x in marks],
        round(left, 1),
        round(right, 1),
        [line._replace(points=[(to_x(x), to_y(y)) for x, y in line.points]) for line in series],
    )


def _text(tick: float) -> str:
    """Returns the short form, unless that would make neighbours look the same."""
    return f"{tick:g}" if math.isclose(float(f"{tick:g}"), tick, rel_tol=1e-12) else f"{tick:.12g}"


def _ticks(values: Sequence[float]) -> List[float]:
    """Returns a few round numbers that enclose the values."""
    low, high = min(values), max(values)
    if high - low < 1e-9 * max(1, abs(high)):
        margin = max(1, abs(high) / 1000)
        low, high = max(low - margin, min(low, 0)), high + margin
    unit = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 4.5)
    return [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _scale(ticks: Sequence[float], start: float, stop: float) -> Callable[[float], float]:
    return lambda x: round(start + (stop - start) * (x - ticks[0]) / (ticks[-1] - ticks[0]), 1)


def as_steps(points: Sequence[Point], end: float) -> List[Point]:
    """Returns the outline of a count, which keeps each value until the next one or `end`."""
    stops = [*(x for x, _ in points[1:]), max(end, points[-1][0])]
    return [corner for (x, y), stop in zip(points, stops) for corner in ((x, y), (stop, y))]
