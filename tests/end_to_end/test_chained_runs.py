"""The default recipe: its chain of warm starts, its first export, and what it evaluates on."""

import json
import os
import shutil
import signal

import numpy as np
import pytest
from helpers import Run, cli, events, finish, params, random_dinov2_folder, read_json

import naive_student as ns
from naive_student.estimators.inference import onnx_export
from naive_student.experiments.planning import config, planner
from naive_student.experiments.rounds import kinds
from naive_student.experiments.store import pseudo_labels
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.media import images

ROUNDS = (
    "experiment.rounds = ['first', 'second']",
    "experiment.twin_folds = 2",
    "evaluation.every = None",
    "image_summaries.worst = 20",
    "second/Round.teacher = 'first'",
    "second/Round.warm_start_from = 'previous'",
    "second/Round.twins = 0",
    "second/Round.preferred = False",
    "second/Round.working_size = 32",
    "labeling.held_out = 2",
)


@pytest.fixture(scope="session")
def footage(once):
    def fill(root):
        synthetic.write(root, labeled=10, unlabeled=14, scored=1, size=(48, 64))
        for split in ("val", "test"):
            shutil.rmtree(root / split)

    return once("footage", fill)


@pytest.fixture(scope="session")
def chained(once, footage):
    def fill(folder):
        (folder / "output.txt").write_text(Run(folder / "run", footage, *ROUNDS).train().ok())

    return Run(once("chained", fill) / "run", footage, *ROUNDS)


def pictured(folder):
    """Returns the names of the samples in each evaluation's image summaries, by step."""
    by_step = {}
    for event in events(folder):
        for value in event.summary.value:
            if value.HasField("image"):
                by_step.setdefault(event.step, set()).add(value.tag.partition("/")[2])
    return by_step


def sources(*bindings):
    config.load(["default.gin"], bindings)
    return [plan.round.warm_start_from for plan in planner.plans()]


def test_each_student_starts_from_the_last_round_with_its_network():
    assert sources() == ["pretrained", "pretrained", "teacher", "quick", "pretrained"]
    assert sources("small/DINOv2.tokens = 12")[3] == "pretrained"
    assert sources("student/DINOv2.weights = 'facebook/dinov2-large'")[2] == "pretrained"
    assert sources("experiment.rounds = ['teacher', 'student', 'small']")[2] == "pretrained"


def test_no_evaluation_or_picture_is_of_an_image_that_its_model_has_trained_on(chained):
    data = read_json(chained.path / "data.json")
    for fold, names in enumerate(data["folds"]):
        folder = chained.round() / f"twins/{fold}/eval_val"
        assert pictured(folder) == {10: set(names), 20: set(names)}
    frames = {record["name"] for record in data["unlabeled"]}
    held_out = set(read_json(chained.round("second") / "pseudo_labels.json")["held_out"])
    for name in ("first", "second"):
        assert [path.name for path in chained.round(name).glob("eval_*")] == ["eval_unlabeled"]
        by_step = pictured(chained.round(name) / "eval_unlabeled")
        assert list(by_step) == [10, 20] and by_step[20] <= frames
    assert by_step[20] == held_out and len(held_out) == 2
    output = (chained.path.parent / "output.txt").read_text()
    assert "first: step 10, pictured on 3 unlabelled frames, as it trains on every label" in output


def test_held_out_frames_teach_nothing(chained):
    workload = kinds.ImageWorkload.stored_in(RunDir(chained.path))
    folder = RunDir(chained.path).round("second")
    trained_on = pseudo_labels.as_records(folder, workload.data, 1.0)
    held_out = pseudo_labels.held_out_records(folder, workload.data)
    names = sorted(record.name for record in [*trained_on, *held_out])
    assert len(held_out) == 2 and names == sorted(workload.data.digests("unlabeled"))


def test_a_score_has_a_range_and_a_student_without_fold_models_has_its_agreement(chained):
    first, second = chained.results()["rounds"]
    low, high = first["val_interval"]
    assert low < first["metrics"]["val"]["miou"] < high and first["agreement"] is None
    assert (second["metrics"], second["val_interval"]) == ({}, None)
    assert (second["warm_start_from"], second["promoted"]) == ("first", False)
    in_training = chained.evaluations("second")[20]["miou"]
    assert 0 < second["agreement"] == pytest.approx(in_training, abs=0.03)
    report = (chained.path / "report.html").read_text()
    assert f"({100 * low:.1f} to {100 * high:.1f})" in report and "Unlabelled frames" in report


