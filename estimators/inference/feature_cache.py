"""Caches a frozen backbone's features on disk, so that each view of an image is encoded once.

An entry is a .npy file followed by the CRC-32 of that file, which NumPy ignores.
"""

import contextlib
import hashlib
import io
import threading
import zlib
from pathlib import Path
from typing import Any, Callable, Mapping, Optional, Set, Tuple

import gin
import numpy as np

from naive_student import files
from naive_student.compat import tf
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks.model import Model

_MIN_FREE_DISK_BYTES = 2 << 30
_CHECKSUM_BYTES = 4


def _build_encoder(model: Model) -> Tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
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
        _build_encoder(model)
    graph_def = graph.as_graph_def()
    for node in graph_def.node:
        # These are TensorFlow's own notes, and one counts the custom gradients of the process.
        for name in [name for name in node.attr if name.startswith("_")]:
            del node.attr[name]
    digest.update(graph_def.SerializeToString(deterministic=True))
    return digest.hexdigest()


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES, "little")


class FeatureCache:
    """The features of one backbone, looked up by the pixels that it saw.

    A damaged entry is computed again. Nothing more is stored on a disk that is nearly full.
    """

    def __init__(self, key: str, compute: Callable[[np.ndarray, float], np.ndarray]) -> None:
        """Takes the backbone's `cache_key`, and a function like `__call__` for what is missing."""
        self._key = key
        self._compute = compute
        # An entry is verified only once, so that later crops read no more than their part of it.
        self._verified: Set[str] = set()

    def __call__(self, image: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """Returns an image's features, from the cache if they are there.

        Args:
          image: uint8 RGB [H, W, 3].
          scale: A multiple of the working size.

        Returns:
          float16 [rows, columns, channels], which may be read-only.
        """
        pixels_digest = hashlib.sha256(np.ascontiguousarray(image).data).hexdigest()
        view_key = files.digest_of(self._key, pixels_digest, image.shape, float(scale))
        path = files.cache_path("features", view_key, ".npy")
        with contextlib.suppress(OSError, ValueError, EOFError):
            if path.name in self._verified or _is_intact(path):
                self._verified.add(path.name)
                return np.load(path, mmap_mode="r")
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


class BackboneRunner:
    """Runs a model's backbone alone, from any thread. It builds nothing until it is needed."""

    def __init__(
        self, model: Model, weights: Mapping[str, np.ndarray], config: tf.ConfigProto
    ) -> None:
        """Takes the backbone's weights by variable name, and a session config, which it changes."""
        self._model = model
        self._weights = weights
        self._config = config
        # In the caller's thread: an input thread that waited for the shared pool would deadlock.
        config.inter_op_parallelism_threads = -1
        # Another thread has no gin scope, and could build a graph that is not the cache key's.
        self._gin_scope = gin.current_scope()
        self._run: Optional[Callable] = None
        self._lock = threading.Lock()

    def __call__(self, image: np.ndarray, scale: float) -> np.ndarray:
        """Computes what `FeatureCache.__call__` returns."""
        with self._lock, gin.config_scope(self._gin_scope):
            if self._run is None:
                with tf.Graph().as_default(), layers.as_constants(self._weights):
                    *inputs, features = _build_encoder(self._model)
                    self._run = tf.Session(config=self._config).make_callable(features, inputs)
            return self._run(image[None], np.float32(scale))[0]
