"""Picks, one after another, the frames that add most to what the labelled ones cover.

In both ways, a `PatchFile` has the candidates first, and then the labelled frames.
"""

import itertools
from typing import IO, Iterable, Iterator, List, NamedTuple, Optional

import numpy as np

_DIMENSIONS = 128  # Features are shortened to this by a random projection.

_WORDS, _PATCHES_FOR_WORDS, _ITERATIONS = 400, 30_000, 15
_DOUBTFUL_PATCHES = 4000
_RAREST_SHARE = 0.001  # A class that is predicted less often weighs no more.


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


def unit(points: np.ndarray) -> np.ndarray:
    """Scales each row to a length of 1."""
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9)


class Pick(NamedTuple):
    """A chosen candidate's position, and a share that tells what it adds."""

    position: int
    share: float


def of_variety(frames: PatchFile, candidate_count: int, count: int) -> List[Pick]:
    """Covers all that the footage holds, with no model.

    The patches are clustered into visual words, and each pick adds most to the logarithms of the
    words' counts. Its `share` is that of its own patches whose words were rare until then.
    """
    random = np.random.RandomState(0)
    sample = frames.take(np.unique(random.randint(frames.patch_count, size=_PATCHES_FOR_WORDS)))
    words = _k_means(sample, random)
    all_shares = np.array(
        [
            np.bincount((features @ words.T).argmax(axis=1), minlength=len(words)) / len(features)
            for features, _ in frames
        ]
    )
    shares, covered = all_shares[:candidate_count], all_shares[candidate_count:].sum(axis=0)
    smoothing = 0.5 / len(words)  # Half of what a word has of an average frame.
    picks: List[Pick] = []
    for _ in range(min(count, candidate_count)):
        best = _best(np.log1p(shares / (covered + smoothing)).sum(axis=1), picks)
        picks.append(Pick(best, float(shares[best][shares[best] > covered].sum())))
        covered += shares[best]
    return picks


def of_doubt(frames: PatchFile, candidate_count: int, count: int) -> List[Pick]:
    """Covers what a model is unsure of.

    Patches are drawn by their doubt and by the rarity of their classes, as mIoU weighs all classes
    alike. Each pick brings those closest to some labelled or chosen patch, so a frame like an
    earlier one gains little. Its `share` is that of the drawn patches for which it is the closest.
    """

    def probabilities() -> Iterator[np.ndarray]:
        return (each.probabilities for each in itertools.islice(frames, candidate_count))

    class_shares = np.mean([each.mean(axis=0) for each in probabilities()], axis=0)
    rarity = 1 / (class_shares + _RAREST_SHARE)
    weights = np.concatenate([(1 - each.max(axis=1)) * (each @ rarity) for each in probabilities()])
    weights = np.nan_to_num(weights.astype(np.float64)).clip(1e-6)
    drawn = np.random.RandomState(0).choice(
        len(weights), _DOUBTFUL_PATCHES, p=weights / weights.sum()
    )
    doubtful = frames.take(np.sort(drawn))
    similarities = np.empty((frames.frame_count, len(doubtful)), np.float16)
    for row, (features, _) in zip(similarities, frames):
        row[:] = (features @ doubtful.T).max(axis=0)
    closest = similarities[candidate_count:].max(axis=0, initial=0).astype(np.float32)
    picks: List[Pick] = []
    for _ in range(min(count, candidate_count)):
        gains = [np.maximum(row - closest, 0).sum() for row in similarities[:candidate_count]]
        best = _best(np.array(gains), picks)
        picks.append(Pick(best, float(np.mean(similarities[best] > closest))))
        closest = np.maximum(closest, similarities[best])
    return picks


def _best(gains: np.ndarray, picks: List[Pick]) -> int:
    gains[[pick.position for pick in picks]] = -1
    return int(gains.argmax())


def _k_means(points: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Clusters points of length 1 by their angles, and returns the centres."""
    centres = points[random.permutation(len(points))[:_WORDS]]
    for _ in range(_ITERATIONS):
        sums = 1e-6 * centres  # An empty cluster stays where it is.
        for part in np.array_split(points, 8):
            np.add.at(sums, (part @ centres.T).argmax(axis=1), part)
        centres = unit(sums)
    return centres
