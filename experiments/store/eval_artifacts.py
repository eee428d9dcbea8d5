"""What the report needs from scoring, kept so that it needs neither the data nor the model."""

import dataclasses
import functools
import operator
from pathlib import Path
from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence

import numpy as np

from naive_student import files
from naive_student.estimators.tasks import base
from naive_student.input_fns import records
from naive_student.input_fns.media import images

FORMAT_VERSION = 1
_INDEX = "details.json"
_PICTURES = 4
_RESAMPLES = 400
# More images than this are dealt into as many groups, whose resamples vary by as much.
_MOST_GROUPS = 256


@dataclasses.dataclass
class _Picture:
    name: str
    score: float
    panels: Dict[str, np.ndarray]


class Collector:
    """Follows the scoring of one split, in bounded memory."""

    def __init__(
        self,
        task: base.Task,
        classes: base.Classes,
        scored: Sequence[records.Record],
        with_pictures: bool,
    ) -> None:
        self._task = task
        self._classes = classes
        self._with_pictures = with_pictures
        self._places = iter(np.random.RandomState(0).permutation(len(scored)) % _MOST_GROUPS)
        self._groups = [task.empty_tally(classes) for _ in scored[:_MOST_GROUPS]]
        self._spread = {scored[n * len(scored) // _PICTURES].name for n in range(_PICTURES)}
        self._count = len(scored)
        self.pictures: Dict[str, List[_Picture]] = {"same": [], "worst": []}

    def add(self, record: records.Record, sample: base.Arrays, tally: Any) -> None:
        self._groups[next(self._places)] += tally
        if not self._with_pictures:
            return
        score, worst = self._task.rate(sample, self._classes), self.pictures["worst"]
        is_bad = len(worst) < _PICTURES or score < worst[-1].score
        if is_bad or record.name in self._spread:
            picture = _Picture(record.name, score, self._task.panels(sample, self._classes))
            self.pictures["same"] += [picture] * (record.name in self._spread)
            worst[:] = sorted([*worst, picture], key=lambda other: other.score)[:_PICTURES]

    def summary(self, beat: Callable[[], None]) -> Dict[str, Any]:
        """Every round draws the same resamples, so that differences between rounds are paired."""
        task, count, resampled = self._task, len(self._groups), []
        for draw in np.random.RandomState(1).randint(count, size=(_RESAMPLES, count)):
            total = functools.reduce(operator.add, (self._groups[place] for place in draw))
            resampled.append(task.metrics(total, self._classes)[task.MAIN_METRICS[0]])
            beat()
        confusion = task.confusion(functools.reduce(operator.add, self._groups))
        return {
            "images": self._count,
            "metric": task.MAIN_METRICS[0],
            "resampled": [value and round(value, 5) for value in resampled],
            "confusion": None if confusion is None else confusion.tolist(),
        }


def write(folder: Path, splits: Mapping[str, Collector], beat: Callable[[], None]) -> None:
    index: Dict[str, Any] = {split: found.summary(beat) for split, found in splits.items()}
    with files.replacing(folder) as temporary:
        for kind, pictures in splits["val"].pictures.items():
            index[kind] = []
            for number, picture in enumerate(pictures):
                names = {panel: f"{kind}{number}_{panel}.jpg" for panel in picture.panels}
                for panel, name in names.items():
                    images.write(temporary / name, picture.panels[panel], "JPEG", quality=80)
                index[kind].append({"name": picture.name, "score": picture.score, "panels": names})
        files.write_json(temporary / _INDEX, {"format_version": FORMAT_VERSION, **index})


def read(folder: Path) -> Optional[Dict[str, Any]]:
    """Returns None for a round that was scored without details."""
    return (
        files.read_stored(folder / _INDEX, FORMAT_VERSION) if (folder / _INDEX).exists() else None
    )
