"""Segmentation metrics, all from one integer confusion matrix."""

import math
from typing import Any, Dict, Mapping, Optional, Sequence

import numpy as np

from naive_student.input_fns import spec

_CHUNK = 1 << 22


def confusion(predicted: np.ndarray, truth: np.ndarray, class_count: int) -> np.ndarray:
    """Returns int64 [true class, predicted class or void], without pixels whose truth is void."""
    width = class_count + 1
    counts = np.zeros((spec.VOID + 1) * width, np.int64)
    predicted, truth = predicted.ravel(), truth.ravel()
    for start in range(0, truth.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        cells = truth[part].astype(np.int64) * width + np.minimum(predicted[part], class_count)
        counts += np.bincount(cells, minlength=len(counts))
    return counts.reshape(-1, width)[:class_count]


def from_confusion(matrix: np.ndarray, names: Sequence[str]) -> Dict[str, Any]:
    """Returns 'miou', 'accuracy' and each class's 'iou'.

    A class with no true pixels has no IoU and stays out of the mean, so that the divisor is the
    same for every model. Pixels wrongly given to it still count against their true classes.
    """
    hits, true, predicted = np.diag(matrix), matrix.sum(axis=1), matrix.sum(axis=0)
    iou = {
        name: float(hits[i] / (true[i] + predicted[i] - hits[i])) if true[i] else None
        for i, name in enumerate(names)
    }
    defined = [value for value in iou.values() if value is not None]
    return {
        "miou": float(np.mean(defined)) if defined else None,
        "accuracy": float(hits.sum() / true.sum()) if defined else None,
        "iou": iou,
    }


def flatten(metrics: Mapping[str, Any]) -> Dict[str, Optional[float]]:
    """Turns {'iou': {'sky': x}} into {'iou/sky': x}."""
    flat = {}
    for name, value in metrics.items():
        flat.update(
            {f"{name}/{key}": item for key, item in value.items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return flat


def nest(flat: Mapping[str, float]) -> Dict[str, Any]:
    """Undoes `flatten`, giving plain floats, and None for NaN."""
    metrics: Dict[str, Any] = {}
    for name, value in flat.items():
        group, slash, key = name.partition("/")
        place = metrics.setdefault(group, {}) if slash else metrics
        place[key or group] = float(value) if math.isfinite(value) else None
    return metrics


def merit(metrics: Mapping[str, Any], name: str) -> float:
    """Returns a metric such that higher is better. An undefined one loses to any other."""
    value = flatten(metrics).get(name)
    return -math.inf if value is None else -value if name == "loss" else value
