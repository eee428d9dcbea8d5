"""One run of several rounds, and all that can be read from it."""

import io
import re

import numpy as np
import pytest
from helpers import Run, events, read_json, snapshot
from PIL import Image

from naive_student.base.compat import tf
from naive_student.estimators.training import checkpoints
from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.media import images

# In batches of four, the last of the ten validation images is in a partial batch.
PICTURED = ["synthetic_00_1", "synthetic_04_1"]
CHAIN = f"""
experiment.rounds = ['first', 'student', 'frozen', 'heir']
first/image_summaries.samples = {PICTURED}
first/optimizer.average_decay = 0.9
student/Round.teacher = 'first'
student/Round.warm_start_from = 'first'
student/Round.steps = 60
student/evaluation.every = 30
student/evaluation.at_start = True
student/labeling.scales = (0.75, 1.0)
frozen/Round.warm_start_from = None
frozen/Round.steps = 1000
frozen/optimizer.learning_rate = 0
frozen/evaluation.every = 2
frozen/evaluation.patience = 3
heir/Round.teacher = 'best'
heir/Round.warm_start_from = 'best'
heir/optimizer.learning_rate = 0
heir/Round.steps = 2
"""


@pytest.fixture(scope="module")
def chain(once, scenes):
    def fill(path):
        before = snapshot(scenes)
        Run(path, scenes, CHAIN).train().ok()
        assert snapshot(scenes) == before

    return Run(once("chain", fill), scenes, CHAIN)


def test_results_name_each_rounds_teacher_source_and_fate(chain):
    results = chain.results()
    keys = "name", "teacher", "warm_start_from", "steps", "promoted"
    assert [[row[key] for key in keys] for row in results["rounds"]] == [
        ["first", None, None, 20, True],
        ["student", "first", "first", 60, True],
        ["frozen", None, None, 8, False],
        ["heir", "student", "student", 2, False],
    ]
    assert (results["format_version"], results["exported_round"]) == (1, "student")
    student = results["rounds"][1]
    assert 0.2 < student["metrics"]["test"]["miou"] < 1
    assert list(student["metrics"]["val"]["iou"]) == [entry.name for entry in synthetic.CLASSES]
    assert student["seconds"] > 0
    assert student["ms_per_image"] > 0
    (version,) = (chain.path / "export").iterdir()
    assert snapshot(version) == snapshot(chain.round("student") / "saved_model")


def test_a_warm_started_round_scores_at_step_0_exactly_as_its_source(chain):
    source = chain.evaluations("first")[chain.results()["rounds"][0]["best_step"]]
    assert chain.evaluations("student")[0] == source
    assert read_json(chain.round("student") / "warm_start.json")["fresh"] == []


def test_a_warm_start_brings_the_weights_but_no_step_or_optimizer_state(finished, inject):
    inject("second.kill_train.1")
    second = "second/Round.warm_start_from = 'first'", "second/optimizer.average_decay = 0.9"
    finished.train("experiment.rounds = ['first', 'second']", *second).refused("killed", status=1)
    source = checkpoints.read(finished.round() / "best.ckpt")
    start = checkpoints.read(finished.round("second") / "model.ckpt-0")
    assert source.pop("global_step") > 0
    assert start["global_step"] == 0
    assert source["backbone/conv1/moving_mean"].any()
    for name, value in source.items():
        np.testing.assert_array_equal(start[name], value)
        np.testing.assert_array_equal(start[f"{name}/average"], value)
    slots = [value for name, value in start.items() if "/Adam" in name]
    assert slots
    assert not any(slot.any() for slot in slots)
    assert start["beta1_power"] == np.float32(0.9)


def test_the_export_scores_what_training_measured(chain):
    for row in chain.results()["rounds"]:
        evaluations = chain.evaluations(row["name"])
        assert evaluations[row["best_step"]]["miou"] == max(
            metrics["miou"] for metrics in evaluations.values()
        )
        assert row["metrics"]["val"]["miou"] == pytest.approx(
            evaluations[row["best_step"]]["miou"], abs=1e-4
        )


def test_training_and_evaluation_alternate_and_only_chosen_samples_are_pictured(chain):
    trained, evaluated = events(chain.round()), events(chain.round() / "eval_val")
    losses = [
        (event.wall_time, kind, event.step)
        for kind, written in (("train", trained), ("eval", evaluated))
        for event in written
        if any(value.tag == "loss" for value in event.summary.value)
    ]
    steps = [("train", step) for step in range(1, 21)]
    assert [entry[1:] for entry in sorted(losses)] == [
        *steps[:10],
        ("eval", 10),
        *steps[10:],
        ("eval", 20),
    ]
    pictures = [
        (event.step, value)
        for event in trained + evaluated
        for value in event.summary.value
        if value.HasField("image")
    ]
    assert [(step, value.tag) for step, value in pictures] == [
        (step, f"samples/{name}") for step in (10, 20) for name in PICTURED
    ]
    panels = np.split(
        np.asarray(Image.open(io.BytesIO(pictures[-1][1].image.encoded_image_string))), 4, axis=1
    )
    np.testing.assert_array_equal(
        panels[0], images.read(chain.data_dir / "val/images/synthetic_04_1.png")
    )
    np.testing.assert_array_equal(
        panels[1], images.read(chain.data_dir / "val/labels/synthetic_04_1.png")
    )
    np.testing.assert_array_equal(panels[3][..., 0] == 255, (panels[1] != panels[2]).any(-1))


