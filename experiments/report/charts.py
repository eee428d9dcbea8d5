"""Lays out charts as plain numbers, which the templates draw as SVG."""

import math
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

WIDTH, HEIGHT = 340, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 14, 14, 38

Point = Tuple[float, float]


class Series(NamedTuple):
    """Points, joined by a line. `tone` picks one of the page's colours."""

    label: str
    points: Sequence[Point]
    tone: int = 0


def _ticks(values: Sequence[float]) -> List[float]:
    """Returns a few round numbers that enclose the values."""
    low, high = min(values), max(values)
    if high - low < 1e-9:
        low, high = max(low - 1, min(low, 0)), high + 1
    unit = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 4.5)
    return [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _scale(ticks: Sequence[float], start: int, stop: int) -> Callable[[float], float]:
    return lambda x: round(start + (stop - start) * (x - ticks[0]) / (ticks[-1] - ticks[0]), 1)


def plot(
    series: Sequence[Series], x_label: str, y_label: str, marks: Sequence[float] = ()
) -> Optional[Dict[str, Any]]:
    """Returns None if there is nothing to draw. The x axis starts at 0, and `marks` lie on it."""
    points = [point for one in series for point in one.points]
    if not points:
        return None
    xs, ys = _ticks([0, *marks, *(x for x, _ in points)]), _ticks([y for _, y in points])
    across, up = _scale(xs, _LEFT, WIDTH - _RIGHT), _scale(ys, HEIGHT - _BOTTOM, _TOP)
    return {
        "width": WIDTH,
        "height": HEIGHT,
        "left": _LEFT,
        "right": WIDTH - _RIGHT,
        "top": _TOP,
        "bottom": HEIGHT - _BOTTOM,
        "x_label": x_label,
        "y_label": y_label,
        "x_ticks": [(across(x), f"{x:g}") for x in xs],
        "y_ticks": [(up(y), f"{y:g}") for y in ys],
        "marks": [across(x) for x in marks],
        "series": [
            one._replace(points=[(across(x), up(y)) for x, y in one.points]) for one in series
        ],
    }
