"""IoU and pixel accuracy for semantic segmentation, from one integer confusion matrix."""

from typing import Sequence

import numpy as np

from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.input_fns import spec

_PIXELS_PER_CHUNK = 1 << 22


def confusion(predicted: np.ndarray, truth: np.ndarray, class_count: int) -> np.ndarray:
    """Counts the pixels of each pair of classes, leaving out those whose truth is void.

    Args:
      predicted: Integer class ids, in any shape.
      truth: The same, with 255 for void.
      class_count: The number of classes.

    Returns:
      int64 [true class, predicted class], with one more column for a prediction of void.
    """
    width = class_count + 1
    counts = np.zeros((spec.VOID + 1) * width, np.int64)
    predicted, truth = predicted.ravel(), truth.ravel()
    for start in range(0, truth.size, _PIXELS_PER_CHUNK):
        chunk = slice(start, start + _PIXELS_PER_CHUNK)
        pairs = truth[chunk].astype(np.int64) * width + np.minimum(predicted[chunk], class_count)
        counts += np.bincount(pairs, minlength=len(counts))
    return counts.reshape(-1, width)[:class_count]


def from_confusion(matrix: np.ndarray, class_names: Sequence[str]) -> Metrics:
    """Returns 'miou', 'accuracy' and each class's 'iou', from the counts of `confusion`.

    A class with no true pixels has no IoU and stays out of the mean, so that the divisor is the
    same for every model. Pixels wrongly given to it still count against their true classes.
    """
    correct, true, predicted = np.diag(matrix), matrix.sum(axis=1), matrix.sum(axis=0)
    iou = {
        name: float(correct[i] / (true[i] + predicted[i] - correct[i])) if true[i] else None
        for i, name in enumerate(class_names)
    }
    defined = [value for value in iou.values() if value is not None]
    return {
        "miou": float(np.mean(defined)) if defined else None,
        "accuracy": float(correct.sum() / true.sum()) if defined else None,
        "iou": iou,
    }
