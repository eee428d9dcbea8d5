"""Panoptic quality (Kirillov et al. 2019) and mask AP by COCO's rules, from segment ids."""

import collections
import dataclasses
from typing import Any, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.estimators.metrics import semantic_metrics
from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.input_fns import spec
from naive_student.input_fns.labels import segments

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
# COCO's limit for one class in one image. It is lifted where the truth has more instances.
_MAX_DETECTIONS = 100


class Detection(NamedTuple):
    """One predicted instance.

    Attributes:
      class_index: Its class.
      score: Its confidence.
      outcomes: int8, for each IoU threshold: 1 for a true positive, 0 for a false one, and -1 if
        it lies on a crowd and is ignored.
    """

    class_index: int
    score: float
    outcomes: np.ndarray


@dataclasses.dataclass(frozen=True)
class Tally:
    """Counts that add up over images.

    Attributes:
      confusion: The pixels' confusion matrix, from `semantic_metrics.confusion`.
      matches: [classes, 4]: the summed IoU of the matched segments, and the numbers of true
        positives, false positives and false negatives.
      instances: int64 [classes]: the number of true instances.
      detections: The predicted instances.
    """

    confusion: np.ndarray
    matches: np.ndarray
    instances: np.ndarray
    detections: List[Detection]

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: value + getattr(other, name) for name, value in vars(self).items()})


def tally(
    predicted: np.ndarray, confidence: np.ndarray, truth: np.ndarray, classes: Sequence[spec.Class]
) -> Tally:
    """Matches one image's predicted segments with its true ones.

    Args:
      predicted: Integer [H, W] segment ids, `class + 256 * instance`.
      confidence: float [H, W], which within an instance is that instance's score.
      truth: Segment ids too. 255 is void, and a thing without an instance is a crowd.
      classes: In id order.

    Returns:
      The image's counts.
    """
    pairs, first_pixels, counts = np.unique(
        truth.astype(np.int64) << 32 | predicted, return_index=True, return_counts=True
    )
    # Only the pairs of segments that overlap are listed, as an image may have thousands of each.
    true_of_pair, predicted_of_pair = pairs >> 32, pairs & 0xFFFFFFFF
    true_ids, rows = np.unique(true_of_pair, return_inverse=True)
    predicted_ids, columns = np.unique(predicted_of_pair, return_inverse=True)
    scores = np.zeros(len(predicted_ids))
    scores[columns] = confidence.ravel()[first_pixels]
    areas = np.bincount(columns, counts)
    unions = np.bincount(rows, counts)[rows] + areas[columns] - counts
    on_void = np.bincount(columns, counts * (true_of_pair == spec.VOID))

    matches, instances = np.zeros((len(classes), 4)), np.zeros(len(classes), np.int64)
    detections = []
    for index in {*(true_ids & 255), *(predicted_ids & 255)} - {spec.VOID}:
        is_crowd = (true_ids == index) & classes[index].is_thing
        is_true, is_predicted = (true_ids & 255 == index) & ~is_crowd, predicted_ids & 255 == index
        on_crowd = np.bincount(columns, counts * is_crowd[rows])
        own = np.flatnonzero(is_true[rows] & is_predicted[columns])

        iou = counts[own] / (unions[own] - on_void[columns[own]])
        is_match = iou > 0.5
        is_false = is_predicted & ((on_void + on_crowd) / areas <= 0.5)
        is_false[columns[own[is_match]]] = False
        missed = is_true.sum() - is_match.sum()
        matches[index] = iou[is_match].sum(), is_match.sum(), is_false.sum(), missed
        if classes[index].is_thing:
            instances[index] = is_true.sum()
            candidates = collections.defaultdict(list)
            for pair in own[counts[own] / unions[own] >= _IOU_THRESHOLDS[0]]:
                candidates[columns[pair]].append((counts[pair] / unions[pair], rows[pair]))
            ranked = sorted(np.flatnonzero(is_predicted), key=lambda column: -scores[column])
            if instances[index] <= _MAX_DETECTIONS:
                ranked = ranked[:_MAX_DETECTIONS]
            outcomes = _match([candidates[column] for column in ranked], (on_crowd / areas)[ranked])
            detections += [Detection(index, float(s), o) for s, o in zip(scores[ranked], outcomes)]
    confusion = semantic_metrics.confusion(
        segments.classes_of(predicted), segments.classes_of(truth), len(classes)
    )
    return Tally(confusion, matches, instances, detections)


def _match(candidates: Sequence[List[Tuple[float, int]]], share_on_crowd: np.ndarray) -> np.ndarray:
    """Lets each prediction in turn take the best true instance that is still free.

    Args:
      candidates: For each prediction, by falling score, the (IoU, true instance) that it may take.
      share_on_crowd: For each, the share of its area that lies on a crowd.

    Returns:
      int8 [predictions, thresholds]: the `outcomes` of each Detection.
    """
    outcomes = np.where(share_on_crowd[:, None] >= _IOU_THRESHOLDS, -1, 0).astype(np.int8)
    for level, threshold in enumerate(_IOU_THRESHOLDS):
        taken = set()
        for prediction, choices in enumerate(candidates):
            free = [(iou, row) for iou, row in choices if iou >= threshold and row not in taken]
            if free:
                taken.add(max(free)[1])  # Of two equals, COCO's evaluator takes the later.
                outcomes[prediction, level] = 1
    return outcomes


def _average_precision(total: Tally, class_index: int) -> float:
    """Returns one class's interpolated precision, averaged over recalls and IoU thresholds."""
    ranked_outcomes = [
        detection.outcomes
        for detection in sorted(total.detections, key=lambda detection: -detection.score)
        if detection.class_index == class_index
    ]
    precisions = []
    for outcomes in np.reshape(ranked_outcomes, (-1, len(_IOU_THRESHOLDS))).T:
        true_positives = np.cumsum(outcomes[outcomes >= 0])
        recall = true_positives / total.instances[class_index]
        precision = np.append(true_positives / np.arange(1, len(true_positives) + 1), 0)
        interpolated = np.maximum.accumulate(precision[::-1])[::-1]
        precisions.append(interpolated[np.searchsorted(recall, _RECALLS)])
    return float(np.mean(precisions))


def _mean_or_none(values: Any) -> Optional[float]:
    return float(np.mean(values)) if len(values) else None


def from_tally(total: Tally, classes: Sequence[spec.Class]) -> Metrics:
    """Returns PQ, SQ and RQ over all classes, things and stuff, each class's PQ, and AP.

    A class that is neither present nor predicted has no PQ. One with no true instance has no AP.
    """
    iou, matched, false, missed = total.matches.T
    is_scored = matched + false + missed > 0
    is_thing = np.array([class_.is_thing for class_ in classes])
    divisor = np.maximum(matched + (false + missed) / 2, 0.5)
    by_class = {"pq": iou / divisor, "sq": iou / np.maximum(matched, 1), "rq": matched / divisor}
    metrics: Metrics = {
        name + suffix: _mean_or_none(values[is_scored & is_in_group])
        for suffix, is_in_group in (("", True), ("_things", is_thing), ("_stuff", ~is_thing))
        for name, values in by_class.items()
    }
    precisions = [_average_precision(total, index) for index in np.flatnonzero(total.instances)]
    metrics["ap"] = _mean_or_none(precisions)
    metrics["class_pq"] = {
        class_.name: float(by_class["pq"][i]) if is_scored[i] else None
        for i, class_ in enumerate(classes)
    }
    return metrics
