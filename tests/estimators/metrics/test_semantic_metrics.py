"""IoU and accuracy, against values worked out by hand."""

import numpy as np

from naive_student.estimators.metrics import metric_values, semantic_metrics


def test_metrics_by_hand():
    truth, predicted = np.uint8([0, 0, 0, 1, 1, 255]), np.int32([0, 0, 1, 1, 2, 0])
    metrics = semantic_metrics.from_confusion(
        semantic_metrics.confusion(predicted, truth, 3), ["a", "b/c", "absent"]
    )
    assert metrics == {
        "miou": 0.5,
        "accuracy": 0.6,
        "iou": {"a": 2 / 3, "b/c": 1 / 3, "absent": None},
    }
    assert (
        metric_values.of_eval_result(
            {name: value or np.nan for name, value in metric_values.flatten(metrics).items()}
        )
        == metrics
    )
    assert semantic_metrics.from_confusion(np.zeros((2, 2)), "ab")["miou"] is None
    ones = np.ones(2**24 + 1, np.uint8)
    assert semantic_metrics.confusion(ones, ones, 2)[1, 1] == 2**24 + 1
