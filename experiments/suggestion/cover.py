"""Picks the frames that add most to what the labelled ones cover.

The patches of all frames are clustered into visual words. A frame gains by each patch of a word
that few labelled patches have. With a model, doubtful patches count for more.
"""

import tempfile
from typing import IO, Iterable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

_WORDS = 400
_DIMENSIONS = 128  # Features are shortened to this by a random projection.
_SAMPLED_PATCHES = 30_000
_ITERATIONS = 15


class Patches(NamedTuple):
    """One frame, as the backbone and the model see it.

    Attributes:
      features: [patches, channels].
      doubt: [patches], from 0 to 1. None without a model.
    """

    features: np.ndarray
    doubt: Optional[np.ndarray] = None


class Histogram(NamedTuple):
    """For each word, float32 [words]: its share of a frame's patches, and that share by doubt."""

    shares: np.ndarray
    weighted: np.ndarray


class Pick(NamedTuple):
    """A chosen frame's position, and its share of words that were rare until it was chosen."""

    position: int
    new_share: float


def histograms(frames: Iterable[Patches]) -> List[Histogram]:
    """Finds the words, and counts them in each frame.

    Memory holds only a sample of the patches. All of them wait in a temporary file.
    """
    random, sample, count = np.random.RandomState(0), _Sample(), 0
    with tempfile.TemporaryFile() as stream:
        for features, doubt in frames:
            if count == 0:
                projection = random.randn(features.shape[1], _DIMENSIONS).astype(np.float32)
            short = features.astype(np.float32) @ (projection / np.sqrt(features.shape[1]))
            weights = np.ones(len(short)) if doubt is None else doubt
            np.save(stream, np.column_stack([short, weights]).astype(np.float16))
            sample.add(short, random)
            count += 1
        points = sample.points()
        mean = points.mean(axis=0)
        words = _k_means(_unit(points - mean), random)
        return [_count(short, weights, mean, words) for short, weights in _stored(stream, count)]


def choose(candidates: Sequence[Histogram], labeled: Sequence[Histogram], count: int) -> List[Pick]:
    """Picks up to `count` candidates one after another, each the best beside those before."""
    shares, weighted = (np.array(rows) for rows in zip(*candidates))
    # Its root, as doubt in full favours frames that are only cluttered over those that are new.
    weights = np.sqrt(weighted / np.maximum(shares, 1e-9))
    covered = np.sum([np.zeros(shares.shape[1]), *(frame.shares for frame in labeled)], axis=0)
    # Half of the share that a word has of an average frame. Each further patch of it adds less.
    unit = 0.5 / shares.shape[1]
    picks: List[Pick] = []
    for _ in range(min(count, len(candidates))):
        gains = (weights * np.log1p(shares / (covered + unit))).sum(axis=1)
        gains[[pick.position for pick in picks]] = -1
        best = int(gains.argmax())
        picks.append(Pick(best, float(shares[best][shares[best] > covered].sum())))
        covered += shares[best]
    return picks


class _Sample:
    """An even sample of a stream of points: those that have drawn the lowest random keys."""

    def __init__(self) -> None:
        self._points: List[np.ndarray] = []
        self._keys: List[np.ndarray] = []
        self._count, self._highest_key = 0, 1.0

    def add(self, points: np.ndarray, random: np.random.RandomState) -> None:
        keys = random.rand(len(points))
        self._points.append(points[keys < self._highest_key])
        self._keys.append(keys[keys < self._highest_key])
        self._count += len(self._keys[-1])
        if self._count > 1.25 * _SAMPLED_PATCHES:
            self.points()

    def points(self) -> np.ndarray:
        """Returns the sample, and forgets all other points."""
        keys = np.concatenate(self._keys)
        kept = keys.argsort()[:_SAMPLED_PATCHES]
        self._points, self._keys = [np.concatenate(self._points)[kept]], [keys[kept]]
        self._count, self._highest_key = len(kept), keys[kept[-1]]
        return self._points[0]


def _unit(points: np.ndarray) -> np.ndarray:
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9)


def _k_means(points: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Clusters points of length 1 by their angles, and returns the centres."""
    centres = points[random.permutation(len(points))[:_WORDS]]
    for _ in range(_ITERATIONS):
        sums = 1e-6 * centres  # An empty cluster stays where it is.
        for part in np.array_split(points, 8):
            np.add.at(sums, (part @ centres.T).argmax(axis=1), part)
        centres = _unit(sums)
    return centres


def _stored(stream: IO[bytes], count: int) -> Iterator[Tuple[np.ndarray, np.ndarray]]:
    stream.seek(0)
    for _ in range(count):
        table = np.load(stream).astype(np.float32)
        yield table[:, :-1], table[:, -1]


def _count(
    short: np.ndarray, weights: np.ndarray, mean: np.ndarray, words: np.ndarray
) -> Histogram:
    nearest = ((short - mean) @ words.T).argmax(axis=1)
    shares, weighted = (
        np.bincount(nearest, each, len(words)).astype(np.float32) / len(short)
        for each in (None, weights)
    )
    return Histogram(shares, weighted)
