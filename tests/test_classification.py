import csv
import json

import numpy as np
import pytest
from helpers import AWKWARD, cli, events, noise, params, prepared, read_json, save

import naive_student
from naive_student.compat import tf
from naive_student.estimators.tasks.base import Domain
from naive_student.estimators.tasks.classification import Classification
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.readers import class_folders

NAMES = [AWKWARD[1], "green", "sky blue"]
CLASSES = [spec.Class(name, (0, 0, 0)) for name in "abcdef"]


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


def test_metrics_and_a_mixed_crops_loss_by_hand():
    task, falling = Classification(), np.float32([6, 5, 4, 3, 2, 1]) / 21
    said = {"labels": np.int32(0), "probabilities": falling}
    tally = sum(task.tally(said, np.full((2, 2), true), CLASSES) for true in (0, 0, 2, 4, 5, 255))
    found = task.metrics(tally, CLASSES)
    assert [found[name] for name in ("accuracy", "top_3", "top_5")] == [0.4, 0.6, 0.8]
    assert [found["recall"][name] for name in "abc"] == [1, None, 0]
    assert task.confusion(tally)[:, 0].tolist() == [2, 0, 1, 0, 1, 1]
    with tf.Graph().as_default(), tf.Session() as session:
        outputs = {"classes": tf.constant(np.log(falling).reshape(1, 1, 1, 6))}
        labels = tf.constant(
            [
                [[0, 0], [3, 255]],
            ]
        )
        loss = session.run(task.losses(outputs, labels, Domain(CLASSES, [1] * 6, None, 2)))
    assert loss["cross_entropy"] == pytest.approx([-(2 * np.log(6 / 21) + np.log(3 / 21)) / 3])


def test_noisy_student_from_folders_to_predictions(tmp_path):
    data, run = lay_out(tmp_path / "data"), tmp_path / "run"
    small = "Network.backbone = @Tiny()", "Tiny.stages = 1", "optimizer.learning_rate = 0.05"
    small += "experiment.step_scale = 0.04", "evaluation.every = 10000", "runtime.threads = 1"
    cli(
        "train",
        "--gin_file=classification.gin",
        f"--data_dir={data}",
        f"--run_dir={run}",
        *params(*small),
    ).ok()
    assert [
        row["metrics"]["test"]["accuracy"] for row in read_json(run / "results.json")["rounds"]
    ] == [1, 1]
    frames = read_json(run / "rounds/student/pseudo_labels.json")["frames"]
    assert all(
        np.argmax(found["pixels"]) == (100 + int(name[10:])) % 3 for name, found in frames.items()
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
    assert "is \\ said" in cli("evaluate", model, f"--data_dir={data}").ok()
    cli("predict", model, f"--input={data}/test", f"--output_dir={tmp_path}/out").ok()
    with open(tmp_path / "out/predictions.csv", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert len(rows) == 12
    assert all(row["name"].split("/")[0] == row["class"] for row in rows)
    assert {row["class"] for row in rows} == {"'=1+1", *NAMES[1:]}
    found = naive_student.load(run).predict(np.stack([tinted(n) for n in (200, 201)]))
    assert (found["labels"].tolist(), found["probabilities"].shape) == ([2, 0], (2, 3))
    cli("export", model, f"--output_dir={tmp_path}/onnx", "--format=onnx").ok()


@pytest.mark.parametrize(
    ("names", "are_classes"),
    [
        (["mask", "no_mask"], True),
        (["cat_images", "dog_images"], True),
        (["image_2", "semantic_rgb"], False),
        (["rgb", "gt"], False),
        (["images", "depth"], False),
    ],
)
def test_images_beside_masks_are_not_taken_for_classes(names, are_classes, tmp_path):
    for name in names:
        save(tmp_path / "train" / name / "0.png", noise(0))
    assert class_folders.detect(tmp_path) == are_classes
