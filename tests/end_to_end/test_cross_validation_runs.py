"""Without a validation split, rounds train on every label and are scored by their fold models."""

import json
import shutil

import numpy as np
import pytest
from helpers import Run, cli, noise, params, random_dinov2_folder, read_json, save
from PIL import Image

from naive_student.input_fns.datasets import synthetic

ROUNDS = (
    "experiment.rounds = ['first', 'second']",
    "experiment.twin_folds = 2",
    "evaluation.every = None",
    "second/Round.teacher = 'first'",
    "second/Round.warm_start_from = 'first'",
    "labeling.max_frames = 3",
)


@pytest.fixture(scope="session")
def labels_only(once):
    def fill(root):
        synthetic.write(root, labeled=6, unlabeled=2, scored=1, size=(48, 64))
        for split in ("val", "test"):
            shutil.rmtree(root / split)

    return once("labels_only", fill)


@pytest.fixture(scope="session")
def validated(once, labels_only):
    def fill(folder):
        output = Run(folder / "run", labels_only, *ROUNDS).train().ok()
        (folder / "output.txt").write_text(output)

    return Run(once("validated", fill) / "run", labels_only, *ROUNDS)


def fold_model_digests(run):
    return [read_json(run.round(name) / "twins.json")["result"] for name in ("first", "second")]


def test_the_model_trains_on_every_label_and_each_is_scored_once(validated):
    data, results = read_json(validated.path / "data.json"), validated.results()
    assert (len(data["train"]), data["val"]) == (6, [])
    assert sorted(sum(data["folds"], [])) == sorted(record["name"] for record in data["train"])
    for row in results["rounds"]:
        assert row["scored_by"] == {"method": "twins", "images": 6, "twins": 2}
        assert row["best_step"] == 20 and row["cpu_seconds"] > 0
        confusion = read_json(validated.round(row["name"]) / "details/details.json")["val"]
        assert np.sum(confusion["confusion"]) == sum(sum(each["pixels"]) for each in data["train"])
    assert len(read_json(validated.round("second") / "pseudo_labels.json")["frames"]) == 3


def test_thin_evidence_is_said_to_be_thin(validated):
    output = (validated.path.parent / "output.txt").read_text()
    assert "the recipe's order chooses second" in output and "(weakest: " in output
    assert validated.results()["exported_round"] == "second"
    report = (validated.path / "report.html").read_text()
    assert "too few images for an interval: 6" in report and "95% interval" not in report


def test_a_second_run_finds_all_done(validated, tmp_path):
    run = Run(shutil.copytree(validated.path, tmp_path / "run"), validated.data_dir, *ROUNDS)
    assert run.train().ok().count("already done") == 2


@pytest.mark.parametrize(
    "bindings",
    [
        pytest.param(["experiment.twin_folds = 0"], marks=pytest.mark.slow),
        # `first`'s fold models have trained on images of the new folds.
        ["experiment.twin_folds = 3", "first/Round.twins = 0"],
    ],
)
def test_fold_models_that_are_turned_off_score_and_teach_no_more(validated, tmp_path, bindings):
    run = Run(shutil.copytree(validated.path, tmp_path / "run"), validated.data_dir, *ROUNDS)
    run.train(*bindings).ok()
    assert run.digest() == validated.digest()
    for row in run.results()["rounds"]:
        assert (row["metrics"], row["scored_by"]["method"]) == ({}, "none")
    assert run.train(*bindings).ok().count("already done") == 2


def test_evaluate_refuses_to_score_the_images_that_the_model_has_seen(validated):
    words = f"--model={validated.path}", f"--data_dir={validated.data_dir}", "--split=val"
    cli("evaluate", *words).refused("trained on all of these", "--split=train")


def test_the_watcher_scores_each_fold_model_on_its_fold(validated, tmp_path):
    run = shutil.copytree(validated.path, tmp_path / "run")
    scores = json.loads(cli("evaluate", "--watch", f"--run_dir={run}", "--json").ok())["scores"]
    names = [f"{name}/twins/{fold}" for name in ("first", "second") for fold in (0, 1)]
    assert [score["round"] for score in scores] == names
    for score in scores:
        trained = read_json(run / "rounds" / score["round"] / "train.json")["result"]
        assert score["metrics"]["miou"] == pytest.approx(trained["metrics"]["miou"])


