"""The forecast of a round's time and disk."""

from helpers import prepared

from naive_student.experiments.planning import config, planner
from naive_student.experiments.workloads.images import cost_estimate
from naive_student.experiments.workloads.images.workload import ImageWorkload


def test_the_estimate_counts_shared_features_once(scenes):
    forecast = cost_estimate.Forecast(ImageWorkload(prepared(scenes)[0]))
    config.load(["supervised.gin", "dinov2.gin"])
    first, second = (forecast.of_round(planner.plan("teacher"), []) for _ in range(2))
    assert first.cached_bytes > second.cached_bytes == 0
    assert first.seconds > second.seconds
