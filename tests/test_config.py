"""Mistakes in flags and gin files exit 2 before any training, and say what was probably meant."""

import gin
import pytest
from helpers import cli, params, plain_data

from naive_student.experiments.planning import config, controls, planner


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


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train --run_dir=r --data_dri=data", "Did you mean '--data_dir'?"),
        ("train --run_dir=r --data_dir=dtaa/set", "Did you mean 'data/set'?"),
        ("train --run_dir=r --data_dir=data/set --unlabeled=data/sett", "Did you mean 'data/set'?"),
        ("train --run_dir=r --gin_file=camvd.gin", "Did you mean 'camvid.gin'?"),
        ("train --run_dir=r --gin_file=data/mien.gin", "Did you mean 'data/mine.gin'?"),
        ("train --run_dir=r --gin_file=data/mine.gin", "include 'default.gin'"),
        ("train --run_dir=r", "--data_dir is missing"),
        ("train --data_dir=data/set", "--run_dir is missing"),
        ("train data/set --run_dir=r", "belongs to no flag"),
        ("train --run_dir=r --data_dir=data/set", "--gin_file=supervised.gin"),
        ("train --run_dir=data/set/r --data_dir=data/set", "lies inside the data"),
        ("train --run_dir=data/mine.gin/r --data_dir=data/set", "is not a folder"),
        ("train --run_dir=r[1] --data_dir=data/set", "without [ ]"),
        ("train --run_dir=data --data_dir=data/set", "holds other things"),
        ("predict --model=data --input=data --output_dir=r", "neither a run nor an export"),
        ("predict --model=data --input=data --output_dir=r --fps=0", "above 0"),
        ("evaluate --model=data --split=tset", "Did you mean 'test'?"),
    ],
)
def test_a_bad_command_gets_one_message(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain_data(tmp_path / "data" / "set")
    (tmp_path / "data" / "mine.gin").write_text("Round.steps = 3\n")
    before = sorted(tmp_path.rglob("*"))
    assert cli(*words.split()).refused(message).count("\n") == 1
    assert sorted(tmp_path.rglob("*")) == before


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
    assert (student.round.steps, student.evaluate_every, student.saving.every) == (50, 30, 10)


def test_a_binding_that_the_recipe_overrides_is_pointed_out():
    (warning,) = config.load(["self_training.gin"], ["Round.steps = 5"]).warnings
    assert "teacher/Round.steps" in warning


def test_a_control_has_its_lineages_start_and_steps_and_its_longest_rounds_settings():
    bindings = [
        "experiment.rounds = ['teacher', 'student', 'finetune', 'large']",
        "student/optimizer.warmup = 0.5",
    ]
    config.load(
        ["self_training.gin", "control.gin"],
        [*bindings, "large/Round.teacher = 'best'", "large/ResNet.depth = 50"],
    )
    *plans, small, large = controls.all_plans()
    assert (small.name, small.control_of, large.name) == (
        "finetune_control",
        "finetune",
        "large_control",
    )
    assert (small.round.teacher, small.round.warm_start_from) == (None, "pretrained")
    assert small.round.steps == sum(plan.round.steps for plan in plans[:3])
    assert small.optimizer == plans[1].optimizer != plans[2].optimizer
    assert (large.round.steps, large.round.network) == (
        plans[3].round.steps,
        plans[3].round.network,
    )
    assert [controls.plan_named(plan.name, planner.DatasetSize()) for plan in (small, large)] == [
        small,
        large,
    ]


def test_a_dry_run_prints_the_plan_and_writes_nothing(run):
    out = run.plan().ok()
    assert "Device: " in out
    assert "Rough estimate" in out
    assert "of disk" in out
    assert "first  Tiny + FPN" in out
    assert not run.path.exists()
