"""Runs a SavedModel on one image at a time. A large one is cut into tiles, to bound the memory."""

import collections
import itertools
import time
from typing import Any, Callable, Collection, Deque, Dict, Mapping, Optional, Sequence, Tuple

import cv2
import numpy as np

from naive_student.estimators.inference import engines, export, feature_cache
from naive_student.estimators.tasks import base, output_types
from naive_student.input_fns.media import images, tiles

# One image's outputs by name, without a batch axis: 'labels', 'confidence' and any more.
Prediction = Dict[str, np.ndarray]


class NotFinite(Exception):
    """The model's outputs hold a NaN or an infinity, whose argmax would pass for class 0."""


class Predictor:
    """Adds tiling and test-time augmentation to an engine.

    Attributes:
      metadata: The classes and settings that travel with the export.
      engine: Runs its signatures.
      output_type: Whether it gives a mask, instances, or one class for the image.
      latencies: The seconds that the last calls to `predict` took.
      backbone_owner: For an export without its frozen backbone, gives a model that has it.
    """

    def __init__(self, metadata: export.Metadata, engine: engines.Engine) -> None:
        self.metadata = metadata
        self.engine = engine
        self.output_type = output_types.of_signature(engine.signatures["serving_default"])
        self.latencies: Deque[float] = collections.deque(maxlen=1000)
        self.backbone_owner: Optional[Callable[[], Predictor]] = None

    def predict(self, image: np.ndarray, labels_only: bool = False) -> Prediction:
        """Runs `serving_default`.

        Args:
          image: uint8 RGB [H, W, 3].
          labels_only: Whether to leave out the outputs that labels and overlays do not need.

        Returns:
          Maps as [H, W], or for a classifier scalars and 'probabilities' [classes].
        """
        started = time.perf_counter()
        skip = self.output_type.OPTIONAL_OUTPUTS if labels_only else ()
        prediction = self._in_tiles(
            image, lambda tile: self._run("serving_default", {"image": tile}, skip)
        )
        self.latencies.append(time.perf_counter() - started)
        return prediction

    def predict_batch(
        self, batch: Sequence[np.ndarray], labels_only: bool = False
    ) -> Dict[str, np.ndarray]:
        """Does what `predict` does for each image, and stacks the outputs along a first axis."""
        outputs = [self.predict(image, labels_only) for image in batch]
        return {name: np.stack([output[name] for output in outputs]) for name in outputs[0]}

    def predict_from_views(
        self,
        image: np.ndarray,
        task: base.Task,
        scales: Sequence[float] = (1.0,),
        flip: bool = False,
        others: Sequence["Predictor"] = (),
        with_probabilities: bool = False,
    ) -> Prediction:
        """Predicts from the mean scores of several views and models (test-time augmentation).

        A frozen backbone's features are taken from the cache, and left there.

        Args:
          image: uint8 RGB [H, W, 3].
          task: Flips a mirrored view's scores back.
          scales: Multiples of the working size.
          flip: Whether to add each scale's mirror image.
          others: Further models of the ensemble.
          with_probabilities: Whether to return the mean 'probabilities' [H, W, classes] too.

        Returns:
          The same outputs as `predict`.

        Raises:
          NotFinite: If a score is a NaN or an infinity.
        """
        flips = [False, True] if flip else [False]
        views = list(itertools.product([self, *others], scales, flips))

        def predict_tile(tile: np.ndarray) -> Prediction:
            mean: Dict[str, np.ndarray] = {}
            for model, scale, mirrored in views:
                inputs = model._score_inputs(tile[:, ::-1] if mirrored else tile, scale)
                scores = model._run("scores", inputs)
                for name, value in (task.unflip(scores) if mirrored else scores).items():
                    share = value / len(views) if len(views) > 1 else value
                    mean[name] = mean[name] + share if name in mean else share
            if not all(np.isfinite(value).all() for value in mean.values()):
                raise NotFinite
            extras = {"probabilities": mean["probabilities"]} if with_probabilities else {}
            return {**self._run("decide", mean), **extras}

        return self._in_tiles(image, predict_tile)

    def scores(self, image: np.ndarray) -> Prediction:
        """Runs `scores` on uint8 RGB [H, W, 3], and returns maps at the working size."""
        size = images.working_shape(image.shape, self.metadata.working_size)
        return self._run("scores", {"image": images.resize(image, size), "scale": 1.0})

    def decide(self, scores: Prediction, size: Sequence[int], labels_only: bool) -> Prediction:
        """Turns such scores into what `predict` returns for an image of this height and width."""
        skip = self.output_type.OPTIONAL_OUTPUTS if labels_only else ()
        if not self.output_type.HAS_MASK:
            return self._run("decide", scores, skip)
        own_height = len(scores["probabilities"])
        height, width = images.working_shape(size, 2 * min(scores["probabilities"].shape[:2]))
        enlarged = {
            name: cv2.resize(maps, (width, height)).reshape(height, width, -1)
            for name, maps in scores.items()
        }
        if "offsets" in enlarged:  # They are in pixels.
            enlarged["offsets"] *= height / own_height
        decided = self._run("decide", enlarged, skip)
        decided["labels"] = decided["labels"].astype(np.uint8)
        return {
            name: images.resize_labels(maps, (size[0], size[1])) for name, maps in decided.items()
        }

    def probabilities_and_features(
        self, image: np.ndarray
    ) -> Tuple[np.ndarray, Optional[np.ndarray]]:
        """Returns the class probabilities for an image of one tile, and any frozen features."""
        inputs = self._score_inputs(image, 1.0)
        return self._run("scores", inputs)["probabilities"], inputs.get("features")

    def _run(
        self, signature: str, inputs: Mapping[str, Any], skip: Collection[str] = ()
    ) -> Prediction:
        """Runs a signature on a batch of one."""
        batch = {name: value[None] if np.ndim(value) else value for name, value in inputs.items()}
        return {name: value[0] for name, value in self.engine.run(signature, batch, skip).items()}

    def _backbone_features(self, image: np.ndarray, scale: float) -> np.ndarray:
        owner = self.backbone_owner() if self.backbone_owner else self
        return owner._run("features", {"image": image, "scale": scale})["features"].astype(
            np.float16
        )

    def _score_inputs(self, image: np.ndarray, scale: float) -> Dict[str, Any]:
        inputs: Dict[str, Any] = {"image": image, "scale": scale}
        if self.metadata.features:
            cache = feature_cache.FeatureCache(
                self.metadata.features, self._backbone_features, self.engine.arithmetic
            )
            inputs["features"] = cache(image, scale)
        return inputs

    def _in_tiles(
        self, image: np.ndarray, predict_tile: Callable[[np.ndarray], Prediction]
    ) -> Prediction:
        resized = images.resize(image, tiles.input_shape(image.shape, self.metadata.working_size))
        return self.output_type.predict_in_tiles(resized, predict_tile, image.shape[:2])
