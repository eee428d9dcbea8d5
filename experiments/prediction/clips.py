"""What `predict` does with the frames of a video or a live input: tracks, counts and overlay."""

import dataclasses
import functools
from typing import Callable, List, NamedTuple, Optional, Sequence

import cv2
import numpy as np

from naive_student.base import errors
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.experiments.prediction import counting, tables, tracking
from naive_student.input_fns.labels import segments
from naive_student.input_fns.media import images
from naive_student.input_fns.writers.base import Row

_WHITE, _BLACK, _YELLOW = (255, 255, 255), (0, 0, 0), (255, 225, 0)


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
        others = [index for index in range(len(names)) if index != segments.clear_class(classes)]
        return sorted(set(map(names.index, self.track_class))) or others


@dataclasses.dataclass
class State:
    """All that one frame passes on to the next."""

    tracker: tracking.Tracker = dataclasses.field(default_factory=tracking.Tracker)
    counter: counting.Counter = dataclasses.field(default_factory=counting.Counter)


class Clip:
    """Follows one video.

    Attributes:
      state: As of the last frame.
    """

    def __init__(
        self, title: str, predictor: Predictor, options: Options, state: Optional[State] = None
    ) -> None:
        """`title` names it in the tables."""
        self.state, self._title, self._predictor, self._options = (
            state or State(),
            title,
            predictor,
            options,
        )
        self._names = [one.name for one in predictor.metadata.classes]
        self._tracked = options.tracked_ids(predictor)
        self._on_show: List[tracking.Seen] = []

    @property
    def is_tracking(self) -> bool:
        """Whether the options ask for tracks."""
        return bool(self._tracked)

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
            tables.row(
                tables.TRACKS, self._title, *box[:2], track_id, self._names[class_id], *box[2:]
            )
            for track_id, class_id, box in seen
        ]
        return rows + self._rows_of(crossings)

    def end(self, last_number: int) -> List[Row]:
        """Returns the crossings that the last frames have left open."""
        counter, lines = self.state.counter, self._options.line
        return self._rows_of(
            [
                crossing
                for track in self.state.tracker.tracks
                if track.id in counter.paths
                for crossing in counter.end(track.id, lines, has_left=track.last[0] < last_number)
            ]
        )

    def counts(self) -> List[Row]:
        """Returns a row for each line, tracked class and direction."""
        return [
            tables.row(
                tables.COUNTS,
                self._title,
                str(line),
                self._names[class_id],
                way,
                self.state.counter.count(index, class_id, way),
            )
            for index, line in enumerate(self._options.line)
            for class_id in self._tracked
            for way in line.directions
        ]

    def drawing(self, pixels: np.ndarray, prediction: Prediction) -> Callable[[], np.ndarray]:
        """Returns a function that draws the frame last followed, for another thread to call."""
        captions = []
        for index, line in enumerate(self._options.line):
            totals = (
                sum(self.state.counter.count(index, one, way) for one in self._tracked)
                for way in line.directions
            )
            captions.append(
                "  ".join(f"{way} {total}" for way, total in zip(line.directions, totals))
            )
        return functools.partial(self._draw, pixels, prediction, self._on_show, captions)

    def _rows_of(self, crossings: Sequence[counting.Crossing]) -> List[Row]:
        return [
            tables.row(
                tables.CROSSINGS,
                self._title,
                str(self._options.line[one.line]),
                self._names[one.class_id],
                *one[2:],
            )
            for one in crossings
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

        def write(text: str, corner: List[int], color: Sequence[int], size: float) -> None:
            (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size, 1)
            place = np.clip(
                corner, (0, height + 2), (picture.shape[1] - width, len(picture) - 3)
            ).tolist()
            for own_color, thickness in ((_BLACK, 3 + 3 * size), (color, 1.5 + size)):
                cv2.putText(
                    picture,
                    text,
                    place,
                    cv2.FONT_HERSHEY_SIMPLEX,
                    size,
                    own_color,
                    int(thickness),
                    cv2.LINE_AA,
                )

        for track_id, _, box in on_show:
            cv2.rectangle(
                picture,
                at(box.left, box.top),
                at(box.left + box.width, box.top + box.height),
                _WHITE,
                int(1 + scale),
            )
            write(str(track_id), at(box.left, box.top - 4), _WHITE, scale)
        for line, caption in zip(self._options.line, captions):
            cv2.line(picture, at(*line[:2]), at(*line[2:]), _YELLOW, int(2 + scale), cv2.LINE_AA)
            write(caption, at(line.x1 + 8, line.y1 - 8), _YELLOW, 1.3 * scale)
        return picture


def overlay(
    predictor: Predictor, pixels: np.ndarray, prediction: Prediction, side: Optional[int]
) -> np.ndarray:
    """Draws a prediction on uint8 RGB [H, W, 3], with a shorter side of no more than `side`."""
    size = images.working_shape(pixels.shape, side)
    if size != pixels.shape[:2] and predictor.output_type.HAS_MASK:
        pixels = cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA)
        prediction = {name: images.resize_labels(maps, size) for name, maps in prediction.items()}
    return predictor.output_type.overlay(pixels, prediction, predictor.metadata.classes)