def test_a_round_works_at_its_own_size_and_answers_at_the_images(chained):
    model = ns.load(chained.path, round="second")
    assert model.predictor.metadata.working_size == 32
    assert model.predict(np.zeros((48, 64, 3), np.uint8))["labels"].shape == (48, 64)


def test_the_model_is_usable_before_it_is_scored(chained, tmp_path):
    run = Run(tmp_path / "run", chained.data_dir, *ROUNDS)
    process = run.start("experiment.rounds = ['first']")
    for line in process.stdout:
        if "cross-validating" in line:
            os.killpg(process.pid, signal.SIGKILL)
            break
    finish(process)
    (row,) = run.results()["rounds"]
    assert (row["metrics"], row["scored_by"]["method"]) == ({}, "pending")
    assert "is ready, and not yet scored" in (run.path / "report.html").read_text()
    assert json.loads(cli("runs", tmp_path, "--json").ok())["runs"][0]["state"] == "unfinished"
    image = images.read(next(chained.data_dir.glob("train/images/*")))
    early = ns.load(run.path / "export").predict(image)["labels"]
    assert "exporting" not in run.train("experiment.rounds = ['first']").ok()
    assert run.results()["rounds"][0]["metrics"] == chained.results()["rounds"][0]["metrics"]
    assert np.array_equal(ns.load(run.path).predict(image)["labels"], early)
    assert "| miou |" in (run.path / "export/1/assets.extra/model_card.md").read_text()


def test_without_folds_every_label_is_trained_on_and_nothing_is_scored(chained, tmp_path):
    bindings = *ROUNDS, "experiment.rounds = ['first']", "experiment.twin_folds = 0"
    run = Run(tmp_path / "run", chained.data_dir, *bindings)
    assert "10 labelled" in run.train().ok()
    assert run.digest() == chained.digest() and not (run.round() / "twins").exists()
    (row,) = run.results()["rounds"]
    assert (row["metrics"], row["scored_by"]["method"]) == ({}, "none")
    assert "has no score on human labels" in (run.path / "report.html").read_text()
    assert "already done" in run.train().ok()
    assert json.loads(cli("runs", tmp_path, "--json").ok())["runs"][0]["state"] == "done"
    cli(
        "report",
        f"--run_dir={run.path}",
        f"--run_dir={chained.path}",
        f"--output_dir={tmp_path}/both",
    ).ok()
    cli("export", f"--model={run.path}", f"--output_dir={tmp_path}/out").ok()
    sweep = Run(tmp_path / "sweep", chained.data_dir, *bindings, "sweep.seeds = [0, 1]")
    cli("sweep", *sweep.words()[1:]).refused("gets no val score")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["realtime.gin", "panoptic.gin"])
def test_realtime_runs_on_the_fast_engine_and_in_onnx(recipe, footage, tmp_path):
    bindings = params(
        f"DINOv2.weights = '{random_dinov2_folder(tmp_path / 'dino')}'",
        "experiment.rounds = ['teacher', 'realtime']",
        "experiment.twin_folds = 0",
        "experiment.step_scale = 0.03",
        "realtime/Round.teacher = 'teacher'",
    )
    run = tmp_path / "run"
    cli(
        "train", f"--gin_file={recipe}", f"--data_dir={footage}", f"--run_dir={run}", *bindings
    ).ok()
    model = ns.load(run, round="realtime")
    assert model.predictor.engine.arithmetic.startswith("OpenVINO")
    words = f"--model={run}", "--round=realtime", f"--output_dir={tmp_path}/out", "--format=onnx"
    cli("export", *words).ok()
    image = images.resize(images.read(next(footage.glob("train/images/*"))), (75, 101))
    in_onnx = onnx_export.load(tmp_path / "out" / onnx_export.FILE, threads=1)(image)
    assert np.mean(in_onnx["labels"] == model.predict(image)["labels"]) > 0.98
