"""Predicts on each picture of one image, stack or video, and draws a video's overlay."""

import contextlib
import itertools
from pathlib import Path
from typing import Callable, Iterator, Optional

from naive_student import errors
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.console import Console, counted
from naive_student.experiments.prediction import input_files
from naive_student.experiments.prediction.input_files import InputFile
from naive_student.experiments.prediction.output_layout import Frame, Layout, predict_small
from naive_student.input_fns.media import images, video

# Is given each picture with its number, which is None if the file holds no other.
Take = Callable[[Frame, Optional[int]], None]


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
        return (self.frame_labels and self.has_masks) or not input_files.is_video(file.path)

    def predict(self, file: InputFile, take: Take, overlay: Optional[str]) -> None:
        """Predicts on a file.

        Args:
          file: The input.
          take: Gets the pictures one at a time.
          overlay: Where in the output folder to write a video's overlay, if it is to have one.

        Raises:
          InputError: If the file cannot be read to its end, or the overlay has been edited.
        """
        if input_files.is_video(file.path):
            self._predict_video(file.path, take, overlay)
            return
        page_count, decoding = images.page_count(file.path), self._predictor.metadata.decoding
        for page in range(page_count):
            pixels = images.read(
                file.path, decoding, page, warn=None if page else self._console.warn
            )
            prediction = predict_small(self._predictor, pixels)
            if page_count == 1:
                take(Frame(pixels, prediction, file.path), None)
            else:
                take(Frame(pixels, prediction), page)
                self._console.progress(file.path.name, page + 1, page_count)

    def _predict_video(self, path: Path, take: Take, overlay: Optional[str]) -> None:
        info, outputs = video.probe(path), self._layout.outputs
        fps = min(self.fps or info.fps, info.fps)
        frames, clock = video.frames(path, info, self.fps), video.frame_clock(path, info, self.fps)
        numbers = self._frame_numbers(path, info, clock)
        pixels, frame_count, failure = next(frames), 0, None
        with contextlib.ExitStack() as stack:
            if overlay:
                temporary = stack.enter_context(outputs.replacing(outputs.path / overlay, False))
                add_frame = stack.enter_context(
                    video.writing(temporary, pixels.shape[:2], fps, clock)
                )
            while True:
                prediction = predict_small(self._predictor, pixels)
                take(Frame(pixels, prediction, None, round(clock(frame_count), 3)), next(numbers))
                if overlay:
                    classes = self._layout.classes
                    add_frame(self._predictor.output_type.overlay(pixels, prediction, classes))
                frame_count += 1
                expected = max(round(info.seconds * fps), frame_count + 1)
                self._console.progress(path.name, frame_count, expected)
                try:
                    pixels = next(frames)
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
