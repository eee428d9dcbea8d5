"""Computes a frozen backbone's features for training, on the fast engine where it may."""

import dataclasses
import functools
import gc
import threading
from typing import Callable, Dict, Mapping, Optional

import gin
import numpy as np

from naive_student.base import files
from naive_student.base.compat import tf
from naive_student.estimators.inference import engines, feature_cache, openvino_graph
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks.model import Model
from naive_student.input_fns.media import cache

# The norm of the difference from TensorFlow's features, over the norm of those.
_MAX_RELATIVE_ERROR = {openvino_graph.FP32: 0.002, openvino_graph.BF16: 0.08}

# From a batch of images and a scale to a batch of features.
_Encoder = Callable[[np.ndarray, np.float32], np.ndarray]


@dataclasses.dataclass(frozen=True)
class _Check:
    relative_error: float


class BackboneRunner:
    """Runs a model's backbone alone, from any thread. It builds nothing until it is needed.

    Attributes:
      arithmetic: The library and the precision that it computes in.
    """

    def __init__(
        self, model: Model, weights: Mapping[str, np.ndarray], config: tf.ConfigProto
    ) -> None:
        """Takes the backbone's weights by variable name, and a session config, which it changes."""
        self.arithmetic = feature_cache.TENSORFLOW
        self._model = model
        self._weights = weights
        self._config = config
        # In the caller's thread: an input thread that waited for the shared pool would deadlock.
        config.inter_op_parallelism_threads = -1
        # Another thread has no gin scope, and could build a graph that is not the cache key's.
        self._gin_scope = gin.current_scope()
        self._precision: Optional[str] = None  # OpenVINO's. None is TensorFlow.
        self._encoders: Dict[Optional[str], _Encoder] = {}
        self._lock = threading.Lock()

    def use_fast_engine(self, key: str, image: np.ndarray) -> None:
        """Switches to the fastest precision whose features are close to TensorFlow's.

        Args:
          key: The backbone's `cache_key`, under which the check's result is remembered.
          image: A real one to check on, uint8 RGB [H, W, 3].

        Raises:
          Unavailable: If there is none. TensorFlow then stays in use.
        """
        expected = functools.lru_cache()(lambda: self._reference_features(image))
        for precision in openvino_graph.precisions():
            arithmetic = openvino_graph.arithmetic(precision)
            check = cache.load_or_make(
                "precision_checks",
                files.digest_of(key, arithmetic),
                _Check,
                lambda: _compare(expected(), self._encode(precision, image, 1.0)),  # noqa: B023
            )
            if check.relative_error <= _MAX_RELATIVE_ERROR[precision]:
                self._precision, self.arithmetic = precision, arithmetic
                return
        raise openvino_graph.Unavailable(
            f"OpenVINO failed its check: its features are off by {check.relative_error:.1%}"
        )

    def __call__(self, image: np.ndarray, scale: float) -> np.ndarray:
        """Computes what `FeatureCache.__call__` returns."""
        return self._encode(self._precision, image, scale)

    def _reference_features(self, image: np.ndarray) -> np.ndarray:
        with self._lock, gin.config_scope(self._gin_scope):
            config = engines.without_rewrites(self._config)
            features = _encode_one(self._build(None, config), image, 1.0)
        gc.collect()  # That graph holds copies of the weights, and cycles keep it alive.
        return features

    def _encode(self, precision: Optional[str], image: np.ndarray, scale: float) -> np.ndarray:
        with self._lock, gin.config_scope(self._gin_scope):
            if precision not in self._encoders:
                self._encoders[precision] = self._build(precision, self._config)
            return _encode_one(self._encoders[precision], image, scale)

    def _build(self, precision: Optional[str], config: tf.ConfigProto) -> _Encoder:
        with tf.Graph().as_default() as graph, layers.as_constants(self._weights):
            image, scale, features = feature_cache.build_encoder(self._model)
            if precision is None:
                return tf.Session(config=config).make_callable(features, [image, scale])
        compiled = openvino_graph.CompiledGraph(
            graph.as_graph_def(add_shapes=True),
            {"image": image.op.name, "scale": scale.op.name},
            {"features": features.op.name},
            precision,
            config.intra_op_parallelism_threads,
        )
        return lambda images, zoom: compiled({"image": images, "scale": zoom})["features"]


def _encode_one(encoder: _Encoder, image: np.ndarray, scale: float) -> np.ndarray:
    return encoder(image[None], np.float32(scale))[0]


def _compare(expected: np.ndarray, actual: np.ndarray) -> _Check:
    expected, actual = expected.astype(np.float32), actual.astype(np.float32)
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    return _Check(float(error) if np.isfinite(error) else 1.0)
