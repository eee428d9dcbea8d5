"""Runs the commands that the manual shows, in order."""

import os
import re
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import numpy as np
import painting
import pytest
from helpers import ROOT, cli, noise, params, random_dinov2_folder, read_json
from PIL import Image
from servers import encoded, serving

from naive_student.experiments.cli import flags
from naive_student.input_fns.media import encoding

pytestmark = pytest.mark.slow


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
    """The tutorial's test paints. Here, `my_data` has its labels already."""
    label, *commands, serve = commands_in("README.md")
    assert flags.parse(label[0], label[1:])["output_dir"] == "my_data"
    for words in [*commands_in("docs/data.md"), *commands]:
        run_briefly([word.replace("400,0,400", "40,0,40") for word in words])  # The clip is small.
    assert round_names(tmp_path / "runs/first") == ["teacher", "realtime"]
    for made in ("look/contact_sheet.png", "runs/first/report.html", "out/overlays/drive.mp4"):
        assert (tmp_path / made).stat().st_size > 500
    assert serve == ["serve", "--model=runs/first", "--round=realtime"]
    with serving("runs/first") as server:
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


# On the dashcam clip, by the key of a class: background, road and car. Points are shares of a side.
STROKES = [
    ("1", (0.05, 0.2), (0.45, 0.4), (0.6, 0.1), (0.95, 0.45)),
    ("1", (0.03, 0.55), (0.3, 0.57)),
    ("2", (0.25, 0.85), (0.45, 0.68), (0.7, 0.8), (0.9, 0.85)),
    ("3", (0.65, 0.63), (0.72, 0.63)),
    ("3", (0.84, 0.64), (0.96, 0.65)),
]


def test_the_tutorial(real_data, tmp_path, chromium, monkeypatch):
    """A shell runs it in a clone of the last commit, with only the system's Python at hand."""
    clone = tmp_path / "clone"
    subprocess.check_call(["git", "clone", "--quiet", ROOT, clone])
    (clone / "footage").mkdir()
    shutil.copy(real_data / "videos/udacity_test_video.mp4", clone / "footage/drive.mp4")
    monkeypatch.chdir(clone)
    for name in ("MAKEFLAGS", "RUNTIME", "VENV", "PYTHONPATH"):  # `make test-all` hands them down.
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "none"))
    setup, activate, label, *lines = lines_in("docs/tutorial.md")
    subprocess.check_call(setup, shell=True)

    command, (_, _, footage, folder, _) = [clone / ".venv/bin/naive-student"], label.split()
    with painting.Server(Path(folder.partition("=")[2]), footage, command=command) as server:
        page = painting.Page(chromium, server.url)
        for name in ("road", "car"):
            page.add_class(name)
        size = page.value("[easel.width, easel.height]")
        for key, *points in STROKES:
            page.press(key)
            page.drag(*np.multiply(points, size).tolist())
        page.saved()
        chromium.get("data:,")

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    script = ["set -ex", activate]
    for line in lines:
        if line.startswith("naive-student train"):
            line += " --gin_param=realtime/Round.steps=200 --gin_param=teacher/Round.steps=100"
        elif line.startswith("naive-student serve"):
            line = f"exec 3< <(exec {line}); server=$!; trap 'kill $server' EXIT; read -r <&3"
        script.append(line.replace("8501", str(port)))
    subprocess.check_call(["bash", "-c", "\n".join(script)])

    mask = np.asarray(Image.open("mask.png").resize((100, 100), Image.NEAREST))
    assert (mask[10, 20], mask[82, 50], mask[64, 90]) == (0, 1, 2)
    assert ",car," in (clone / "out/tracks.csv").read_text()
    for made in ("runs/road/report.html", "out/overlays/drive.mp4", "models/1/model.onnx"):
        assert (clone / made).stat().st_size > 500
