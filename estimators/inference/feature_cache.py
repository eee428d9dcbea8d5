"""A frozen backbone's features, computed once for each view of an image and kept in the cache."""

import contextlib
import dataclasses
import hashlib
import threading
from pathlib import Path
from typing import Callable, Mapping, Optional

import numpy as np

from naive_student import files
from naive_student.compat import tf
from naive_student.estimators.networks import layers, network
from naive_student.estimators.tasks.model import Model

_SPARE_DISK_BYTES = 2 << 30

Compute = Callable[[np.ndarray, float], np.ndarray]


def cache_key(model: Model, weights: Mapping[str, np.ndarray]) -> Optional[str]:
    """Returns a digest of all that the features depend on, or None if the backbone trains."""
    backbone = model.network.backbone
    if not backbone.frozen_stride():
        return None
    digest = hashlib.sha256()
    for name in sorted(name for name in weights if name.startswith(f"{network.BACKBONE}/")):
        digest.update(name.encode() + weights[name].tobytes())
    return files.digest_of(
        type(backbone).__qualname__,
        backbone.frozen_stride(),
        model.domain.working_size,
        digest.hexdigest(),
    )


@dataclasses.dataclass(frozen=True)
class FeatureCache:
    """The features of one backbone, by the pixels that it saw. A nearly full disk keeps no more."""

    key: str
    compute: Compute

    def _path(self, image: np.ndarray, scale: float) -> Path:
        pixels = hashlib.sha256(np.ascontiguousarray(image).data).hexdigest()
        view = files.digest_of(self.key, pixels, image.shape, float(scale))
        return files.cache_path("features", view, ".npy")

    def __call__(self, image: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """Takes uint8 [H, W, 3]. Returns float16 [rows, columns, channels]."""
        path = self._path(image, scale)
        with contextlib.suppress(OSError, ValueError, EOFError):
            return np.load(path, mmap_mode="r")
        found = self.compute(image, scale)
        if files.free_bytes(path) > _SPARE_DISK_BYTES:
            with files.replacing(path) as temporary, open(temporary, "wb") as stream:
                np.save(stream, found)
        return found


class BackboneRunner:
    """Runs a model's backbone alone, from any thread. It builds nothing until it is needed."""

    def __init__(
        self, model: Model, weights: Mapping[str, np.ndarray], config: tf.ConfigProto
    ) -> None:
        self._model = model
        self._weights = weights
        self._config = config
        # In the caller's thread: an input thread that waited for the shared pool would deadlock.
        config.inter_op_parallelism_threads = -1
        self._run: Optional[Callable] = None
        self._lock = threading.Lock()

    def __call__(self, image: np.ndarray, scale: float) -> np.ndarray:
        with self._lock:
            if self._run is None:
                with tf.Graph().as_default(), layers.as_constants(self._weights):
                    pixels = tf.placeholder(tf.uint8, [1, None, None, 3])
                    zoom = tf.placeholder(tf.float32, [])
                    encoded = self._model.network.encode(self._model.resized(pixels, zoom))
                    self._run = tf.Session(config=self._config).make_callable(
                        encoded, [pixels, zoom]
                    )
            return self._run(image[None], np.float32(scale))[0]
