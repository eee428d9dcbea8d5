"""What a run says of its data before it trains."""

import pytest

from naive_student.estimators.tasks.base import Domain
from naive_student.experiments.planning import config, planner
from naive_student.experiments.rounds.images import plan_checks
from naive_student.input_fns import records, spec

CLASSES = [spec.Class(name, (0, 0, 0), name != "road") for name in ("road", "car", "bus")]


def data_with(cars, buses):
    def record(*counts):
        pixels = [99, *counts]
        return records.Record(
            "a", "", (64, 64), "", None, pixels, None, [0, *counts], [0, 0.1, 0.1]
        )

    return records.Data(CLASSES, None, True, [record(1, 1)], [record(cars, buses)])


@pytest.mark.parametrize(
    "recipe, cars, buses, message",
    [
        ("demo_panoptic.gin", 1, 1, ""),
        ("demo_panoptic.gin", 0, 0, "only road, and no instance, so val pq says nothing"),
        ("demo_panoptic.gin", 1, 0, "chosen by the PQ of those"),
        ("demo.gin", 0, 0, "only road, so val miou says nothing"),
        ("demo.gin", 1, 0, ""),
    ],
)
def test_scored_images_that_lack_what_the_metric_needs_are_named(recipe, cars, buses, message):
    config.load([recipe])
    lines = plan_checks.warnings(planner.plans(), data_with(cars, buses))
    assert len(lines) == bool(message) and message in "".join(lines)


@pytest.mark.parametrize("recipe", ["demo_panoptic.gin", "cityscapes.gin", "supervised.gin"])
def test_every_recipe_allows_as_many_instances_as_the_labels_have(recipe):
    config.load([recipe], ["Round.task = @Panoptic()"])
    plans, data = planner.plans(), data_with(290, 10)
    assert {plan.round.task.instance_limit(Domain.of(data)) for plan in plans} == {600}
    (line,) = plan_checks.warnings(plans, data)
    assert "up to 600" in line and "Panoptic.max_instances" in line
