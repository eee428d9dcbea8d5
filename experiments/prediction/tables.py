"""The tables that `predict` makes of a video's tracks, and the chart of its areas and counts."""

import collections
from typing import Dict, Iterable, List, Sequence, Tuple

from naive_student.base import output_folders
from naive_student.experiments.report import charts, templates
from naive_student.input_fns import spec
from naive_student.input_fns.labels import segments
from naive_student.input_fns.writers.base import Row

TRACKS, CROSSINGS, COUNTS, CHART = "tracks.csv", "crossings.csv", "counts.csv", "chart.html"
MOT = "tracks"  # A folder, with a file for each video.
_BOX = "left", "top", "width", "height"
COLUMNS = {
    TRACKS: ("image", "frame", "seconds", "id", "class", *_BOX, "pixels"),
    CROSSINGS: ("image", "line", "class", "direction", "frame", "seconds", "id"),
    COUNTS: ("image", "line", "class", "direction", "count"),
}
OUTPUT_NAMES = (*COLUMNS, MOT, CHART)
TABLE, CELLS = "table", "cells"  # The keys of their rows.
_POINTS, _CLASSES_SHOWN = 200, 8


def cells_of(rows: Iterable[Row], table: str) -> List[list]:
    """Returns those of one table's rows."""
    return [each[CELLS] for each in rows if each.get(TABLE) == table]


def as_mot(rows: Iterable[Row]) -> str:
    """Returns the TRACKS in MOTChallenge's format, which counts frames and pixels from 1."""
    return "".join(
        f"{frame + 1},{track_id},{left + 1},{top + 1},{width},{height},1,-1,-1,-1\n"
        for _, frame, _, track_id, _, left, top, width, height, _ in cells_of(rows, TRACKS)
    )


def as_csv(rows: Sequence[Row], table: str) -> str:
    """Returns a table."""
    return output_folders.as_csv(COLUMNS[table], cells_of(rows, table))


def foreground_ids(classes: Sequence[spec.Class]) -> List[int]:
    """Returns the ids of all classes but the background."""
    background = segments.clear_class(classes)
    return [index for index in range(len(classes)) if index != background]


class Timeline:
    """A video's areas and counts over time, in bounded memory."""

    def __init__(self, title: str, classes: Sequence[spec.Class]) -> None:
        self._title, self._classes, self._period = title, classes, 0.04
        # By the number of a period: the last time in it, and each class's share, or each count.
        self._areas: Dict[int, Tuple[float, List[float]]] = {}
        self._counts: Dict[str, Dict[int, Tuple[float, int]]] = collections.defaultdict(dict)
        self._totals: Dict[str, int] = collections.Counter()

    def add_areas(self, seconds: float, pixels: Sequence[int]) -> None:
        """Takes a frame's pixels of each class."""
        while seconds > _POINTS * self._period:
            self._period *= 2
            self._areas = {number // 2: point for number, point in self._areas.items()}
            for name, points in self._counts.items():
                self._counts[name] = {number // 2: point for number, point in points.items()}
        shares = [100 * one / max(sum(pixels), 1) for one in pixels]
        self._areas[int(seconds / self._period)] = seconds, shares

    def add_crossings(self, rows: Iterable[Row]) -> None:
        """Takes rows, of which it reads those of CROSSINGS."""
        crossings = sorted(cells_of(rows, CROSSINGS), key=lambda cells: cells[5])
        for _, line, name, direction, _, seconds, _ in crossings:
            label = f"{name} {direction} over {line}"
            self._totals[label] += 1
            self._counts[label][int(seconds / self._period)] = seconds, self._totals[label]

    def figures(self) -> Tuple[str, list]:
        """Returns its title and its charts."""
        points, names = list(self._areas.values()), [one.name for one in self._classes]
        end = max((time for time, _ in points), default=0)
        shown = foreground_ids(self._classes)
        shown.sort(key=lambda index: -sum(shares[index] for _, shares in points))
        areas = [
            charts.Series(names[index], [(time, shares[index]) for time, shares in points], tone)
            for tone, index in enumerate(shown[:_CLASSES_SHOWN])
        ]
        counts = [
            charts.Series(label, charts.as_steps([(0, 0), *sorted(own.values())], end), tone, False)
            for tone, (label, own) in enumerate(sorted(self._counts.items()))
        ]
        return self._title, [
            charts.plot(areas, "seconds", "% of the picture"),
            charts.plot(counts, "seconds", "crossings so far"),
        ]


def as_chart(timelines: Iterable[Timeline]) -> str:
    """Returns chart.html."""
    return templates.render("timelines.html", videos=[each.figures() for each in timelines])
