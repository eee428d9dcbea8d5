"""A model that learns from strokes in closed form, within a fraction of a second.

It is a ridge regression from two things to the classes: a frozen backbone's tokens, which tell what
a region is, and filter responses, which find thin things and edges. A guided filter (He, Sun and
Tang 2010) then snaps its probabilities to the picture. The label page draws its guess, and a
network that trains on sparse labels starts from it.
"""

from typing import NamedTuple, Optional, Sequence, Tuple

import cv2
import numpy as np
from scipy import linalg

from naive_student.input_fns import spec

_LOGIT_SCALE = 8.0  # From scores, which lie near 0 and 1, to logits.
_RIDGE = 3.0
_SIGMAS = 0.8, 1.6, 3.2, 6.4  # Of the filters, in pixels.
_FILTER_GAIN = 0.1 / 64  # Against tokens of length 1.
_SNAP_RADIUS, _SNAP_EPSILON = 3, 3e-4
# Neighbouring pixels say the same, so a class has only so many samples in a square of that side.
_SAMPLES_PER_CELL, _CELL_SIDE = 3, 16
_MAX_SAMPLES = 4500  # They bound the time of a fit.


class Prior(NamedTuple):
    """Another model's answer, which the strokes then correct.

    Attributes:
      class_ids: Of the last axis.
      probabilities: float32 [h, w, classes], at any resolution.
    """

    class_ids: Sequence[int]
    probabilities: np.ndarray


class Samples(NamedTuple):
    """Labelled pixels, in an order in which any first few are spread evenly.

    Attributes:
      inputs: float32 [N, tokens + filters + 1].
      class_ids: uint8 [N].
      prior: Any prior's answer for them, with probabilities as [N, classes].
    """

    inputs: np.ndarray
    class_ids: np.ndarray
    prior: Optional[Prior]

    def at_most(self, count: int) -> "Samples":
        """Returns no more than so many, with all those of the rare classes."""
        kept = _fair_share(self.class_ids, count)
        prior = self.prior and self.prior._replace(probabilities=self.prior.probabilities[kept])
        return Samples(self.inputs[kept], self.class_ids[kept], prior)


class View:
    """One image, as the model sees it.

    Attributes:
      size: Its height and width.
      tokens: float32 [rows, columns, channels], each of length 1.
      filters: float32 [H / 2, W / 2, responses].
      grey: float32 [H / 2, W / 2, 1], from 0 to 1.
      prior: Any other model's answer.
    """

    def __init__(
        self, image: np.ndarray, features: np.ndarray, prior: Optional[Prior] = None
    ) -> None:
        """Takes uint8 RGB [H, W, 3] at the working size, and its frozen features."""
        self.size = image.shape[0], image.shape[1]
        self.tokens, self.prior = tokens_of(features), prior
        half = max(self.size[0] // 2, 1), max(self.size[1] // 2, 1)
        self._sharp_filters = _filter_responses(image)
        self.filters = _resize(self._sharp_filters, half)
        self.grey = _resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) / np.float32(255), half)

    def samples(self, labels: np.ndarray) -> Samples:
        """Takes class ids, uint8 [H, W], with 255 for what is not painted."""
        pixels = np.flatnonzero(labels != spec.VOID)
        # A hash of the place, so that one more stroke leaves the other samples as they are.
        pixels = pixels[np.argsort(pixels * 2654435761 % 2**32)]
        (rows, columns), class_ids = np.divmod(pixels, self.size[1]), labels.ravel()[pixels]
        cells = rows // _CELL_SIDE * self.size[1] + columns // _CELL_SIDE
        kept = _ranks(cells * 256 + class_ids) < _SAMPLES_PER_CELL
        rows, columns = rows[kept], columns[kept]
        places = (rows + 0.5) / self.size[0], (columns + 0.5) / self.size[1]
        ones = np.ones((len(rows), 1), np.float32)
        inputs = [_interpolate(self.tokens, *places), self._sharp_filters[rows, columns], ones]
        prior = self.prior and self.prior._replace(
            probabilities=_interpolate(self.prior.probabilities, *places)
        )
        return Samples(np.concatenate(inputs, 1), class_ids[kept], prior)


