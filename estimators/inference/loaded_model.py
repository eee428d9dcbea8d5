"""What `load` returns for an image task, and the one way from frames to predictions."""

import contextlib
import logging
from pathlib import Path
from typing import Dict, Iterable, Iterator, NamedTuple, Optional, Tuple

import numpy as np

from naive_student.base import errors, files
from naive_student.estimators.inference import steady as steadying
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.input_fns.media import frames, live


def predict_frames(
    predictor: Predictor,
    source: Iterable[frames.Frame],
    steady: bool,
    is_live: bool,
    labels_only: bool = True,
) -> Iterator[Tuple[frames.Frame, Prediction]]:
    """Yields each frame of a video with its prediction."""
    if steady:
        return steadying.predict(predictor, source, not is_live, labels_only)

    def predict(image: np.ndarray) -> Prediction:
        predictor.engine.expect_many((image.shape[0], image.shape[1]))
        return predictor.predict(image, labels_only)

    return ((frame, predict(frame.pixels)) for frame in source)


class StreamedFrame(NamedTuple):
    """A frame, uint8 RGB [H, W, 3], its time in seconds, and what `predict` gives for it."""

    image: np.ndarray
    seconds: float
    outputs: Dict[str, np.ndarray]


class LoadedModel:
    """A model to predict with, from any thread.

    Attributes:
      classes: Each one's name, color and is_thing, in id order.
      predictor: Runs it.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.classes = predictor, predictor.metadata.classes

    def predict(self, images: np.ndarray, labels_only: bool = False) -> Dict[str, np.ndarray]:
        """Predicts on one image or on a batch.

        Args:
          images: uint8 RGB as [H, W, 3] or [N, H, W, 3].
          labels_only: Whether to leave out a semantic model's 'confidence', which is faster.

        Returns:
          'labels', 'confidence' and any more, as [H, W] or [N, H, W]. A classifier gives one
          value an image.

        Raises:
          InputError: If the images have another type or shape.
        """
        images = np.asarray(images)
        has_shape = images.ndim in (3, 4) and images.shape[-1] == 3 and images.size
        if images.dtype != np.uint8 or not has_shape:
            raise errors.InputError(
                f"predict takes uint8 RGB as [H, W, 3] or [N, H, W, 3], not {images.dtype} "
                f"{list(images.shape)}. Convert it, with values from 0 to 255."
            )
        if images.ndim == 3:
            return self.predictor.predict(images, labels_only)
        return self.predictor.predict_batch(list(images), labels_only)

    def stream(
        self,
        source: files.PathLike,
        *,
        fps: Optional[float] = None,
        seconds: Optional[float] = None,
        steady: bool = False,
        labels_only: bool = False,
    ) -> Iterator[StreamedFrame]:
        """Predicts on each frame of a video, or on the newest of a live input.

        Example:
          for image, seconds, outputs in model.stream("rtsp://camera/1", seconds=60):
              print(seconds, (outputs["labels"] == 1).mean())

        Args:
          source: A video file, or anything live that the `predict` command takes.
          fps: The most frames to take from each second.
          seconds: When to end.
          steady: Whether each frame's scores are joined with its neighbours'.
          labels_only: As for `predict`.

        Raises:
          InputError: If the source cannot be read.
        """
        live_source = live.source_of(source)
        if live_source:
            decoded = live.Reader(live_source, logging.warning).frames(fps, seconds)
        else:
            decoded = frames.read_ahead(errors.existing_path(Path(source), "stream"), fps)
        with contextlib.closing(decoded):
            for frame, outputs in predict_frames(
                self.predictor, decoded, steady, bool(live_source), labels_only
            ):
                if (frame.seconds or 0) >= (seconds or np.inf):
                    return
                yield StreamedFrame(frame.pixels, frame.seconds or 0, outputs)
