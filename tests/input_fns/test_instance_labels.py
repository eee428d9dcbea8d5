"""Instances in the data: how they are read, cropped and drawn."""

import json

import gin
import numpy as np
import pytest
from helpers import Run, cli, noise, params, plain_data, prepared, save

from naive_student.estimators.tasks.panoptic import Panoptic
from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.labels import segments
from naive_student.input_fns.loading import augment, batches

CLASSES = synthetic.CLASSES
ROAD, CAR, PERSON = 1, 5, 6
INSTANCES = np.zeros((24, 32), np.uint16)
INSTANCES[:8, :8], INSTANCES[:8, 8:20] = 7, 300


@pytest.mark.parametrize("folder", ["instances", "labels"])
def test_instance_masks_alone_serve_two_classes(folder, tmp_path):
    plain_data(tmp_path, "back\nfront\n", mask=INSTANCES)
    for split in ("train", "val"):
        (tmp_path / split / "labels").rename(tmp_path / split / folder)
    if folder == "labels":
        cli("check", f"--data_dir={tmp_path}").refused("dataset.mask_values = 'instances'")
        gin.parse_config("dataset.mask_values = 'instances'")
    data, _ = prepared(tmp_path)
    assert [class_.is_thing for class_ in data.classes] == [False, True]
    assert data.instance_area() == data.least_instance_area() == 80
    assert segments.read(data.val[0], data.classes, True)[[0, 0, 9], [0, 8, 0]].tolist() == [
        257,
        513,
        0,
    ]
    (tmp_path / "classes.txt").write_text("a\nb\nc\n")
    cli("check", f"--data_dir={tmp_path}", *params("dataset.mask_values = 'instances'")).refused(
        "with 3 classes"
    )


def test_things_come_from_the_masks_or_from_gin(scenes, tmp_path):
    def things(*bindings):
        return json.loads(cli("check", f"--data_dir={scenes}", "--json", *params(*bindings)).ok())[
            "things"
        ]

    assert things() == ["car", "person"]
    assert things("dataset.things = ['person']") == ["person"]
    Run(tmp_path / "run", scenes).plan("Round.task = @Panoptic()", "dataset.things = []").refused(
        "needs instances"
    )
    root = plain_data(tmp_path / "data")
    save(root / "train/instances/train0.png", INSTANCES)
    cli("check", f"--data_dir={root}").refused("train1.png has no counterpart")


def test_crops_keep_instances_apart(scenes):
    data, _ = prepared(scenes)
    options = augment.Augment(crop_size=96, cutmix=1)
    ids = batches.TrainBatches(data, data.val, (8, 8), options, 0, "round", with_instances=True)(0)[
        "labels"
    ]
    assert set(segments.classes_of(ids[ids > 255])) == {CAR, PERSON}
    assert not np.isin(ids, [CAR, PERSON]).any()
    same = {"image": noise(0, (32, 32)), "labels": np.full((32, 32), CAR + 256)}
    assert np.unique(augment.cutmix(same, same, np.random.default_rng(0))["labels"]).tolist() == [
        CAR + 256,
        CAR + 512,
    ]


def test_overlays_outline_each_instance():
    ids = np.full((6, 9), ROAD)
    ids[1:5, 1:5], ids[1:5, 5:8] = CAR + 256, CAR + 512
    is_white = (segments.paint(ids, CLASSES) == 255).all(axis=-1)
    assert is_white[2].tolist() == [False, True, False, False, False, True, False, True, False]


def test_more_instances_than_the_model_can_give_are_warned_of(scenes):
    data, _ = prepared(scenes)
    assert Panoptic().warnings(data) == []
    (warning,) = Panoptic(max_instances=1).warnings(data)
    assert "only 1. Raise Panoptic.max_instances" in warning


def test_check_counts_instances_and_splits_a_binary_mask_unless_told_not_to(tmp_path):
    marked = np.zeros((24, 32), np.uint8)
    marked[:4, :4] = marked[4:6, 4:6] = marked[10:14, :5] = marked[20:, 27:] = 255
    classes = np.sign(marked)
    classes[10:15, 20:24] = 1  # A crowd.
    plain_data(tmp_path, "back\ncell\n", mask=classes)
    masks = list(tmp_path.glob("*/labels/*"))
    for path in masks:
        save(path.parents[1] / "instances" / path.name, marked)

    def checked(*bindings):
        return json.loads(cli("check", f"--data_dir={tmp_path}", "--json", *params(*bindings)).ok())

    whole, split = checked("dataset.split_instances = False"), checked()
    assert "dataset.split_instances = False" in " ".join(split["notes"])
    assert checked("dataset.split_instances = True")["instances"] == split["instances"]
    assert whole["instances"]["cell"]["most_in_an_image"] == 1
    assert split["instances"] == {
        "cell": {
            "total": 3 * len(masks),
            "most_in_an_image": 3,
            "mean_area": 20,
            "crowd_share": 0.25,
        }
    }
    assert "25.0%" in cli("check", f"--data_dir={tmp_path}").ok()


def test_parts_of_two_classes_or_two_instances_stay_apart():
    instances, classes = np.array([[1, 1, 1, 3, 0, 3]]), np.array([[1, 1, 2, 2, 0, 2]])
    assert segments.split(instances, classes).tolist() == [[1, 1, 2, 3, 0, 4]]


def test_check_refuses_and_warns_of_a_recipe_as_train_does(scenes, tmp_path):
    recipe = "--gin_file=panoptic.gin"
    cli("check", f"--data_dir={plain_data(tmp_path)}", recipe).refused("needs instances")
    outcome = cli("check", f"--data_dir={scenes}", recipe, *params("Panoptic.max_instances = 1"))
    assert "Raise Panoptic.max_instances" in outcome.ok()