class Guess(NamedTuple):
    """The model's answer for an image.

    Attributes:
      labels: Class ids, uint8 [H, W].
      doubt: float32 [H, W]: 1 minus that class's probability.
    """

    labels: np.ndarray
    doubt: np.ndarray


class StrokeModel:
    """The solution for some samples.

    Attributes:
      class_ids: Those that it can answer with, ascending. Without any, it cannot guess.
    """

    def __init__(
        self, samples: Sequence[Samples], class_ids: Sequence[int], prior_ids: Sequence[int] = ()
    ) -> None:
        """Solves the regression.

        Args:
          samples: Of each image. Those of other classes than `class_ids` are ignored.
          class_ids: The classes that exist.
          prior_ids: Those of the prior, if the views have one.
        """
        all_ids = np.concatenate([np.uint8([]), *(each.class_ids for each in samples)])
        self.class_ids = np.intersect1d(class_ids, [*np.unique(all_ids), *prior_ids]).astype(int)
        kept = _fair_share(all_ids, _MAX_SAMPLES) & np.isin(all_ids, self.class_ids)
        self._weights: Optional[np.ndarray] = None
        if not kept.any():
            return
        parts = np.split(kept, np.cumsum([len(each.class_ids) for each in samples]))
        inputs = np.concatenate([each.inputs[own] for each, own in zip(samples, parts)])
        ids = all_ids[kept]
        targets = (ids[:, None] == self.class_ids).astype(np.float32)
        targets -= np.concatenate(
            [self._of_prior(each.prior, own.shape)[own] for each, own in zip(samples, parts)]
        )
        # A class weighs as the root of its size, however many of its samples are kept.
        weights = np.sqrt(np.bincount(all_ids))[ids] / np.bincount(ids)[ids]
        roots = np.sqrt(weights / weights.mean()).astype(np.float32)[:, None]
        inputs *= roots
        gram = inputs.T @ inputs
        gram[np.diag_indices(len(gram))] += _RIDGE
        factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
        self._weights = linalg.cho_solve(factor, inputs.T @ (targets * roots), check_finite=False)
        self._mean_input = (inputs * roots).mean(axis=0)

    def guess(self, view: View) -> Guess:
        """Labels every pixel."""
        size, channels = view.filters.shape[:2], view.tokens.shape[2]
        prior = view.prior and view.prior._replace(
            probabilities=_resize(view.prior.probabilities, size)
        )
        scores = self._of_prior(prior, size)
        if self._weights is not None:
            scores += _resize(_product(view.tokens, self._weights[:channels]), size)
            scores += _product(view.filters, self._weights[channels:-1]) + self._weights[-1]
        probabilities = _snapped(_softmax(scores), view.grey)
        labels = _resize(probabilities, view.size).argmax(axis=2)
        doubt = _resize(1 - _largest(probabilities), view.size)[..., 0].clip(0, 1)
        return Guess(self.class_ids.astype(np.uint8)[labels], doubt)

    def token_layer(self, channels: int) -> Tuple[np.ndarray, np.ndarray]:
        """Returns the scores of the tokens alone, as a kernel [channels, classes] and a bias."""
        if self._weights is None:
            zeros = np.zeros((channels, len(self.class_ids)), np.float32)
            return zeros, zeros[0]
        return self._weights[:channels], self._mean_input[channels:] @ self._weights[channels:]

    def coarse_probabilities(self, tokens: np.ndarray) -> np.ndarray:
        """Returns [rows, columns, classes] from `tokens_of` alone, for a model with no prior."""
        kernel, bias = self.token_layer(tokens.shape[2])
        return _softmax(_product(tokens, kernel) + bias)

    def _of_prior(self, prior: Optional[Prior], shape: Sequence[int]) -> np.ndarray:
        """Returns a prior's probabilities for this model's classes, as [*shape, classes]."""
        if prior is None:
            return np.zeros((*shape, len(self.class_ids)), np.float32)
        matches = np.equal.outer(prior.class_ids, self.class_ids).astype(np.float32)
        return _product(prior.probabilities, matches)


