"""The forecast of a round's time and disk."""

import dataclasses

from helpers import prepared

from naive_student.experiments.cli.commands import speed_probe
from naive_student.experiments.planning import config, planner
from naive_student.experiments.workloads.images import cost_estimate
from naive_student.experiments.workloads.images.machine_speed import Speed
from naive_student.experiments.workloads.images.workload import ImageWorkload


def test_the_estimate_counts_shared_features_once(scenes):
    forecast = cost_estimate.Forecast(ImageWorkload(prepared(scenes)[0]))
    config.load(["supervised.gin", "dinov2.gin"])
    first, second = (forecast.of_round(planner.plan("teacher"), []) for _ in range(2))
    assert first.cached_bytes > second.cached_bytes == 0
    assert first.seconds > second.seconds


def test_the_estimate_follows_the_measured_speed_and_the_workers(scenes):
    workload = ImageWorkload(prepared(scenes)[0])
    config.load(["supervised.gin"], ["runtime.threads = 1"])
    plan = planner.plan("teacher")
    speed = speed_probe.measure(plan.runtime, local_workers=1)
    assert speed.training > 1e7 and speed.inference > 1e7
    slower = dataclasses.replace(speed, training=speed.training / 2)
    slow, usual, shared = (
        cost_estimate.Forecast(workload, *machine).of_round(plan, []).seconds
        for machine in ((slower, 1), (speed, 1), (speed, 4))
    )
    assert slow > usual > shared


def test_a_step_on_tiny_crops_still_costs_the_update_of_every_weight(scenes):
    config.load(["supervised.gin"], ["augment.crop_size = 32", "teacher/Round.steps = 1000"])
    instant = Speed(training=1e18, inference=1e18)
    forecast = cost_estimate.Forecast(ImageWorkload(prepared(scenes)[0]), instant)
    assert forecast.of_round(planner.plan("teacher"), []).seconds > 200
