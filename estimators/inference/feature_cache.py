"""Caches a frozen backbone's features on disk, so that each view of an image is encoded once.

An entry is a .npy file followed by the CRC-32 of that file, which NumPy ignores.
"""

import contextlib
import functools
import gc
import hashlib
import io
import threading
import zlib
from pathlib import Path
from typing import Any, Callable, Dict, Hashable, Mapping, NamedTuple, Optional, Tuple

import gin
import numpy as np

from naive_student.base import files
from naive_student.base.compat import tf
from naive_student.estimators.inference import engines, openvino_graph
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks.model import Model
from naive_student.input_fns.media import cache

# The norm of the difference from TensorFlow's features, over the norm of those.
_MAX_RELATIVE_ERROR = {openvino_graph.FP32: 0.002, openvino_graph.BF16: 0.08}

# From a batch of images and a scale to a batch of features.
_Encoder = Callable[[np.ndarray, np.float32], np.ndarray]

_MIN_FREE_DISK_BYTES = 2 << 30
_CHECKSUM_BYTES = 4


class BackboneRunner:
    """Runs a model's backbone alone, from any thread. It builds nothing until it is needed.

    Attributes:
      arithmetic: The library and the precision that it computes in.
    """

    def __init__(
        self, model: Model, weights: Mapping[str, np.ndarray], config: tf.ConfigProto
    ) -> None:
        """Takes the backbone's weights by variable name, and a session config, which it changes."""
        self.arithmetic = engines.TENSORFLOW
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
            error = cache.load_or_make(
                "feature_errors",
                files.digest_of(key, arithmetic),
                float,
                lambda: _compare(expected(), self._encode(precision, image, 1.0)),  # noqa: B023
            )
            if error <= _MAX_RELATIVE_ERROR[precision]:
                self._precision, self.arithmetic = precision, arithmetic
                return
        raise openvino_graph.Unavailable(
            f"OpenVINO failed its check: its features are off by {error:.1%}"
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
            image, scale, features = build_encoder(self._model)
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


def _compare(expected: np.ndarray, actual: np.ndarray) -> float:
    expected, actual = expected.astype(np.float32), actual.astype(np.float32)
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    return float(error) if np.isfinite(error) else 1.0


def build_encoder(model: Model) -> Tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns placeholders for one image and its scale, and the features that they give."""
    image = tf.placeholder(tf.uint8, [1, None, None, 3])
    scale = tf.placeholder(tf.float32, [])
    return image, scale, model.network.encode(model.resized(image, scale))


def cache_key(model: Model, weights: Mapping[str, np.ndarray]) -> Optional[str]:
    """Returns a digest of all that the features depend on, or None if the backbone trains.

    It is taken of the graph from image to features, and of the weights that this graph reads. So
    it covers any setting, file or code that shapes a backbone, and no path.

    Args:
      model: Its decoder and task do not count.
      weights: At least the backbone's, by variable name.
    """
    if not model.network.backbone.frozen_stride():
        return None
    digest = hashlib.sha256()

    def digest_weight(getter: Callable, name: str, **_: Any) -> tf.Tensor:
        digest.update(weights[name].tobytes())
        return tf.placeholder(weights[name].dtype, weights[name].shape)

    with tf.Graph().as_default() as graph, layers.custom_getter_scope(digest_weight):
        build_encoder(model)
    graph_def = graph.as_graph_def()
    for node in graph_def.node:
        # These are TensorFlow's own notes, and one counts the custom gradients of the process.
        for name in [name for name in node.attr if name.startswith("_")]:
            del node.attr[name]
    digest.update(graph_def.SerializeToString(deterministic=True))
    return digest.hexdigest()


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES, "little")


class _Entry(NamedTuple):
    """Where an array lies in its file, as parsing the header takes longer than reading a crop."""

    path: str
    offset: int
    shape: Tuple[int, ...]

    def open(self) -> np.ndarray:
        return np.asarray(np.memmap(self.path, np.float16, "r", self.offset, self.shape))


class FeatureCache:
    """The features of one backbone, looked up by the pixels that it saw.

    A damaged entry is computed again. Nothing more is stored on a disk that is nearly full.
    """

    def __init__(
        self,
        key: str,
        compute: Callable[[np.ndarray, float], np.ndarray],
        arithmetic: str = engines.TENSORFLOW,
    ) -> None:
        """Says whose features these are.

        Args:
          key: The backbone's `cache_key`.
          compute: A function like `__call__`, for what is missing.
          arithmetic: The library and the precision of `compute`. Each has entries of its own.
        """
        self._key = files.digest_of(key, arithmetic)
        self._compute = compute
        # An entry is verified only once, so that later crops read no more than their part of it.
        self._verified: Dict[Hashable, _Entry] = {}

    def __call__(self, image: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """Returns an image's features, from the cache if they are there.

        Args:
          image: uint8 RGB [H, W, 3].
          scale: A multiple of the working size.

        Returns:
          float16 [rows, columns, channels], which may be read-only.
        """
        return self.reader(image, scale)()

    def reader(self, image: np.ndarray, scale: float) -> Callable[[], np.ndarray]:
        """Returns `__call__` for one image, which must not change, so as to hash it only once."""
        pixels_digest = hashlib.sha256(np.ascontiguousarray(image).data).hexdigest()
        return functools.partial(self._read, pixels_digest, image, scale)

    def _read(self, pixels_digest: str, image: np.ndarray, scale: float) -> np.ndarray:
        view = pixels_digest, image.shape, float(scale)
        with contextlib.suppress(KeyError, OSError, ValueError):
            return self._verified[view].open()
        path = files.cache_path("features", files.digest_of(self._key, *view), ".npy")
        with contextlib.suppress(OSError, ValueError, EOFError):
            if _is_intact(path):
                stored = np.load(path, mmap_mode="r")
                self._verified[view] = _Entry(str(path), stored.offset, stored.shape)
                return stored
        features = self._compute(image, scale)
        if files.free_bytes(path) > _MIN_FREE_DISK_BYTES:
            stream = io.BytesIO()
            np.save(stream, features)
            with files.replacing(path) as temporary:
                temporary.write_bytes(stream.getvalue() + _checksum(stream.getvalue()))
        return features


def _is_intact(path: Path) -> bool:
    content = path.read_bytes()
    return content.endswith(_checksum(content[:-_CHECKSUM_BYTES]))
