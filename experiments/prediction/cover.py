"""Picks, one after another, the frames that add most to what the labelled ones cover.

In both ways, a `PatchFile` has the candidates first, and then the labelled frames.
"""

import itertools
from typing import IO, Callable, Iterable, Iterator, List, NamedTuple, Optional, Sequence

import numpy as np

_DIMENSIONS = 128  # Features are shortened to this by a random projection.

_WORDS, _PATCHES_FOR_WORDS, _ITERATIONS = 400, 30_000, 15
_DOUBTFUL_PATCHES = 4000
_LEAST_SHARE = 0.01  # A pick with less adds nothing to speak of.
_RAREST_SHARE = 0.001  # A class that is predicted less often weighs no more.


class Patches(NamedTuple):
    """One frame, as the backbone and the model see it.

    Attributes:
      features: [patches, channels].
      probabilities: [patches, classes]. Without a model there are no classes.
      weights: [patches], for how much each counts. None is 1 for all.
    """

    features: np.ndarray
    probabilities: np.ndarray
    weights: Optional[np.ndarray] = None


class PatchFile:
    """Yields the frames again and again, with short, centred features of length 1.

    Attributes:
      frame_count: How many there are.
      patch_count: In all of them.
      weights: Of each frame's patches.
    """

    def __init__(self, stream: IO[bytes], frames: Iterable[Patches]) -> None:
        self._stream, self._sum = stream, np.zeros(_DIMENSIONS)
        self.frame_count = self.patch_count = 0
        projection: Optional[np.ndarray] = None
        self.weights: List[np.ndarray] = []
        for features, probabilities, weights in frames:
            self.weights.append(np.ones(len(features), np.float32) if weights is None else weights)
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
        for features, *_ in self:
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

    @property
    def adds_little(self) -> bool:
        """Whether the earlier ones cover it."""
        return self.share < _LEAST_SHARE


# From a picked candidate's position to a factor for the gain of each, as for nearness in time.
Novelty = Callable[[int], np.ndarray]


def of_variety(
    frames: PatchFile,
    candidate_count: int,
    count: int,
    novelty: Optional[Novelty] = None,
    taken: Sequence[int] = (),
) -> List[Pick]:
    """Covers all that the footage holds, with no model.

    The patches are clustered into visual words, and each pick adds most to the logarithms of the
    words' counts. Its `share` is that of its own patches whose words were rare until then.

    Args:
      frames: The candidates, and then the labelled frames.
      candidate_count: How many of them are candidates.
      count: The most to pick.
      novelty: Spreads the picks.
      taken: Candidates that count as picked already.
    """
    random, weights = np.random.RandomState(0), np.concatenate(frames.weights).astype(float) + 1e-9
    drawn = random.choice(len(weights), _PATCHES_FOR_WORDS, p=weights / weights.sum())
    words = _k_means(frames.take(np.unique(drawn)), random)
    all_shares = np.array(
        [
            np.bincount((features @ words.T).argmax(axis=1), own, len(words)) / len(features)
            for (features, *_), own in zip(frames, frames.weights)
        ]
    )
    shares, covered = all_shares[:candidate_count], all_shares[candidate_count:].sum(axis=0)
    smoothing = 0.5 / len(words)  # Half of what a word has of an average frame.

    def gains() -> np.ndarray:
        return np.log1p(shares / (covered + smoothing)).sum(axis=1)

    def take(position: int) -> float:
        own = shares[position]
        rare = own[own > covered].sum() / max(own.sum(), 1e-9)
        covered[:] += own
        return rare

    return _greedy(gains, take, count, novelty, taken)


def of_doubt(
    frames: PatchFile,
    candidate_count: int,
    count: int,
    novelty: Optional[Novelty] = None,
    taken: Sequence[int] = (),
) -> List[Pick]:
    """Covers what a model is unsure of. The arguments are those of `of_variety`.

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
    weights *= np.concatenate(frames.weights[:candidate_count]) + 1e-9
    drawn = np.random.RandomState(0).choice(
        len(weights), _DOUBTFUL_PATCHES, p=weights / weights.sum()
    )
    doubtful = frames.take(np.sort(drawn))
    similarities = np.empty((frames.frame_count, len(doubtful)), np.float16)
    for row, (features, *_) in zip(similarities, frames):
        row[:] = (features @ doubtful.T).max(axis=0)
    closest = similarities[candidate_count:].max(axis=0, initial=0).astype(np.float32)
    has_weight = np.array([own.any() for own in frames.weights[:candidate_count]])

    def gains() -> np.ndarray:
        rows = similarities[:candidate_count]
        return has_weight * np.array([np.maximum(row - closest, 0).sum() for row in rows])

    def take(position: int) -> float:
        share = has_weight[position] * np.mean(similarities[position] > closest)
        np.maximum(closest, similarities[position], out=closest)
        return share

    return _greedy(gains, take, count, novelty, taken)


def _greedy(
    gains: Callable[[], np.ndarray],
    take: Callable[[int], float],
    count: int,
    novelty: Optional[Novelty],
    taken: Sequence[int],
) -> List[Pick]:
    """Takes the candidate with the highest gain, again and again. Those that add little go last."""
    log_factors, picks = np.zeros(len(gains())), []
    for turn in range(min(len(taken) + count, len(log_factors))):
        is_new = turn >= len(taken)
        best = int((np.log(gains() + 1e-30) + log_factors).argmax()) if is_new else taken[turn]
        picks.append(Pick(best, float(take(best))))
        log_factors += np.log(novelty(best)) if novelty else 0
        log_factors[best] = -np.inf
    return sorted(picks[len(taken) :], key=lambda pick: pick.adds_little)


def _k_means(points: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Clusters points of length 1 by their angles, and returns the centres."""
    centres = points[random.permutation(len(points))[:_WORDS]]
    for _ in range(_ITERATIONS):
        sums = 1e-6 * centres  # An empty cluster stays where it is.
        for part in np.array_split(points, 8):
            np.add.at(sums, (part @ centres.T).argmax(axis=1), part)
        centres = unit(sums)
    return centres
