"""Runs an export on images of any size, in bounded memory."""

import time
from pathlib import Path
from typing import Callable, Dict, List, Optional, Sequence

import numpy as np
from google.protobuf import message

from naive_student import errors
from naive_student.compat import tf
from naive_student.estimators import export
from naive_student.estimators.tasks import base
from naive_student.input_fns import images, tiles


class NotFinite(Exception):
    """The model's outputs hold a NaN or an infinity, whose argmax would pass for class 0."""


class Predictor:
    """A loaded SavedModel. Its graph is final: no call adds to it.

    Attributes:
      card: The classes and settings that travel with it.
      seconds: How long each call to `labels` took.
    """

    def __init__(self, folder: Path, session_config: Optional[tf.ConfigProto] = None) -> None:
        self.card = export.Card.load(folder)
        self.seconds: List[float] = []
        self.session = tf.Session(graph=tf.Graph(), config=session_config)
        try:
            loaded = tf.saved_model.load(self.session, [tf.saved_model.SERVING], str(folder))
        except (OSError, RuntimeError, ValueError, message.DecodeError) as error:
            raise errors.InputError(
                f"{folder / export.GRAPH} is damaged. Copy it again, or run `train` again to "
                "export it anew."
            ) from error
        self._signatures = loaded.signature_def
        self.session.graph.finalize()

    def _run(
        self, signature: str, outputs: Sequence[str] = (), **inputs: object
    ) -> Dict[str, np.ndarray]:
        found = self._signatures[signature]
        fetches = {name: found.outputs[name].name for name in outputs or found.outputs}
        results = self.session.run(
            fetches, {found.inputs[name].name: value for name, value in inputs.items()}
        )
        return {name: value[0] for name, value in results.items()}

    def _tiled(self, image: np.ndarray, label: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        shown = images.resize(image, tiles.input_shape(image.shape, self.card.working_size))
        labels = np.empty(shown.shape[:2], np.uint8)
        for tile in tiles.cover(shown.shape):
            labels[tile.core] = label(shown[tile.window])[tile.core_in_window]
        return images.resize_labels(labels, image.shape[:2])

    def labels(self, image: np.ndarray) -> np.ndarray:
        """Takes uint8 [H, W, 3], and returns class ids as uint8 [H, W]."""
        started = time.perf_counter()
        labels = self._tiled(
            image, lambda tile: self._run("serving_default", ["labels"], image=tile[None])["labels"]
        )
        self.seconds.append(time.perf_counter() - started)
        return labels

    def pseudo_labels(
        self, image: np.ndarray, task: base.Task, scales: Sequence[float], flip: bool
    ) -> np.ndarray:
        """Like `labels`, but from the mean scores of several views."""
        views = [(scale, mirrored) for scale in scales for mirrored in (False, True)[: 1 + flip]]

        def label(tile: np.ndarray) -> np.ndarray:
            mean: Dict[str, np.ndarray] = {}
            for scale, mirrored in views:
                scores = self._run(
                    "scores", image=(tile[:, ::-1] if mirrored else tile)[None], scale=scale
                )
                for name, value in (task.unflip(scores) if mirrored else scores).items():
                    mean[name] = mean.get(name, 0) + value / len(views)
            if not all(np.isfinite(value).all() for value in mean.values()):
                raise NotFinite
            return task.pseudo_label(mean)

        return self._tiled(image, label)
