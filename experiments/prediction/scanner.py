"""Looks at frames: a frozen backbone gives their patches' features, and a model its doubt."""

from pathlib import Path
from typing import NamedTuple, Optional, Tuple

import gin
import numpy as np

from naive_student.estimators.inference import feature_cache
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.networks import hub
from naive_student.estimators.training import pretrained
from naive_student.experiments.console import Console
from naive_student.experiments.planning import planner
from naive_student.experiments.prediction.cover import Patches
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns import records, spec
from naive_student.input_fns.media import images, tiles

_UNSURE_BELOW = 0.8  # Of the confidence.
_SIMILAR_LATENCY = 1.5
_POINTS_PER_SIDE = 4  # Of a patch, at which the probabilities are read.


class Doubt(NamedTuple):
    """The share of a frame that the model is unsure of, and what it mostly takes that for."""

    share: float
    class_name: str


def fastest_round(model: Path) -> Optional[str]:
    """Returns a run's last round of those that are about the fastest, or None for an export."""
    run = RunDir(model)
    if not (run.marker.exists() and run.results.exists()):
        return None
    rounds = [
        result
        for result in run.read_results().rounds
        if not result.control_of and result.ms_per_image is not None
    ]
    limit = _SIMILAR_LATENCY * min((result.ms_per_image or 0 for result in rounds), default=0)
    return next((each.name for each in rounds[::-1] if (each.ms_per_image or 0) <= limit), None)


class Scanner:
    """Takes the model's own features if it has a frozen backbone, and else those of `quick`."""

    def __init__(self, predictor: Optional[Predictor], side: int, console: Console) -> None:
        """`side` is the shorter side of the frames."""
        self._predictor, self._side, self._console = predictor, side, console
        self._features: Optional[feature_cache.FeatureCache] = None

    def scan(self, image: np.ndarray) -> Tuple[Patches, Optional[Doubt]]:
        """Takes uint8 RGB [H, W, 3], and leaves its features in the cache."""
        image = images.resize(image, images.working_shape(image.shape, self._side))
        shrinking = (tiles.MAX_PIXELS / (image.shape[0] * image.shape[1])) ** 0.5
        if shrinking < 1:  # A panorama.
            height, width = (max(1, int(shrinking * length)) for length in image.shape[:2])
            image = images.resize(image, (height, width))
        probabilities, features = np.zeros(0), None
        if self._predictor:
            probabilities, features = self._predictor.probabilities_and_features(image)
        if features is None:
            self._features = self._features or self._features_of_quick(image)
            features = self._features(image)
        rows, columns, channels = features.shape
        # A classifier's one answer holds for every point.
        as_map = probabilities if probabilities.ndim == 3 else probabilities[None, None]
        points = images.resize_labels(as_map, (_POINTS_PER_SIDE * rows, _POINTS_PER_SIDE * columns))
        cells = points.reshape(rows, _POINTS_PER_SIDE, columns, _POINTS_PER_SIDE, points.shape[2])
        patches = Patches(
            np.reshape(features, (rows * columns, channels)),
            cells.mean(axis=(1, 3)).reshape(rows * columns, points.shape[2]),
        )
        if not self._predictor:
            return patches, None
        is_unsure = points.max(axis=2) < _UNSURE_BELOW
        commonest = np.bincount(points[is_unsure].argmax(axis=1), minlength=1).argmax()
        name = self._predictor.metadata.classes[commonest].name
        return patches, Doubt(float(is_unsure.mean()), name)

    def _features_of_quick(self, image: np.ndarray) -> feature_cache.FeatureCache:
        plan = planner.plans()[0]
        # The backbone depends on nothing of the data but its size.
        stand_in = records.Record("", "", (self._side, self._side), "", pixels=[1])
        data = records.Data([spec.BACKGROUND], self._side, True, [stand_in], [])
        with gin.config_scope(plan.scope):
            model = plan.model(data)
            path = hub.fetch(str(model.network.backbone.pretrained()), self._console.say)
            weights = pretrained.read(model.network.backbone, path)
            cost = model.summary().multiply_adds_of_image(self._side)
            return plan.runtime.load_backbone(model, weights, cost, image, self._console.say)