def test_no_op_is_added_while_training(chain):
    counts = re.findall(
        r"^batch .* ops (\d+)", (chain.round("student") / "log.txt").read_text(), re.M
    )
    assert len(counts) == 60
    assert len(set(counts)) == 1


def test_pseudo_labels_are_palette_pngs_of_each_frames_size(chain):
    paths = sorted((chain.round("student") / "pseudo_labels").rglob("*.png"))
    assert [path.name for path in paths] == sorted(
        path.name for path in (chain.data_dir / "unlabeled").iterdir()
    )
    with Image.open(paths[0]) as labels:
        assert (labels.mode, labels.size) == ("P", (64, 48))
        assert tuple(labels.getpalette()[:3]) == synthetic.CLASSES[0].color
        assert len(np.unique(labels)) > 1


def test_learning_rate_0_stops_after_patience_evaluations_and_stays_stopped(chain):
    assert list(chain.evaluations("frozen")) == [2, 4, 6, 8]
    row = chain.results()["rounds"][2]
    assert (row["best_step"], row["stopped_early"]) == (2, True)
    before = snapshot(chain.path)
    assert chain.train().ok().count("already done") == 4
    after = snapshot(chain.path)
    changed = [path.name for path in {*before, *after} if before.get(path) != after.get(path)]
    assert changed == ["provenance.json"]


def test_a_finished_round_keeps_only_its_best_weights(chain):
    assert [path.name for path in chain.round().glob("*.index")] == ["best.ckpt.index"]
    names = [name for name, _ in tf.train.list_variables(str(chain.round()))]
    assert "heads/classes/kernel" in names
    assert not any("Adam" in name or "average" in name for name in names)
    assert "Tiny.width = 8" in (chain.round() / "operative_train.gin").read_text()


def test_a_run_names_none_of_its_own_files_by_an_absolute_path(chain):
    for path, content in snapshot(chain.path).items():
        if path.name not in ("log.txt", "provenance.json") and not path.name.startswith("events"):
            assert str(chain.path).encode() not in content, path


@pytest.mark.slow
def test_students_stop_once_they_no_longer_improve_and_promotion_can_be_forced(finished):
    bindings = ["experiment.rounds = ['first', 'a', 'b', 'c']", "c/Round.warm_start_from = 'b'"]
    bindings += ["a/Round.teacher = 'best'", "b/Round.teacher = 'best'", "experiment.patience = 1"]
    bindings += ["a/optimizer.learning_rate = 0", "a/Round.steps = 1"]
    out = finished.train(*bindings).ok()
    assert "b: skipped, as the students have stopped improving" in out
    assert "c: skipped, as it needs b" in out
    assert (finished.results()["exported_round"], finished.results()["skipped_rounds"]) == (
        "first",
        ["b", "c"],
    )
    finished.train(*bindings, "experiment.always_promote = True").ok()
    assert finished.results()["exported_round"] == "a"
    assert [path.name for path in (finished.path / "export").iterdir()] == ["2"]


@pytest.mark.slow
def test_a_control_is_appended_to_a_finished_run_and_never_promoted(finished):
    bindings = ["experiment.rounds = ['first', 'student']", "experiment.always_promote = True"]
    bindings += ["student/Round.teacher = 'first'", "student/Round.warm_start_from = 'first'"]
    assert "control.gin" in finished.train(*bindings).ok()
    out = finished.train(*bindings, "include 'control.gin'").ok()
    assert out.count("already done") == 2
    _, student, control = finished.results()["rounds"]
    keys = "name", "control_of", "teacher", "warm_start_from", "steps", "promoted"
    assert [control[key] for key in keys] == ["student_control", "student", None, None, 40, False]
    assert finished.results()["exported_round"] == "student"
    ours, theirs = (100 * row["metrics"]["test"]["miou"] for row in (student, control))
    verb = "beats" if ours > theirs else "is worse than"
    assert re.search(
        rf"student {verb} its control.* test miou {ours:.1f} against {theirs:.1f}", out
    )
    assert finished.train(*bindings).ok().count("already done") == 2
