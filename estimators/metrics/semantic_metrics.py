"""Segmentation metrics, all from one integer confusion matrix."""

from typing import Any, Dict, Sequence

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
