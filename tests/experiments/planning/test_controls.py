"""Control rounds."""

import pytest

from naive_student.experiments.planning import config, planner


def test_a_control_has_its_lineages_start_and_steps_and_its_longest_rounds_settings():
    bindings = [
        "experiment.rounds = ['teacher', 'student', 'finetune', 'large']",
        "student/optimizer.warmup = 0.5",
    ]
    config.load(
        ["self_training.gin", "control.gin"],
        [*bindings, "large/Round.teacher = 'best'", "large/ResNet.depth = 50"],
    )
    *plans, small, large = planner.all_plans()
    assert (small.name, small.control_of, large.name) == (
        "finetune_control",
        "finetune",
        "large_control",
    )
    assert (small.round.teacher, small.round.warm_start_from) == (None, "pretrained")
    assert small.round.steps == sum(plan.round.steps for plan in plans[:3])
    assert small.optimizer == plans[1].optimizer != plans[2].optimizer
    assert (large.round.steps, large.round.network) == (
        sum(plan.round.steps for plan in plans),  # Its teacher's and all before that count too.
        plans[3].round.network,
    )
    assert [planner.plan_named(plan.name, planner.UNKNOWN_FACTS) for plan in (small, large)] == [
        small,
        large,
    ]


@pytest.mark.parametrize("name", ["mean_teacher", "adversarial"])
def test_an_online_methods_control_sees_no_unlabelled_crop(name):
    config.load([f"{name}.gin", "control.gin"])
    teacher, student, control = planner.all_plans()
    assert student.round.batch_counts == (4, 4)
    assert (control.round.batch_counts, control.round.method) == ((8, 0), None)
    assert control.steps == teacher.steps + student.steps
