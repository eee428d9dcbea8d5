"""Keeps every frame's patches in a temporary file, so that memory does not grow with them."""

import contextlib
import tempfile
from typing import IO, Iterable, Iterator, NamedTuple, Optional

import numpy as np

_DIMENSIONS = 128  # Features are shortened to this by a random projection.


class Patches(NamedTuple):
    """One frame, as the backbone and the model see it.

    Attributes:
      features: [patches, channels].
      probabilities: [patches, classes]. Without a model there are no classes.
    """

    features: np.ndarray
    probabilities: np.ndarray


class PatchFile:
    """Yields the frames again and again, with short, centred features of length 1.

    Attributes:
      frame_count: How many there are.
      patch_count: In all of them.
    """

    def __init__(self, stream: IO[bytes], frames: Iterable[Patches]) -> None:
        self._stream, self._sum = stream, np.zeros(_DIMENSIONS)
        self.frame_count = self.patch_count = 0
        projection: Optional[np.ndarray] = None
        for features, probabilities in frames:
            if projection is None:
                shape = features.shape[1], _DIMENSIONS
                projection = np.random.RandomState(0).normal(0, shape[0] ** -0.5, shape)
            short = features.astype(np.float32) @ projection.astype(np.float32)
            np.save(stream, np.column_stack([short, probabilities]).astype(np.float16))
            self._sum += short.sum(axis=0)
            self.frame_count += 1
            self.patch_count += len(short)

    def __iter__(self) -> Iterator[Patches]:
        mean = (self._sum / self.patch_count).astype(np.float32)
        self._stream.seek(0)
        for _ in range(self.frame_count):
            table = np.load(self._stream).astype(np.float32)
            yield Patches(unit(table[:, :_DIMENSIONS] - mean), table[:, _DIMENSIONS:])

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Returns some patches' features, by their ascending indices among all frames' patches."""
        parts, start = [], 0
        for features, _ in self:
            first, last = np.searchsorted(indices, [start, start + len(features)])
            parts.append(features[indices[first:last] - start])
            start += len(features)
        return np.concatenate(parts)


@contextlib.contextmanager
def written(frames: Iterable[Patches]) -> Iterator[PatchFile]:
    """Goes through the frames once, and yields their file."""
    with tempfile.TemporaryFile() as stream:
        yield PatchFile(stream, frames)


def unit(points: np.ndarray) -> np.ndarray:
    """Scales each row to a length of 1."""
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9)
