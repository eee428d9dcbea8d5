"""Predicts on one image, stack or video, and writes its labels and overlays."""

import contextlib
from typing import List, Optional

import numpy as np

from naive_student import errors
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.tasks import prediction_writers
from naive_student.estimators.tasks.prediction_writers import Row
from naive_student.experiments.console import Console, counted
from naive_student.experiments.prediction import input_files, output_layout
from naive_student.experiments.prediction.input_files import InputFile
from naive_student.input_fns.media import images, video
from naive_student.output_folders import OutputFolder


class FilePredictor:
    """Runs a model on files.

    Attributes:
      fps: Frames to take from each second of video. None takes all.
      frame_labels: Whether each video frame's labels are written too.
      writer: Saves the labels.
    """

    def __init__(
        self,
        predictor: Predictor,
        outputs: OutputFolder,
        fps: Optional[float],
        frame_labels: bool,
        console: Console,
    ) -> None:
        self.fps, self.frame_labels = fps, frame_labels
        self.writer = predictor.output_type.WRITER(outputs, predictor.metadata.classes)
        self._predictor, self._outputs, self._console = predictor, outputs, console

    def predict(self, file: InputFile, rows: List[Row]) -> None:
        """Writes a file's outputs.

        Args:
          file: The input.
          rows: Gets the writer's rows as they are made, so that it has them after an error too.

        Raises:
          InputError: If the file cannot be read to its end, or an output has been edited.
        """
        if input_files.is_video(file.path):
            self._predict_video(file, rows)
        else:
            self._predict_pages(file, rows)

    def _predict_pages(self, file: InputFile, rows: List[Row]) -> None:
        page_count, decoding = images.page_count(file.path), self._predictor.metadata.decoding
        for page in range(page_count):
            image = images.read(
                file.path, decoding, page, warn=None if page else self._console.warn
            )
            if page_count == 1:
                name, overlay = file.name, self._predict(file.name, image, file.path, True, rows)
            else:
                name = input_files.frame_name(file.name, page)
                overlay = self._predict(name, image, image, True, rows)
                self._console.progress(file.path.name, page + 1, page_count)
            overlay_path = self._outputs.path / output_layout.OVERLAYS / f"{name}.png"
            with self._outputs.replacing(overlay_path, durable=False) as temporary:
                images.write(temporary, overlay, "PNG", compress_level=1)

    def _predict_video(self, file: InputFile, rows: List[Row]) -> None:
        info = video.probe(file.path)
        fps = min(self.fps or info.fps, info.fps)
        overlay_path = self._outputs.path / output_layout.OVERLAYS / f"{file.name}.mp4"
        frames = video.frames(file.path, info, self.fps)
        frame, frame_count, failure = next(frames), 0, None
        with contextlib.ExitStack() as stack:
            temporary = stack.enter_context(self._outputs.replacing(overlay_path, durable=False))
            while True:
                name = input_files.frame_name(file.name, frame_count)
                overlay = self._predict(name, frame, frame, self.frame_labels, rows)
                if frame_count == 0:
                    add_frame = stack.enter_context(
                        video.writing(temporary, overlay.shape[:2], fps)
                    )
                add_frame(overlay)
                frame_count += 1
                expected = max(round(info.seconds * fps), frame_count + 1)
                self._console.progress(file.path.name, frame_count, expected)
                try:
                    frame = next(frames)
                except StopIteration:
                    break
                except errors.InputError as error:  # The frames so far are good, and are kept.
                    failure = error.text
                    break
        if failure:
            raise errors.InputError(
                f"{failure} The overlay of {counted(frame_count, 'frame')} is in {overlay_path}."
            )

    def _predict(
        self,
        name: str,
        image: np.ndarray,
        source: prediction_writers.Source,
        with_masks: bool,
        rows: List[Row],
    ) -> np.ndarray:
        """Returns the overlay."""
        predictor = self._predictor
        prediction = predictor.predict(image, labels_only=True)
        rows += self.writer.add(name, source, prediction, with_masks)
        return predictor.output_type.overlay(image, prediction, predictor.metadata.classes)
