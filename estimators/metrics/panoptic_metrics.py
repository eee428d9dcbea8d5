"""Panoptic quality (Kirillov et al. 2019) and mask AP by COCO's rules, from segment ids."""

import dataclasses
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from naive_student.estimators.metrics import semantic_metrics
from naive_student.input_fns import spec
from naive_student.input_fns.formats import segments

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MOST_DETECTIONS = 100  # Of one class in one image.


class Detection(NamedTuple):
    class_index: int
    score: float
    outcomes: np.ndarray  # At each threshold: 1 for a hit, 0 for a miss, -1 if it lies on a crowd.


@dataclasses.dataclass(frozen=True)
class Tally:
    """Counts that add up over images.

    Attributes:
      confusion: Of the classes.
      matches: [class, 4]: the summed IoU of matches, their number, false and missed segments.
      instances: The true instances of each class.
      detections: The predicted ones.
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
    pairs, first, counts = np.unique(
        truth.astype(np.int64) << 32 | predicted, return_index=True, return_counts=True
    )
    true_ids, rows = np.unique(pairs >> 32, return_inverse=True)
    found_ids, columns = np.unique(pairs & 0xFFFFFFFF, return_inverse=True)
    shared = np.zeros((len(true_ids), len(found_ids)))
    shared[rows, columns] = counts
    scores = np.zeros(len(found_ids))
    scores[columns] = confidence.ravel()[first]
    true_areas, found_areas, on_void = (
        shared.sum(1),
        shared.sum(0),
        shared[true_ids == spec.VOID].sum(0),
    )

    matches, instances, detections = (
        np.zeros((len(classes), 4)),
        np.zeros(len(classes), np.int64),
        [],
    )
    for index in {*(true_ids & 255), *(found_ids & 255)} - {spec.VOID}:
        is_crowd = (true_ids == index) & classes[index].is_thing
        is_true, is_found = (true_ids & 255 == index) & ~is_crowd, found_ids & 255 == index
        overlap, areas = shared[is_true][:, is_found], found_areas[is_found]
        union = true_areas[is_true, None] + areas - overlap
        on_crowd = shared[is_crowd].sum(0)[is_found]

        iou = overlap / (union - on_void[is_found])
        hits = iou > 0.5
        is_false = ~hits.any(0) & ((on_void[is_found] + on_crowd) / areas <= 0.5)
        matches[index] = iou[hits].sum(), hits.sum(), is_false.sum(), (~hits.any(1)).sum()
        if classes[index].is_thing:
            instances[index] = is_true.sum()
            detections += _detect(index, scores[is_found], overlap / union, on_crowd / areas)
    confusion = semantic_metrics.confusion(
        segments.classes_of(predicted), segments.classes_of(truth), len(classes)
    )
    return Tally(confusion, matches, instances, detections)


def _detect(
    index: int, scores: np.ndarray, iou: np.ndarray, share_on_crowd: np.ndarray
) -> List[Detection]:
    """Lets each prediction, the surest first, take the best true instance that is still free."""
    detections, taken = [], np.zeros((len(_IOU_THRESHOLDS), len(iou)), bool)
    for column in np.argsort(-scores, kind="stable")[:_MOST_DETECTIONS]:
        outcomes = -(share_on_crowd[column] >= _IOU_THRESHOLDS).astype(np.int8)
        for level, threshold in enumerate(_IOU_THRESHOLDS):
            free = np.where(taken[level], 0, iou[:, column])
            if free.max(initial=0) >= threshold:
                # Of two equals, COCO's evaluator takes the later.
                taken[level, np.flatnonzero(free == free.max())[-1]] = True
                outcomes[level] = 1
        detections.append(Detection(index, float(scores[column]), outcomes))
    return detections


def _average_precision(detections: Sequence[Detection], true_count: int) -> float:
    ranked = sorted(detections, key=lambda detection: -detection.score)
    precisions = []
    for outcomes in np.reshape([found.outcomes for found in ranked], (-1, len(_IOU_THRESHOLDS))).T:
        hits = np.cumsum(outcomes[outcomes >= 0])
        precision = np.append(hits / np.arange(1, len(hits) + 1), 0)
        best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
        precisions.append(best_from_here[np.searchsorted(hits / true_count, _RECALLS)])
    return float(np.mean(precisions))


def _mean(values: Any) -> Optional[float]:
    return float(np.mean(values)) if len(values) else None


def from_tally(total: Tally, classes: Sequence[spec.Class]) -> Dict[str, Any]:
    """Returns PQ, SQ and RQ over all classes, things and stuff, each class's PQ, and AP.

    A class that is neither present nor predicted has no PQ. One with no true instance has no AP.
    """
    iou, hits, false, missed = total.matches.T
    is_scored, is_thing = hits + false + missed > 0, np.array([entry.is_thing for entry in classes])
    weight = np.maximum(hits + (false + missed) / 2, 0.5)
    by_class = {"pq": iou / weight, "sq": iou / np.maximum(hits, 1), "rq": hits / weight}
    found: Dict[str, Any] = {
        name + suffix: _mean(values[is_scored & is_chosen])
        for suffix, is_chosen in (("", True), ("_things", is_thing), ("_stuff", ~is_thing))
        for name, values in by_class.items()
    }
    found["ap"] = _mean(
        [
            _average_precision(
                [entry for entry in total.detections if entry.class_index == index], count
            )
            for index, count in enumerate(total.instances)
            if count
        ]
    )
    found["class_pq"] = {
        entry.name: float(by_class["pq"][i]) if is_scored[i] else None
        for i, entry in enumerate(classes)
    }
    return found
