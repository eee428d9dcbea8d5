"""Predicts on one image, stack or video, and writes its labels with overlays or as a data set."""

import contextlib
from pathlib import Path
from typing import List, NamedTuple, Optional, Sequence

import numpy as np

from naive_student import errors
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.tasks.prediction_writers import Row
from naive_student.experiments.console import Console, counted
from naive_student.experiments.prediction import areas, input_files, output_layout
from naive_student.experiments.prediction.input_files import InputFile
from naive_student.experiments.prediction.prelabel_folder import PrelabelFolder
from naive_student.input_fns.media import images, video
from naive_student.output_folders import OutputFolder


class _Picture(NamedTuple):
    """An image, a stack's page or a video's frame.

    Attributes:
      name: Begins its outputs' names.
      title: Stands for it in areas.csv. With its file's extension, no spreadsheet takes it for a
        number or a date.
      pixels: uint8 RGB [H, W, 3].
      original: Its file, if that holds nothing else.
      seconds: A frame's time.
    """

    name: str
    title: str
    pixels: np.ndarray
    original: Optional[Path] = None
    seconds: Optional[float] = None

    @classmethod
    def numbered(
        cls, file: InputFile, number: int, pixels: np.ndarray, seconds: Optional[float] = None
    ) -> "_Picture":
        names = (input_files.frame_name(name, number) for name in (file.name, file.relative_path))
        return cls(next(names), next(names), pixels, None, seconds)


class FilePredictor:
    """Runs a model on files.

    Attributes:
      fps: Frames to take from each second of video. None takes all.
      frame_labels: Whether each video frame's labels are written too.
    """

    def __init__(
        self,
        predictor: Predictor,
        outputs: OutputFolder,
        fps: Optional[float],
        frame_labels: bool,
        console: Console,
        dataset: Optional[PrelabelFolder] = None,
    ) -> None:
        """With a `dataset`, every image and frame goes there, and no overlay is drawn."""
        self.fps, self.frame_labels = fps, frame_labels or dataset is not None
        self._writer = predictor.output_type.WRITER(outputs, predictor.metadata.classes)
        self._predictor, self._outputs, self._console = predictor, outputs, console
        self._dataset = dataset

    def predict(self, file: InputFile, rows: List[Row]) -> None:
        """Writes a file's outputs.

        Args:
          file: The input.
          rows: Gets the rows for `write_tables` as they are made, so that it has them after an
            error too.

        Raises:
          InputError: If the file cannot be read to its end, or an output has been edited.
        """
        if input_files.is_video(file.path):
            self._predict_video(file, rows)
        else:
            self._predict_pages(file, rows)

    def write_tables(self, rows: Sequence[Row]) -> None:
        """Writes the files that cover all inputs."""
        of_labels = [row for row in rows if areas.KEY not in row]
        if self._dataset:
            self._dataset.finish(of_labels)
        else:
            self._writer.write_tables(of_labels)
        if self._predictor.output_type.HAS_MASK:
            measured = [row for row in rows if areas.KEY in row]
            table = areas.as_csv(measured, self._predictor.metadata.classes)
            self._outputs.write_text(self._outputs.path / output_layout.AREAS, table)

    def _predict_pages(self, file: InputFile, rows: List[Row]) -> None:
        page_count, decoding = images.page_count(file.path), self._predictor.metadata.decoding
        for page in range(page_count):
            image = images.read(
                file.path, decoding, page, warn=None if page else self._console.warn
            )
            picture = _Picture(file.name, file.relative_path, image, file.path)
            if page_count > 1:
                picture = _Picture.numbered(file, page, image)
                self._console.progress(file.path.name, page + 1, page_count)
            overlay = self._predict(picture, True, rows)
            if overlay is not None:
                overlay_path = self._outputs.path / output_layout.OVERLAYS / f"{picture.name}.png"
                with self._outputs.replacing(overlay_path, durable=False) as temporary:
                    images.write(temporary, overlay, "PNG", compress_level=1)

    def _predict_video(self, file: InputFile, rows: List[Row]) -> None:
        info = video.probe(file.path)
        fps = min(self.fps or info.fps, info.fps)
        overlay_path = self._outputs.path / output_layout.OVERLAYS / f"{file.name}.mp4"
        frames = video.frames(file.path, info, self.fps)
        clock = video.frame_clock(file.path, info, self.fps)
        frame, frame_count, failure = next(frames), 0, None
        with contextlib.ExitStack() as stack:
            while True:
                picture = _Picture.numbered(file, frame_count, frame, round(clock(frame_count), 3))
                overlay = self._predict(picture, self.frame_labels, rows)
                if overlay is not None:
                    if frame_count == 0:
                        temporary = stack.enter_context(
                            self._outputs.replacing(overlay_path, False)
                        )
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
        if failure and self._dataset:
            raise errors.InputError(f"{failure} {counted(frame_count, 'frame')} are written.")
        if failure:
            raise errors.InputError(
                f"{failure} The overlay of {counted(frame_count, 'frame')} is in {overlay_path}."
            )

    def _predict(
        self, picture: _Picture, with_masks: bool, rows: List[Row]
    ) -> Optional[np.ndarray]:
        """Returns the overlay, if one is drawn."""
        output_type, classes = self._predictor.output_type, self._predictor.metadata.classes
        name, title, pixels, original, seconds = picture
        prediction = self._predictor.predict(pixels, labels_only=True)
        if output_type.HAS_MASK:
            rows.append(areas.measure(title, seconds, prediction, classes))
        if self._dataset:
            rows.append(self._dataset.add(name, pixels, original, prediction))
            return None
        rows += self._writer.add(name, original or pixels, prediction, with_masks)
        return output_type.overlay(pixels, prediction, classes)
