"""Runs the commands that the manual shows, in order."""

import os
import re
import shlex
import shutil
import socket
import subprocess

import numpy as np
import pytest
from helpers import ROOT, cli, noise, params, random_dinov2_folder, read_json
from PIL import Image
from servers import encoded, serving

from naive_student.input_fns.media import encoding

pytestmark = pytest.mark.slow
DEFAULT_ROUNDS = ["quick", "teacher", "student", "small", "realtime"]


def blocks_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def lines_in(page):
    return [line for block in blocks_in(page, "sh") for line in block.splitlines()]


def commands_in(page):
    lines = map(shlex.split, lines_in(page))
    return [words[1:] for words in lines if words[0] == "naive-student"]


def round_names(run):
    return [row["name"] for row in read_json(run / "results.json")["rounds"]]


@pytest.fixture
def run_briefly(scenes, tmp_path, monkeypatch):
    """Lays out the manual's folders. Training takes a few steps of networks that are at hand."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(scenes, "my_data")
    with encoding.writing(tmp_path / "footage/drive.mp4", (48, 64), 2) as add_frame:
        for number in range(4):
            add_frame(np.array(noise(number, (48, 64))))
    brief = params(
        f"DINOv2.weights = '{random_dinov2_folder(tmp_path / 'dino')}'",
        "student/Network.backbone = @Tiny()",
        "small/Network.backbone = @Tiny()",
        "realtime/Network.backbone = @Tiny()",
        "realtime/Network.decoder = @FPN()",
        "Tiny.stages = 1",
        "experiment.step_scale = 0.005",
        "evaluation.every = 10000",
        "runtime.threads = 1",
    )
    return lambda words: cli(*words, *brief * (words[0] == "train")).ok()


def test_the_commands_of_the_readme(run_briefly, tmp_path):
    *commands, serve = [*commands_in("docs/data.md"), *commands_in("README.md")]
    assert len(commands) == 7
    for words in commands:
        run_briefly(words)
    assert round_names(tmp_path / "runs/first") == DEFAULT_ROUNDS
    for made in ("look/contact_sheet.png", "runs/first/report.html", "out/overlays/drive.mp4"):
        assert (tmp_path / made).stat().st_size > 500
    assert serve == ["serve", "--model=models"]
    with serving("models") as server:
        assert server.ok(":overlay", encoded(noise(0))).startswith(b"\x89PNG")


def test_the_common_jobs(run_briefly, tmp_path):
    for words in commands_in("docs/how_to.md"):
        run_briefly(words)
    assert "small_control" in round_names(tmp_path / "runs/a")
    assert "Round.steps" in (tmp_path / "compared/comparison.html").read_text(encoding="utf-8")
    assert len((tmp_path / "measured/areas.csv").read_text().splitlines()) == 1 + 4
    assert (tmp_path / "deploy/model.onnx").exists()
    Image.fromarray(noise(0)).save("photo.jpg")
    (program,), names = blocks_in("docs/how_to.md", "python"), {}
    exec(program, names)
    assert names["labels"].shape == noise(0).shape[:2]


def test_the_tutorial(real_data, tmp_path):
    """A shell runs it in a clone of the last commit. Only the rounds after `quick` are cut down."""
    clone = tmp_path / "clone"
    subprocess.check_call(["git", "clone", "--quiet", ROOT, clone])
    shutil.copytree(real_data / "camvid", clone / "data/camvid")  # The download then only verifies.
    weights = random_dinov2_folder(tmp_path / "dino")
    brief = [
        f"{name}/{binding}"
        for name in DEFAULT_ROUNDS[1:-1]
        for binding in (
            f"DINOv2.weights = '{weights}'",
            "DINOv2.tokens = 6",
            "DINOv2.max_stride = None",
            "Round.steps = 4",
            "evaluation.every = 10000",
        )
    ]
    brief += ["realtime/Round.steps = 4", "realtime/labeling.max_frames = 10"]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    script = ["set -ex"]
    for line in lines_in("docs/tutorial.md"):
        if line.startswith("naive-student train") and "default.gin" in line:
            line = " ".join([line, *map(shlex.quote, params(*brief))])
        elif line.startswith("naive-student serve"):
            line = f"exec 3< <(exec {line}); server=$!; trap 'kill $server' EXIT; read -r <&3"
        script.append(line.replace("8501", str(port)))
    # `make test-all` hands its own RUNTIME and VENV down.
    inherited = "MAKEFLAGS", "RUNTIME", "VENV", "PYTHONPATH"
    environment = {name: value for name, value in os.environ.items() if name not in inherited}
    subprocess.check_call(["bash", "-c", "\n".join(script)], cwd=clone, env=environment)

    assert round_names(clone / "runs/street") == DEFAULT_ROUNDS
    quick = read_json(clone / "runs/street/results.json")["rounds"][0]
    assert quick["metrics"]["test"]["miou"] > 0.58
    predicted = np.asarray(Image.open(clone / "out/labels/Seq05VD_f00000.png"))
    assert np.array_equal(np.asarray(Image.open(clone / "mask.png")), predicted)
    for made in ("look/contact_sheet.png", "runs/street/report.html", "models/1/model.onnx"):
        assert (clone / made).stat().st_size > 500
