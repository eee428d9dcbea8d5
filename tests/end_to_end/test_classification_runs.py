"""Classification, from a folder for each class to predictions and an export."""

import csv
import json

import numpy as np
import pytest
from helpers import (
    AWKWARD,
    cli,
    events,
    noise,
    params,
    prepared,
    random_dinov2_folder,
    read_json,
    save,
)

import naive_student

NAMES = [AWKWARD[1], "green", "sky blue"]


def tinted(number, size=(24, 32)):
    image = noise(number, size) // 3
    image[..., number % 3] += 150
    return image


def lay_out(root):
    for number in range(30):
        split = "train" if number < 18 else "test"
        size = (24, 32) if number % 2 else (40, 30)
        save(root / split / NAMES[number % 3] / f"{number}.png", tinted(number, size))
        save(root / "unlabeled" / f"{number}.png", tinted(100 + number))
    return root


def test_a_class_is_held_out_from_each_folder_and_misplaced_files_are_named(tmp_path, scenes):
    data, _ = prepared(lay_out(tmp_path / "data"))
    assert data.class_names == NAMES
    assert sorted(record.name.split("/")[0] for record in data.val) == NAMES
    check = "check", f"--data_dir={tmp_path}/data"
    assert "--gin_file=classification.gin" in cli(*check).ok()
    plan = "train", f"--run_dir={tmp_path}/run", "--dry_run"
    cli(*plan, check[1]).refused("Use --gin_file=classification.gin")
    cli(*plan, f"--data_dir={scenes}", "--gin_file=classification.gin").refused(
        "one class an image"
    )
    save(tmp_path / "data/test/gren/0.png", noise(0))
    save(tmp_path / "data/train/stray.png", noise(1))
    cli(*check).refused("Did you mean 'green'?", "stray.png")


def test_noisy_student_from_folders_to_predictions(tmp_path):
    data, run = lay_out(tmp_path / "data"), tmp_path / "run"
    small = "Network.backbone = @Tiny()", "Tiny.stages = 1", "optimizer.learning_rate = 0.05"
    small += "experiment.step_scale = 0.04", "evaluation.every = 10000", "runtime.threads = 1"
    cli(
        "train",
        "--gin_file=classification_resnet.gin",
        f"--data_dir={data}",
        f"--run_dir={run}",
        *params(*small),
    ).ok()
    assert [
        row["metrics"]["test"]["accuracy"] for row in read_json(run / "results.json")["rounds"]
    ] == [1, 1]
    frames = read_json(run / "rounds/student/pseudo_labels.json")["frames"]
    assert all(
        np.argmax(frame["pixels"]) == (100 + int(name[10:])) % 3 for name, frame in frames.items()
    )
    tags = {
        value.tag
        for event in events(run / "rounds/student/eval_val")
        for value in event.summary.value
    }
    assert sum(tag.startswith("samples/") for tag in tags) == 3
    model = f"--model={run}"
    scored = json.loads(cli("evaluate", model, f"--data_dir={data}", "--json").ok())
    assert scored["confusion"] == (4 * np.eye(3)).tolist()
    assert "true \\ predicted" in cli("evaluate", model, f"--data_dir={data}").ok()
    cli("predict", model, f"--input={data}/test", f"--output_dir={tmp_path}/out").ok()
    with open(tmp_path / "out/predictions.csv", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert len(rows) == 12
    assert all(row["name"].split("/")[0] == row["class"] for row in rows)
    assert {row["class"] for row in rows} == {"'=1+1", *NAMES[1:]}
    prediction = naive_student.load(run).predict(np.stack([tinted(n) for n in (200, 201)]))
    assert (prediction["labels"].tolist(), prediction["probabilities"].shape) == ([2, 0], (2, 3))
    cli("export", model, f"--output_dir={tmp_path}/onnx", "--format=onnx").ok()


@pytest.mark.slow
def test_the_frozen_recipe_learns_from_every_label_and_exports(tmp_path):
    data, run = lay_out(tmp_path / "data"), tmp_path / "run"
    small = f"DINOv2.weights = '{random_dinov2_folder(tmp_path / 'dino')}'", "Round.twins = 1"
    small += "experiment.step_scale = 0.2", "runtime.threads = 1"
    train = "train", "--gin_file=classification.gin", f"--data_dir={data}", f"--run_dir={run}"
    cli(*train, *params(*small)).ok()
    rounds = read_json(run / "results.json")["rounds"]
    assert [row["scored_by"]["method"] for row in rounds] == ["twins"] * 2
    assert [row["metrics"]["test"]["accuracy"] for row in rounds] == [1, 1]
    export = "export", f"--model={run}", "--round=student", "--format=onnx"
    cli(*export, f"--output_dir={tmp_path}/onnx").ok()
