"""Gin's settings become one plan for each round."""

import pytest

from naive_student.experiments.planning import config, planner, rounds


def test_each_round_has_its_own_network_mix_and_schedule():
    bindings = [
        "student/ResNet.depth = 50",
        "student/evaluation.every = 300",
        "experiment.step_scale = 0.1",
    ]
    config.load(["self_training.gin"], [*bindings, "student/Round.steps = 500"])
    teacher, student, _ = planner.plans()
    assert (teacher.round.network.backbone.depth, student.round.network.backbone.depth) == (18, 50)
    assert (teacher.round.batch_counts, student.round.batch_counts) == ((8, 0), (2, 6))
    assert (student.round.steps, student.evaluate_every, student.checkpoints.every) == (50, 30, 10)


def test_the_papers_loop():
    config.load(["paper.gin"])
    students = [plan for plan in planner.plans() if plan.round.teacher]
    assert rounds.Experiment().always_promote
    assert [plan.round.teacher for plan in students] == ["teacher", "finetune_1"]
    assert all(
        plan.round.batch_counts[0] == 0 and plan.labeling.flip and len(plan.labeling.scales) > 1
        for plan in students
    )


def test_the_default_recipe_and_a_network_chosen_after_it():
    def networks(*added, recipe="default.gin"):
        config.load([recipe, *added])
        return [type(plan.round.network.backbone).__name__ for plan in planner.plans()]

    assert networks() == ["DINOv2"] * 4 + ["MobileNetV3"]
    assert [plan.name for plan in planner.plans()][::4] == ["quick", "realtime"]
    assert networks("tiny.gin") == ["Tiny"] * 5
    assert networks(recipe="resnet.gin") == ["DINOv2", "ResNet", "ResNet"]
    plans = planner.plans(planner.DatasetFacts(23, 344))
    assert [plan.steps for plan in plans] == [1100, 2200, 100]
    assert "has no effect" in config.load(["default.gin"], ["finetune/Round.steps = 5"]).warnings[0]


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (["Round.method = @Distillation()"], "needs a Round.teacher"),
        (["Round.method = @MeanTeacher()"], "needs a target copy"),
        (["Round.method = @Adversarial()", "Round.labeled_share = 0"], "labeled_share above 0"),
        (["Round.method = @Adversarial()", "Round.task = @Panoptic()"], "class scores alone"),
        (["optimizer.copy_every = 2", "optimizer.average_decay = 0.9"], "must be None while"),
        (["labeling.threshold = {'raod': 0.5}"], "Did you mean 'road'?"),
    ],
)
def test_a_method_that_cannot_work_is_refused(bindings, message, run):
    run.plan(*bindings).refused(message)


def test_classes_with_sides_are_not_mirrored_unless_the_user_asks():
    def flips(facts, *bindings):
        config.load(["paper.gin"], bindings)
        return {(plan.augment.flip, plan.labeling.flip) for plan in planner.plans(facts)}

    sided = planner.DatasetFacts(8, 8, has_sides=True)
    assert flips(planner.DatasetFacts(8, 8)) == {(True, True)}
    assert flips(sided) == {(False, False)}
    assert flips(sided, "augment.flip = True") == {(True, True)}
