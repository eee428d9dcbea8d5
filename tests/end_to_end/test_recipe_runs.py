"""Every shipped gin file trains.

The classifiers need other data, and the clusters' files need workers. Each has its own tests.
"""

import shutil

import pytest
from helpers import (
    cli,
    noise,
    params,
    planned,
    random_dinov2_folder,
    random_resnet_file,
    read_json,
    save,
)

from naive_student.experiments.planning import gin_parser, planner

CLASSIFIERS = "classification.gin", "classification_resnet.gin"
FOR_CLUSTERS = "all_reduce.gin", "ps_sync.gin", "ps_async.gin"


def flags_for(name):
    """A file that is no whole recipe is added to a short one."""
    if name == "control.gin":
        return ["--gin_file=demo.gin", f"--gin_file={name}"]
    is_recipe = gin_parser.shipped()[name].parent.name == "recipes"
    return [*["--gin_file=supervised.gin"] * (not is_recipe), f"--gin_file={name}"]


@pytest.mark.parametrize("name", sorted(set(gin_parser.shipped()) - set(CLASSIFIERS)))
def test_every_shipped_gin_file_has_a_plan(name, scenes, tmp_path):
    small = params(f"DINOv2.weights = '{random_dinov2_folder(tmp_path / 'dino')}'")
    places = f"--data_dir={scenes}", f"--run_dir={tmp_path}/run"
    assert "Plan:" in planned("train", *flags_for(name), *places, *small).ok()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    sorted(set(gin_parser.shipped()) - {"cityscapes.gin", *CLASSIFIERS, *FOR_CLUSTERS}),
)
def test_every_shipped_gin_file_trains_briefly(name, scenes, tmp_path):
    weights = random_resnet_file(tmp_path / "random.safetensors", 50 if "resnet50" in name else 18)
    brief = params(
        "experiment.step_scale = 0.001", "Round.batch_size = 2", f"ResNet.weights = '{weights}'"
    )
    brief += params(f"DINOv2.weights = '{random_dinov2_folder(tmp_path / 'dino')}'")
    data = [f"--data_dir={scenes}"] * (name not in ("demo.gin", "synthetic.gin"))
    out = cli("train", *flags_for(name), *data, f"--run_dir={tmp_path}/run", *brief).ok()
    assert ("synthetic scenes" in out) == (not data)
    rows = read_json(tmp_path / "run/results.json")["rounds"]
    assert [row["name"] for row in rows] == [plan.name for plan in planner.all_plans()]
    assert all(row["steps"] >= 1 and 0 <= row["metrics"]["test"]["miou"] <= 1 for row in rows)
    shutil.rmtree(tmp_path / "run")


@pytest.mark.slow
def test_the_cityscapes_recipe_trains_briefly_on_the_layout_sample(real_data, tmp_path):
    root = shutil.copytree(
        real_data / "formats/layouts/cityscapes_dataset/train_dataset", tmp_path / "data"
    )
    # The sample's val is all void, and it has no sequence.
    for kind in ("gtFine", "leftImg8bit"):
        shutil.rmtree(root / kind / "val")
        (root / kind / "test").rename(root / kind / "val")
    save(root / "leftImg8bit_sequence/train/town/town_0_0_leftImg8bit.png", noise(0))
    weights = random_resnet_file(tmp_path / "random.safetensors", 50)
    brief = params("experiment.step_scale = 1e-6", "Round.batch_size = 2", "augment.crop_size = 32")
    brief += params(
        f"ResNet.weights = '{weights}'",
        "experiment.rounds = ['teacher', 'student_1', 'finetune_1']",
    )
    cli(
        "train",
        "--gin_file=cityscapes.gin",
        f"--data_dir={root}",
        f"--run_dir={tmp_path}/run",
        *brief,
    ).ok()
    assert [
        "pq" in row["metrics"]["val"] for row in read_json(tmp_path / "run/results.json")["rounds"]
    ] == [True] * 3
    shutil.rmtree(tmp_path / "run")
