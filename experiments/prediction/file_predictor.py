"""Predicts on each picture of one image, stack or video, and draws a video's overlay."""

import contextlib
import itertools
from pathlib import Path
from typing import Callable, Iterator, Optional

from naive_student.base import errors
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.console import Console, counted
from naive_student.experiments.prediction.input_files import InputFile
from naive_student.experiments.prediction.output_layout import Layout, PredictedFrame
from naive_student.input_fns.media import frames, images, video

# Is given each picture with its number, which is None if the file holds no other.
Take = Callable[[PredictedFrame, Optional[int]], None]


class FilePredictor:
    """Runs a model on files.

    Attributes:
      fps: Frames to take from each second of video. None takes all.
      frame_labels: Whether each video frame's labels are written too.
      has_masks: Whether the model labels pixels.
    """

    def __init__(
        self,
        predictor: Predictor,
        layout: Layout,
        fps: Optional[float],
        frame_labels: bool,
        console: Console,
    ) -> None:
        self.fps, self.frame_labels = fps, frame_labels or layout.IS_DATA_SET
        self.has_masks = predictor.output_type.HAS_MASK
        self._predictor, self._layout, self._console = predictor, layout, console

    def writes_pictures(self, file: InputFile) -> bool:
        """Whether each picture of a file gets files of its own."""
        return (self.frame_labels and self.has_masks) or not frames.is_video(file.path)

    def predict(self, file: InputFile, take: Take, overlay: Optional[str]) -> None:
        """Predicts on a file.

        Args:
          file: The input.
          take: Gets the pictures one at a time.
          overlay: Where in the output folder to write a video's overlay, if it is to have one.

        Raises:
          InputError: If the file cannot be read to its end, or the overlay has been edited.
        """
        if frames.is_video(file.path):
            self._predict_video(file.path, take, overlay)
            return
        for frame in frames.read(
            file.path, self._predictor.metadata.decoding, warn=self._console.warn
        ):
            take(PredictedFrame(frame, self._predictor), frame.number)
            if frame.number is not None:
                self._console.progress(
                    file.path.name, frame.number + 1, images.page_count(file.path)
                )

    def _predict_video(self, path: Path, take: Take, overlay: Optional[str]) -> None:
        info, outputs = video.probe(path), self._layout.outputs
        fps, decoded = min(self.fps or info.fps, info.fps), frames.read(path, fps=self.fps)
        frame, frame_count, failure = next(decoded), 0, None
        assert frame.clock is not None
        numbers = self._frame_numbers(path, info, frame.clock())
        with contextlib.ExitStack() as stack:
            if overlay:
                temporary = stack.enter_context(outputs.replacing(outputs.path / overlay, False))
                writing = video.writing(temporary, frame.pixels.shape[:2], fps, frame.clock())
                add_frame, draw = stack.enter_context(writing), self._predictor.output_type.overlay
            while True:
                predicted = PredictedFrame(frame, self._predictor)
                take(predicted, next(numbers))
                if overlay:
                    add_frame(draw(frame.pixels, predicted.prediction, self._layout.classes))
                frame_count += 1
                expected = max(round(info.seconds * fps), frame_count + 1)
                self._console.progress(path.name, frame_count, expected)
                try:
                    frame = next(decoded)
                except StopIteration:
                    break
                except errors.InputError as error:  # The frames so far are good, and are kept.
                    failure = error.text
                    break
        if failure and overlay:
            raise errors.InputError(
                f"{failure} The overlay of {counted(frame_count, 'frame')} is in "
                f"{outputs.path / overlay}."
            )
        if failure:
            raise errors.InputError(f"{failure} {counted(frame_count, 'frame')} are written.")

    def _frame_numbers(
        self, path: Path, info: video.Info, clock: Callable[[int], float]
    ) -> Iterator[int]:
        """Numbers the frames that are taken. In a data set, those between them count too."""
        if not (self.fps and self._layout.IS_DATA_SET):
            yield from itertools.count()
        clock_of_all, number = video.frame_clock(path, info), 0
        for seconds in map(clock, itertools.count()):
            # A clock may stand still, as after its last frame.
            while clock_of_all(number) < min(seconds - 1e-4, clock_of_all(number + 100)):
                number += 1
            yield number
            number += 1
