"""What the recipes plan with DINOv2 and with training methods, and what they refuse."""

import pytest
from helpers import prepared

from naive_student.experiments.planning import config, controls, cost_estimate, planner


def test_the_default_recipe_and_a_network_chosen_after_it():
    def networks(*added, bindings=()):
        config.load(["default.gin", *added], bindings)
        return [type(plan.round.network.backbone).__name__ for plan in planner.plans()]

    assert networks() == ["DINOv2", "ResNet", "ResNet"]
    assert [plan.steps for plan in planner.plans(planner.DatasetSize(23, 344))] == [1100, 2200, 100]
    assert planner.plans()[-1].name == "small"
    assert networks("tiny.gin") == ["Tiny"] * 3
    assert networks(bindings=["Network.decoder = @DeepLabV3Plus()"]) == ["ResNet"] * 3
    assert "has no effect" in config.load(["default.gin"], ["finetune/Round.steps = 5"]).warnings[0]


def test_an_earlier_edition_keeps_its_loss_unless_the_user_asks(tmp_path):
    def weight(edition, *added):
        config.load(["camvid.gin", *added], edition=edition)
        return planner.plans()[0].round.task.overlap_weight

    (tmp_path / "default.gin").write_text("teacher/Semantic.overlap_weight = 2.0")
    assert [weight(edition) for edition in (1, 2, 3)] == [0, 0, 1]
    assert weight(2, str(tmp_path / "default.gin")) == 2


def test_the_estimate_counts_shared_features_once(scenes):
    data = prepared(scenes)[0]
    config.load(["supervised.gin", "dinov2.gin"])
    plan, counted = planner.plan("teacher"), set()
    outline = plan.model(data).summary()
    first, second = (cost_estimate.of_round(plan, outline, [], data, 0, counted) for _ in range(2))
    assert first.cached_bytes > second.cached_bytes == 0
    assert first.seconds > second.seconds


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


@pytest.mark.parametrize("name", ["mean_teacher", "adversarial"])
def test_an_online_methods_control_sees_no_unlabelled_crop(name):
    config.load([f"{name}.gin", "control.gin"])
    teacher, student, control = controls.all_plans()
    assert student.round.batch_counts == (4, 4)
    assert (control.round.batch_counts, control.round.method) == ((8, 0), None)
    assert control.steps == teacher.steps + student.steps
