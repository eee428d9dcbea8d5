"""Runs an export on images of any size, in bounded memory."""

import collections
import itertools
import time
import warnings
from pathlib import Path
from typing import Any, Callable, Collection, Deque, Dict, List, Mapping, Optional, Sequence

import numpy as np
from google.protobuf import message

from naive_student import errors
from naive_student.compat import tf
from naive_student.estimators import encoding, export
from naive_student.estimators.tasks import base
from naive_student.input_fns import images, tiles

# A warning that is raised inside protobuf's C code comes out as a SystemError.
_DAMAGE = OSError, RuntimeError, RuntimeWarning, SystemError, ValueError, message.DecodeError


class NotFinite(Exception):
    """The model's outputs hold a NaN or an infinity, whose argmax would pass for class 0."""


class Predictor:
    """A loaded SavedModel. Its graph is final: no call adds to it.

    Attributes:
      card: The classes and settings that travel with it.
      signatures: TensorFlow's descriptions, by name.
      dense: Whether it answers for each pixel, and not once for the image.
      seconds: How long the last calls to `predict` took.
    """

    def __init__(self, folder: Path, session_config: Optional[tf.ConfigProto] = None) -> None:
        self.card = export.Card.load(folder)
        self.seconds: Deque[float] = collections.deque(maxlen=1000)
        self.session = tf.Session(graph=tf.Graph(), config=session_config)
        try:
            with warnings.catch_warnings():  # Protobuf only warns of some damage.
                warnings.filterwarnings("error", "Unexpected end-group")
                loaded = tf.saved_model.load(self.session, [tf.saved_model.SERVING], str(folder))
        except _DAMAGE as error:
            raise errors.InputError(
                f"{folder / export.GRAPH} is damaged. Copy it again, or run `train` again to "
                "export it anew."
            ) from error
        self.signatures = loaded.signature_def
        self.dense = len(self.signatures["serving_default"].outputs["labels"].tensor_shape.dim) != 1
        self.session.graph.finalize()

    def run(
        self, signature: str, inputs: Mapping[str, Any], skip: Collection[str] = ()
    ) -> Dict[str, np.ndarray]:
        """Runs a batch of one. 'features' among the inputs stand in for the backbone."""
        found = self.signatures[signature]
        fetches = {name: output.name for name, output in found.outputs.items() if name not in skip}
        places = dict(found.inputs)
        if "features" in inputs:
            places["features"] = self.signatures["features"].outputs["features"]
        feeds = {
            places[name].name: value[None] if np.ndim(value) else value
            for name, value in inputs.items()
        }
        return {name: value[0] for name, value in self.session.run(fetches, feeds).items()}

    @property
    def spare_outputs(self) -> List[str]:
        """Those that labels can do without. A map of confidence takes four times their memory."""
        has_instances = "instances" in self.signatures["serving_default"].outputs
        return ["confidence"] * (self.dense and not has_instances)

    def _encode(self, image: np.ndarray, scale: float) -> np.ndarray:
        return self.run("features", {"image": image, "scale": scale})["features"]

    def _scores(self, image: np.ndarray, scale: float) -> Dict[str, np.ndarray]:
        inputs = {"image": image, "scale": scale}
        if self.card.features:
            inputs["features"] = encoding.Store(self.card.features, self._encode)(image, scale)
        return self.run("scores", inputs)

    def _tiled(
        self, image: np.ndarray, predict: Callable[[np.ndarray], base.Arrays]
    ) -> Dict[str, np.ndarray]:
        """An instance that crosses from one tile into another becomes two."""
        shown = images.resize(image, tiles.input_shape(image.shape, self.card.working_size))
        if not self.dense:
            return dict(predict(shown))
        whole: Dict[str, np.ndarray] = {}
        instance_count = 0
        for tile in tiles.cover(shown.shape):
            found = {
                name: value[tile.core_in_window]
                for name, value in predict(shown[tile.window]).items()
            }
            found["labels"] = found["labels"].astype(np.uint8)
            if "instances" in found:
                found["instances"] = found["instances"] + np.int32(instance_count) * (
                    found["instances"] > 0
                )
                instance_count = max(instance_count, found["instances"].max())
            for name, value in found.items():
                whole.setdefault(name, np.empty((*shown.shape[:2], *value.shape[2:]), value.dtype))[
                    tile.core
                ] = value
        return {name: images.resize_labels(value, image.shape[:2]) for name, value in whole.items()}

    def predict(self, image: np.ndarray, skip: Collection[str] = ()) -> Dict[str, np.ndarray]:
        """Takes uint8 [H, W, 3]. Returns the outputs of `serving_default`, but for `skip`."""
        started = time.perf_counter()
        found = self._tiled(image, lambda tile: self.run("serving_default", {"image": tile}, skip))
        self.seconds.append(time.perf_counter() - started)
        return found

    def predict_from_views(
        self,
        image: np.ndarray,
        task: base.Task,
        scales: Sequence[float] = (1.0,),
        flip: bool = False,
        others: Sequence["Predictor"] = (),
        with_probabilities: bool = False,
    ) -> Dict[str, np.ndarray]:
        """Decides once, from the mean scores of several views and models.

        A frozen backbone's features are taken from the cache, and left there.
        """
        views = list(itertools.product([self, *others], scales, (False, True)[: 1 + flip]))

        def of_tile(tile: np.ndarray) -> base.Arrays:
            mean: Dict[str, np.ndarray] = {}
            for model, scale, mirrored in views:
                scores = model._scores(tile[:, ::-1] if mirrored else tile, scale)
                for name, value in (task.unflip(scores) if mirrored else scores).items():
                    mean[name] = mean.get(name, 0) + value / len(views)
            if not all(np.isfinite(value).all() for value in mean.values()):
                raise NotFinite
            kept = {"probabilities": mean["probabilities"]} if with_probabilities else {}
            return {**self.run("decide", mean), **kept}

        return self._tiled(image, of_tile)