def samples_per_image(image_count: int) -> int:
    """Returns how many are worth keeping of each, so that memory hardly grows with the images."""
    return max(4 * _MAX_SAMPLES // max(image_count, 1), 50)


def first_channel(channels: int) -> int:
    """Returns where the tokens begin in a backbone's features: its early blocks only add noise."""
    return channels // 2


def tokens_of(features: np.ndarray) -> np.ndarray:
    """Returns what the model reads of a backbone's features [rows, columns, channels]."""
    tokens = features[..., first_channel(features.shape[2]) :].astype(np.float32)
    return tokens / np.maximum(np.linalg.norm(tokens, axis=2, keepdims=True), 1e-6)


def _filter_responses(image: np.ndarray) -> np.ndarray:
    """Returns Lab colour, the gradient's length and the Hessian's eigenvalues, at each scale."""
    lab = (cv2.cvtColor(image, cv2.COLOR_RGB2LAB) - np.float32(128)) * np.float32(_FILTER_GAIN)
    responses = []
    for sigma in _SIGMAS:
        light, *colors = cv2.split(cv2.GaussianBlur(lab, (0, 0), sigma))
        x, y, xx, yy, xy = (
            cv2.Sobel(light, cv2.CV_32F, *orders)
            for orders in ((1, 0), (0, 1), (2, 0), (0, 2), (1, 1))
        )
        mean, spread, gain = (xx + yy) / 2, cv2.magnitude((xx - yy) / 2, xy), 1.5 * sigma**2
        responses += [light, *colors, cv2.magnitude(x, y) * (sigma / 2)]
        responses += [(mean + spread) * gain, (mean - spread) * gain]
    return cv2.merge(responses)


def _snapped(probabilities: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """The guided filter: in each window, the nearest linear function of the grey level."""

    def mean(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values, (2 * _SNAP_RADIUS + 1,) * 2).reshape(values.shape)

    mean_grey, mean_probabilities = mean(grey), mean(probabilities)
    variance = mean(grey * grey) - mean_grey**2 + _SNAP_EPSILON
    slope = (mean(grey * probabilities) - mean_grey * mean_probabilities) / variance
    return mean(slope) * grey + mean(mean_probabilities - slope * mean_grey)


def _softmax(scores: np.ndarray) -> np.ndarray:
    exponentials = np.exp(_LOGIT_SCALE * (scores - _largest(scores)))
    return exponentials / _product(exponentials, np.ones((scores.shape[2], 1), np.float32))


def _largest(values: np.ndarray) -> np.ndarray:
    """Reduces [h, w, C] to [h, w, 1]. NumPy is slow along a short last axis."""
    return np.ascontiguousarray(values.transpose(2, 0, 1)).max(axis=0)[..., None]


def _product(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`values @ matrix` as one product, where NumPy would make one for each row."""
    flat = values.reshape(-1, len(matrix)) @ matrix
    return flat.reshape(*values.shape[:-1], matrix.shape[1])


def _resize(values: np.ndarray, size: Sequence[int]) -> np.ndarray:
    return cv2.resize(values, (size[1], size[0])).reshape(size[0], size[1], -1)


def _interpolate(values: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Reads [h, w, C] bilinearly at places that are shares of its height and width."""

    def neighbours(shares: np.ndarray, length: int) -> Sequence[Tuple[np.ndarray, np.ndarray]]:
        fraction, first = np.modf(np.clip(shares * length - 0.5, 0, length - 1))
        first, fraction = first.astype(int), fraction.astype(np.float32)[:, None]
        return (first, 1 - fraction), (np.minimum(first + 1, length - 1), fraction)

    total = np.zeros((len(down), values.shape[2]), np.float32)
    for rows, row_weights in neighbours(down, values.shape[0]):
        for columns, column_weights in neighbours(across, values.shape[1]):
            total += values[rows, columns] * (row_weights * column_weights)
    return total


def _ranks(groups: np.ndarray) -> np.ndarray:
    """Returns how many earlier members of its group each one has."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _fair_share(class_ids: np.ndarray, count: int) -> np.ndarray:
    """Marks up to `count` samples, taking from each class in turn and evenly along its samples."""
    if len(class_ids) <= count:
        return np.ones(len(class_ids), bool)
    ranks, sizes = _ranks(class_ids), np.bincount(class_ids)[class_ids]
    quota = max(np.partition(ranks, count)[count], 1)
    return ranks * quota % sizes < quota
