"""What `predict` does with the frames of a video or a live input: tracks, counts and overlay."""

import dataclasses
import functools
from typing import Callable, List, NamedTuple, Optional, Sequence

import cv2
import numpy as np

from naive_student.base import errors
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.experiments.prediction import counting, tables, tracking
from naive_student.input_fns.media import images
from naive_student.input_fns.writers.base import Row

_WHITE, _BLACK, _YELLOW = (255, 255, 255), (0, 0, 0), (255, 225, 0)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


class Options(NamedTuple):
    """The arguments of `api.predict` that say what to do with each picture."""

    fps: Optional[float] = None
    frame_labels: bool = False
    format: Optional[str] = None
    overlay: bool = True
    overlay_size: Optional[int] = None
    steady: bool = False
    track: bool = False
    track_class: Sequence[str] = ()
    line: Sequence[counting.Line] = ()
    seconds: Optional[float] = None

    def changed(self) -> List[str]:
        """Names those that are not at their defaults."""
        return [
            name
            for name, value in self._asdict().items()
            if (value or None) != (self._field_defaults[name] or None)
        ]

    def tracked_ids(self, predictor: Predictor) -> List[int]:
        """Returns the classes to track, or raises InputError if there can be none."""
        classes = predictor.metadata.classes
        if not (self.track or self.line or self.track_class):
            return []
        if not predictor.output_type.HAS_MASK:
            raise errors.InputError(
                "--track and --line need masks, and this model names one class an image. Leave "
                "them out."
            )
        names = [one.name for one in classes]
        errors.check_classes("--track_class", self.track_class, names)
        return sorted(set(map(names.index, self.track_class))) or tables.foreground_ids(classes)


@dataclasses.dataclass
class State:
    """All that one frame passes on to the next."""

    tracker: tracking.Tracker = dataclasses.field(default_factory=tracking.Tracker)
    counter: counting.Counter = dataclasses.field(default_factory=counting.Counter)


class Clip:
    """Follows one video.

    Attributes:
      state: As of the last frame.
      is_tracking: Whether the options ask for tracks.
    """

    def __init__(self, title: str, predictor: Predictor, options: Options, state: State) -> None:
        """`title` names it in the tables."""
        self.state, self._title, self._predictor, self._options = state, title, predictor, options
        self._names = [one.name for one in predictor.metadata.classes]
        self._tracked = options.tracked_ids(predictor)
        self.is_tracking = bool(self._tracked)
        self._on_show: List[tracking.Seen] = []

    def follow(
        self, prediction: Prediction, size: Sequence[int], number: int, seconds: float
    ) -> List[Row]:
        """Takes the next frame, and returns the new rows of tracks and crossings."""
        lines, counter = self._options.line, self.state.counter
        if not self._tracked:
            return []
        for line in lines:
            line.check_is_within(size, self._title)
        regions = tracking.find_regions(prediction, size, self._tracked)
        seen, ended = self.state.tracker.step(regions, number, seconds)
        self._on_show = [one for one in seen if one.sighting.frame == number]
        crossings = [each for one in seen for each in counter.see(one, lines, size)]
        crossings += [each for track_id in ended for each in counter.end(track_id, lines)]
        rows = [
            self._row(tables.TRACKS, *box[:2], track_id, self._names[class_id], *box[2:])
            for track_id, class_id, box in seen
        ]
        return rows + self._rows_of(crossings)

    def end(self, last_number: int) -> List[Row]:
        """Returns the crossings that the last frames have left open."""
        counter, crossings = self.state.counter, []
        for track in self.state.tracker.tracks:
            if track.id in counter.paths:
                has_left = track.last[0] < last_number
                crossings += counter.end(track.id, self._options.line, has_left)
        return self._rows_of(crossings)

    def counts(self) -> List[Row]:
        """Returns a row for each line, tracked class and direction."""
        count = self.state.counter.count
        return [
            self._row(tables.COUNTS, str(line), self._names[one], way, count(index, one, way))
            for index, line in enumerate(self._options.line)
            for one in self._tracked
            for way in line.directions
        ]

    def drawing(self, pixels: np.ndarray, prediction: Prediction) -> Callable[[], np.ndarray]:
        """Returns a function that draws the frame last followed, for another thread to call."""

        def total(line: int, way: str) -> int:
            return sum(self.state.counter.count(line, one, way) for one in self._tracked)

        captions = [
            "  ".join(f"{way} {total(index, way)}" for way in line.directions)
            for index, line in enumerate(self._options.line)
        ]
        return functools.partial(self._draw, pixels, prediction, self._on_show, captions)

    def _row(self, table: str, *cells: object) -> Row:
        """Returns a row with the cells that `tables.COLUMNS` names after the first."""
        return {tables.TABLE: table, tables.CELLS: [self._title, *cells]}

    def _rows_of(self, crossings: Sequence[counting.Crossing]) -> List[Row]:
        return [
            self._row(tables.CROSSINGS, str(self._options.line[line]), self._names[class_id], *rest)
            for line, class_id, *rest in crossings
        ]

    def _draw(
        self,
        pixels: np.ndarray,
        prediction: Prediction,
        on_show: List[tracking.Seen],
        captions: List[str],
    ) -> np.ndarray:
        picture = overlay(self._predictor, pixels, prediction, self._options.overlay_size)
        zoom, scale = len(picture) / len(pixels), max(len(picture) / 1000, 0.4)

        def at(x: float, y: float) -> List[int]:
            return [round(zoom * x), round(zoom * y)]

        for track_id, _, box in on_show:
            corners = at(box.left, box.top), at(box.left + box.width, box.top + box.height)
            cv2.rectangle(picture, *corners, _WHITE, int(1 + scale))
            _write(picture, str(track_id), at(box.left, box.top - 4), _WHITE, scale)
        for line, caption in zip(self._options.line, captions):
            cv2.line(picture, at(*line[:2]), at(*line[2:]), _YELLOW, int(2 + scale), cv2.LINE_AA)
            _write(picture, caption, at(line.x1 + 8, line.y1 - 8), _YELLOW, 1.3 * scale)
        return picture


def _write(picture: np.ndarray, text: str, corner: List[int], color: tuple, size: float) -> None:
    """Draws text with a black outline, as near to `corner` as it fits."""
    (width, height), _ = cv2.getTextSize(text, _FONT, size, 1)
    place = np.clip(corner, (0, height + 2), (picture.shape[1] - width, len(picture) - 3)).tolist()
    cv2.putText(picture, text, place, _FONT, size, _BLACK, int(3 + 3 * size), cv2.LINE_AA)
    cv2.putText(picture, text, place, _FONT, size, color, int(1.5 + size), cv2.LINE_AA)


def overlay(
    predictor: Predictor, pixels: np.ndarray, prediction: Prediction, side: Optional[int]
) -> np.ndarray:
    """Draws a prediction on uint8 RGB [H, W, 3], with a shorter side of no more than `side`."""
    size = images.working_shape(pixels.shape, side)
    if size != pixels.shape[:2] and predictor.output_type.HAS_MASK:
        pixels = cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA)
        prediction = {name: images.resize_labels(maps, size) for name, maps in prediction.items()}
    return predictor.output_type.overlay(pixels, prediction, predictor.metadata.classes)
