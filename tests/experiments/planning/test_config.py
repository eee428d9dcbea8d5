"""Mistakes in flags and gin files exit 2 before any training, and say what was probably meant."""

import gin
import pytest
from helpers import cli, params

from naive_student.experiments.planning import config, planner


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Round.stpes = 5", "Did you mean 'Round.steps'?"),
        ("Rund.steps = 5", "Did you mean 'Round'?"),
        ("Experiment.seed = 5", "Did you mean 'experiment'?"),
        ("Round.learning_rate = 0.1", "Did you mean 'optimizer.learning_rate'?"),
        ("steps = 5", "Did you mean 'Round.steps'?"),
        ("studnet_1/Round.steps = 5", "Did you mean 'student_1'?"),
        ("student_1/Round.teacher = 'techer'", "Did you mean 'teacher'?"),
        ("finetune/Round.warm_start_from = 'studnt_2'", "Did you mean 'student_2'?"),
        ("teacher/Round.warm_start_from = 'pretraind'", "Did you mean 'pretrained'?"),
        ("experiment.rounds = ['teacher', 'studnt_1']", "Did you mean 'student_1'?"),
        ("Network.backbone = @Resnet()", "Did you mean 'ResNet'?"),
        ("optimizer.kind = 'adamw'", "Did you mean 'adam'?"),
        ("evaluation.metric = 'iou/cars'", "Did you mean 'iou/car'?"),
        ("image_summaries.samples = ['synthetic_00_1x']", "Did you mean 'synthetic_00_1'?"),
        ("dataset.ignore = ['skyy']", "Did you mean 'sky'?"),
        ("dataset.format = 'cocoo'", "Did you mean 'coco'?"),
        ("finetune/warm_start.skip = ['head']", "Did you mean 'heads'?"),
        ("LR = 1\noptimizer.learning_rate = %LRR", "Did you mean 'LR'?"),
        ("LR = 1\nteacher/LR = 2\noptimizer.learning_rate = %LR", "nothing uses"),
        ("optimizer.learning_rate = %gin.REQUIRED", "has no value"),
        ("optimizer.learning_rate = 1e999", "too large"),
        ("optimizer.kind = adam", "with text in quotes"),
        ("Round.steps = 2 * 3", "without arithmetic"),
        ("labeling.scales = (1.0,", "left open"),
        ("teacher/Round.steps = 0", "Round.steps must be at least 1"),
        ("teacher/Round.steps = '5'", "must be a whole number"),
        ("Network.backbone = @Tiny", "with the brackets"),
        ("Network.backbone = @small/Tiny()", "would lose the settings"),
        ("teacher/dataset.label_every = 2", "holds for the whole run"),
        ("teacher/Round.teacher = 'student_1'", "no such round comes before it"),
        ("teacher/Round.warm_start_from = 'best'", "no such round comes before it"),
        ("experiment.rounds = ['teacher', 'teacher']", "without repeats"),
        ("experiment.rounds = ['teacher', '../x']", "names like"),
        ("finetune/Tiny.width = 4", "does not fit the network"),
        ("import no_such_module", "cannot import no_such_module"),
    ],
)
def test_a_bad_binding_gets_one_message(binding, message, scenes, tmp_path):
    outcome = cli(
        "train",
        "--gin_file=demo.gin",
        f"--data_dir={scenes}",
        f"--run_dir={tmp_path}/run",
        *params(binding),
    )
    assert outcome.refused(message).count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_a_fault_in_an_included_file_names_its_line(tmp_path):
    (tmp_path / "outer.gin").write_text("include 'demo.gin'\ninclude 'inner.gin'\n")
    (tmp_path / "inner.gin").write_bytes(b"\xef\xbb\xbf# Mine\r\n\r\nRound.step = 1\r\n")
    cli("check", f"--gin_file={tmp_path}/outer.gin").refused("inner.gin, line 3")


def test_the_text_that_stages_get_gives_the_same_plans(tmp_path):
    bindings = [
        "RATE = 0.25",
        "student_1/optimizer.learning_rate = %RATE",
        "dataset.rename = {'é': \"it's\"}",
    ]
    loaded = config.load(["demo.gin"], [*bindings, "experiment.rounds = ['teacher', 'student_1']"])
    plans = planner.plans()
    assert [plan.optimizer.learning_rate for plan in plans] == [0.01, 0.25]
    (tmp_path / "config.gin").write_text(loaded.text, encoding="utf-8")
    assert config.load([str(tmp_path / "config.gin")]).text == loaded.text
    assert planner.plans() == plans
    assert gin.query_parameter("dataset.rename") == {"é": "it's"}


def test_a_binding_that_the_recipe_overrides_is_pointed_out():
    (warning,) = config.load(["self_training.gin"], ["Round.steps = 5"]).warnings
    assert "teacher/Round.steps" in warning


def test_a_stored_recipe_takes_the_place_of_the_shipped_one():
    today = config.load(["demo.gin"])
    earlier_demo = today.shipped_texts["demo.gin"] + "teacher/Round.steps = 7\n"
    stored = config.Config(today.text, (), {**today.shipped_texts, "demo.gin": earlier_demo})
    config.load(["demo.gin", "control.gin"], stored=stored)
    assert planner.plan("teacher").steps == 7
    assert planner.all_plans()[-1].control_of == "finetune"
    config.load(["demo.gin"], ["teacher/Round.steps = 9"], stored)
    assert planner.plan("teacher").steps == 9


def test_a_run_that_stored_no_recipe_keeps_its_bindings():
    began_with = config.load(["demo.gin"], ["teacher/Round.steps = 7"]).text
    resumed = config.load(["demo.gin"], ["runtime.threads = 1"], config.Config(began_with))
    assert planner.plan("teacher").steps == 7
    assert planner.plan("teacher").runtime.threads == 1
    assert "keeps those that it stored" in resumed.warnings[0]
    assert config.load(["demo.gin"], stored=resumed).text == began_with


def test_weights_named_after_the_default_recipe_are_for_every_round():
    config.load(["default.gin"], ["DINOv2.weights = 'here'"])
    assert {plan.round.network.backbone.weights for plan in planner.plans()[:4]} == {"here"}


def test_the_default_recipes_student_makes_do_with_the_teachers_that_are_kept():
    config.load(["default.gin"], ["experiment.rounds = ['teacher', 'student', 'small']"])
    assert [plan.round.teachers for plan in planner.plans()] == [[], ["teacher"], ["student"]]


def test_a_runs_own_gin_file_may_name_what_has_been_retired_or_moved(tmp_path):
    lines = "include 'demo.gin'", "teacher/Panoptic.small_instance_area = 9"
    path = tmp_path / "config.gin"
    path.write_text("\n".join([*lines, "updates.optimizer.learning_rate = 0.5"]))
    cli("check", f"--gin_file={path}").refused("has no setting 'small_instance_area'")
    (tmp_path / "run.json").touch()
    config.load([str(path)])
    assert planner.plan("teacher").optimizer.learning_rate == 0.5