@pytest.mark.parametrize(
    "binding", ["dataset.val_fraction = 0.2", "evaluation.patience = 2", "dataset.folds = 6"]
)
def test_a_setting_that_needs_a_validation_split_gets_one(labels_only, tmp_path, binding):
    output = Run(tmp_path / "run", labels_only, *ROUNDS).plan(binding).ok()
    assert "5 labelled" in output and "folds for val" not in output


def test_no_fold_holds_an_image_that_a_warm_start_has_seen(validated, tmp_path):
    warm_start = f"first/Round.warm_start_from = '{validated.path}'"
    data_dir = shutil.copytree(validated.data_dir, tmp_path / "data")
    run = Run(tmp_path / "run", data_dir, *ROUNDS, warm_start)
    run.plan().refused("has trained on every image that cross-validation would score")
    for kind in ("images", "labels"):
        shutil.copytree(data_dir / "train" / kind, data_dir / "val" / kind)
        for path in sorted((data_dir / "val" / kind).iterdir())[2:]:
            path.unlink()
    run.plan().refused("has trained on 2 of this run's val images")
    for folder in ("val", "train/instances"):
        shutil.rmtree(data_dir / folder)
    for number in range(4):
        save(data_dir / f"train/images/new{'abcd'[number]}.png", noise(number))
        save(data_dir / f"train/labels/new{'abcd'[number]}.png", noise(number)[..., 0] // 128)
    assert "only the other 4 are scored" in run.plan().ok()


def test_no_fold_model_learns_from_the_labels_of_its_fold(validated, tmp_path):
    data_dir = shutil.copytree(validated.data_dir, tmp_path / "data")
    for name in read_json(validated.path / "data.json")["folds"][0]:
        (path,) = data_dir.glob(f"train/labels/{name}.*")
        Image.open(path).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(path)
    run = Run(tmp_path / "run", data_dir, *ROUNDS)
    run.train().ok()
    assert run.digest() != validated.digest()
    for changed, before in zip(fold_model_digests(run), fold_model_digests(validated)):
        assert [a == b for a, b in zip(changed["digests"], before["digests"])] == [True, False]


@pytest.mark.slow
def test_workers_share_the_fold_models_and_the_scoring(validated, tmp_path):
    run = Run(tmp_path / "run", validated.data_dir, *ROUNDS)
    assert "2 workers" in cli(*run.words(), "--workers=2").ok()
    assert fold_model_digests(run)[0] == fold_model_digests(validated)[0]
    first, alone = run.results()["rounds"][0], validated.results()["rounds"][0]
    assert first["metrics"] == alone["metrics"]
    assert "fold model 2: step 20" in (run.round() / "log_worker_0.txt").read_text()


@pytest.mark.slow
def test_the_default_recipe_on_the_fast_engine_survives_kills(
    labels_only, inject, tmp_path, monkeypatch
):
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "cache"))
    bindings = params(
        "import faults",
        "Round.task = @Faulty()",
        f"DINOv2.weights = '{random_dinov2_folder(tmp_path / 'dino')}'",
        "experiment.rounds = ['teacher', 'student']",
        "experiment.twin_folds = 2",
        "experiment.step_scale = 0.02",
        "runtime.engine = 'openvino'",
        "runtime.threads = 1",
    )

    def train(name, *more):
        return cli(
            "train", f"--data_dir={labels_only}", f"--run_dir={tmp_path}/{name}", *bindings, *more
        )

    def outcome(name):
        rounds = tmp_path / name / "rounds"
        records = [rounds / "student" / f"{stage}.json" for stage in ("train", "twins")]
        return [read_json(path)["result"] for path in records]

    train("calm").ok()
    inject("student.kill_train.10")
    train("killed").refused("student: training was killed", status=1)
    shutil.copytree(tmp_path / "killed", tmp_path / "moved")
    shutil.rmtree(tmp_path / "cache/v1/features")
    inject(
        "student.kill_train.6"
    )  # The round itself is past that step, and its fold models are not.
    train("killed").refused("cross-validating was killed", status=1)
    assert "fold model 1: resuming at step 5" in train("killed").ok()
    assert outcome("killed") == outcome("calm")
    assert "student/twins/1: step" in cli("evaluate", "--watch", f"--run_dir={tmp_path}/calm").ok()

    assert "resuming at step 8" in train("moved", *params("runtime.engine = 'tensorflow'")).ok()
    words = f"--model={tmp_path}/moved", f"--data_dir={labels_only}", "--split=train", "--json"
    assert json.loads(cli("evaluate", *words).ok())["images"] == 6
