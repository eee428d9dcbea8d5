"""Caches a frozen backbone's features on disk, so that each view of an image is encoded once.

An entry is a .npy file followed by the CRC-32 of that file, which NumPy ignores.
"""

import contextlib
import hashlib
import io
import zlib
from pathlib import Path
from typing import Any, Callable, Dict, Hashable, Mapping, NamedTuple, Optional, Tuple

import numpy as np

from naive_student.base import files
from naive_student.base.compat import tf
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks.model import Model

_MIN_FREE_DISK_BYTES = 2 << 30
_CHECKSUM_BYTES = 4
TENSORFLOW = "TensorFlow, fp32"  # The arithmetic that others are checked against.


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
        arithmetic: str = TENSORFLOW,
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
        pixels_digest = hashlib.sha256(np.ascontiguousarray(image).data).hexdigest()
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
