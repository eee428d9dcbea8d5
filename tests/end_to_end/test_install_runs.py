"""The package works away from the checkout, with no pins but its own."""

import subprocess
import sys
import zipfile

import color_model
import painting
import pytest
from helpers import ROOT, noise, params, random_dinov2_folder, read_json
from servers import encoded, serving

from naive_student.experiments.planning import gin_parser


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works(source, scenes, tmp_path, chromium):
    """Both ways take the last commit, and not the working tree."""
    requirement = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.check_call(["git", "clone", "--quiet", ROOT, tmp_path / "clone"])
        subprocess.check_call(
            [sys.executable, "-m", "build", "--outdir", tmp_path, tmp_path / "clone"]
        )
        (requirement,) = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(requirement).namelist()
        assert {name.rpartition("/")[2] for name in names if name.endswith(".gin")} == set(
            gin_parser.shipped()
        )
        assert all(name.startswith("naive_student") and "/tests/" not in name for name in names)
    subprocess.check_call([sys.executable, "-m", "venv", tmp_path / "venv"])
    subprocess.check_call([tmp_path / "venv/bin/pip", "install", "--quiet", requirement])
    assert_the_demo_learns(tmp_path)
    assert_the_pages_have_their_files(tmp_path, scenes, chromium)
    if source == "wheel":
        assert_the_default_recipe_runs_on_the_fast_engine(tmp_path, scenes)


def assert_the_default_recipe_runs_on_the_fast_engine(tmp_path, scenes):
    """With the real DINOv2-small in every round, and few steps."""
    brief = params(
        "DINOv2.weights = 'facebook/dinov2-small'",
        *(f"{name}/DINOv2.tokens = 12" for name in ("teacher_fine", "teacher", "student")),
        "experiment.step_scale = 0.1",
        "evaluation.every = 10000",
    )
    command = tmp_path / "venv/bin/naive-student"
    for words in (
        ["train", f"--data_dir={scenes}", "--run_dir=run", *brief],
        [
            "predict",
            "--model=run",
            "--round=small",
            f"--input={scenes}/test/images",
            "--output_dir=out",
        ],
    ):
        output = subprocess.check_output(
            [command, *words], cwd=tmp_path, stderr=subprocess.STDOUT, text=True
        )
        assert "TensorFlow runs" not in output
    rounds = read_json(tmp_path / "run/results.json")["rounds"]
    assert len(rounds) == 5
    assert rounds[-1]["metrics"]["test"]["miou"] > 0.4
    metadata = read_json(tmp_path / "run/rounds/small/saved_model/assets.extra/model.json")
    assert metadata["precisions"]["fp32"]["passed"]


def assert_the_demo_learns(tmp_path):
    demo = [
        "train",
        "--gin_file=demo.gin",
        "--run_dir=demo",
        "--gin_param=experiment.step_scale=0.2",
    ]
    subprocess.check_call([tmp_path / "venv/bin/naive-student", *demo], cwd=tmp_path)
    rounds = read_json(tmp_path / "demo/results.json")["rounds"]
    assert len(rounds) == 4
    assert rounds[-1]["metrics"]["test"]["miou"] > 0.4


def assert_the_pages_have_their_files(tmp_path, scenes, chromium):
    command = [tmp_path / "venv/bin/naive-student"]
    model = tmp_path / "demo"
    color_model.traffic(tmp_path / "clip.mp4")
    words = f"--model={model}", f"--input={tmp_path}/clip.mp4", f"--output_dir={tmp_path}/tracked"
    subprocess.check_call([*command, "predict", *words, "--track"], cwd=tmp_path)
    assert "% of the picture" in chromium.read_whole(tmp_path / "tracked/chart.html")
    with serving(model, command) as server:
        assert "This is version" in server.ok(":preview", encoded(noise(0)))["about"]
        assert b"Drop a photo" in server.ask("/")[1]
    weights = params(f"DINOv2.weights = '{random_dinov2_folder(tmp_path / 'dino')}'")
    with painting.Server(tmp_path / "labels", words[1], *weights, command=command) as server:
        page = painting.Page(chromium, server.url)
        page.drag((10, 10), (30, 10))
        page.saved()
        assert len(list(tmp_path.glob("labels/train/labels/*.png"))) == 1
        chromium.get("data:,")
