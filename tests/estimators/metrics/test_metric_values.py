"""Which models a metric prefers, on images that lack some classes."""

import numpy as np
import pytest

from naive_student.estimators.metrics import metric_values
from naive_student.estimators.tasks.classification import Classification
from naive_student.estimators.tasks.panoptic import Panoptic
from naive_student.input_fns import spec

ROAD, SKY, CAR, BUS = 0, 1, 2 + 256, 3 + 512
CLASSES = [
    spec.Class(name, (0, 0, 0), name in ("car", "bus")) for name in ("road", "sky", "car", "bus")
]


def scores(truth, predicted):
    truth, predicted, task = np.array([truth]), np.array([predicted]), Panoptic()
    prediction = {"labels": predicted % 256, "instances": predicted // 256, "confidence": 0 * truth}
    return task.metrics(task.tally(prediction, truth, CLASSES), CLASSES)


@pytest.mark.parametrize(
    "truth, ranking",
    [
        ([ROAD], set()),
        ([CAR], set()),
        ([ROAD, SKY], {"miou", "loss", "pq_stuff"}),
        ([ROAD, CAR % 256], {"miou", "loss", "pq_stuff", "iou/car"}),  # A crowd.
        ([ROAD, CAR], {"miou", "loss", "pq_stuff", "iou/car", "pq", "rq", "pq_things", "ap"}),
    ],
)
def test_a_metric_ranks_only_where_the_images_hold_what_it_judges(truth, ranking):
    names = "miou", "loss", "pq", "rq", "pq_things", "pq_stuff", "ap", "iou/car", "class_pq/bus"
    for predicted in (truth, [BUS] * len(truth)):
        metrics = scores(truth, predicted)
        assert {name for name in names if metric_values.can_rank(metrics, name)} == ranking


def test_a_stray_pixel_of_an_absent_class_does_not_outweigh_finding_the_others():
    truth = [ROAD] * 20 + [CAR] * 10
    good = scores(truth, [BUS] + truth[1:])
    poor = scores(truth, [ROAD] * 23 + [CAR] * 7)
    assert good["pq"] < poor["pq"]
    assert metric_values.selection_score(good, "pq") == pytest.approx((0.95 + 1) / 2)
    assert metric_values.selection_score(poor, "pq") == poor["pq"] < 0.9


@pytest.mark.parametrize(
    "images, name, ranks",
    [([4, 0, 0, 0], "accuracy", False), ([2, 2, 0, 0], "top_3", True), ([1] * 4, "top_5", False)],
)
def test_a_classifier_needs_two_classes_and_more_than_its_top_k(images, name, ranks):
    metrics = Classification().metrics(np.stack([np.diag(images)] * 2), CLASSES)
    assert metric_values.can_rank(metrics, name) == ranks


def test_a_users_own_metrics_are_trusted():
    assert metric_values.can_rank({"loss": 1.0, "recall": {"spam": 0.5}}, "recall/spam")
