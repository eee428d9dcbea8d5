"""The classification task's metrics and loss, against values worked out by hand."""

import numpy as np
import pytest

from naive_student.base.compat import tf
from naive_student.estimators.tasks.base import Domain
from naive_student.estimators.tasks.classification import Classification
from naive_student.input_fns import spec

CLASSES = [spec.Class(name, (0, 0, 0)) for name in "abcdef"]


def test_metrics_and_a_mixed_crops_loss_by_hand():
    task, falling = Classification(), np.float32([6, 5, 4, 3, 2, 1]) / 21
    prediction = {"labels": np.int32(0), "probabilities": falling}
    tally = sum(
        task.tally(prediction, np.full((2, 2), true), CLASSES) for true in (0, 0, 2, 4, 5, 255)
    )
    metrics = task.metrics(tally, CLASSES)
    assert [metrics[name] for name in ("accuracy", "top_3", "top_5")] == [0.4, 0.6, 0.8]
    assert [metrics["recall"][name] for name in "abc"] == [1, None, 0]
    assert task.confusion(tally)[:, 0].tolist() == [2, 0, 1, 0, 1, 1]
    with tf.Graph().as_default(), tf.Session() as session:
        outputs = {"classes": tf.constant(np.log(falling).reshape(1, 1, 1, 6))}
        labels = tf.constant(
            [
                [[0, 0], [3, 255]],
            ]
        )
        loss = session.run(task.losses(outputs, labels, Domain(CLASSES, [1] * 6, None, 2)))
    assert loss["cross_entropy"] == pytest.approx([-(2 * np.log(6 / 21) + np.log(3 / 21)) / 3])
