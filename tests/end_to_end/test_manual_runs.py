"""Runs the commands that the README and the page on data show, in order, on small data."""

import re
import shlex
import shutil

import numpy as np
import pytest
from helpers import ROOT, cli, noise, params, random_dinov2_folder, read_json
from servers import encoded, serving

from naive_student.input_fns.media import video


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    lines = [shlex.split(line) for block in blocks for line in block.splitlines()]
    return [words[1:] for words in lines if words[0] == "naive-student"]


@pytest.mark.slow
def test_the_commands_of_the_manual(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(scenes, "my_data")
    with video.writing(tmp_path / "footage/drive.mp4", (48, 64), 2) as add_frame:
        for number in range(4):
            add_frame(np.array(noise(number, (48, 64))))
    # The default recipe, with a few steps of smaller networks that need no download.
    brief = params(
        f"DINOv2.weights = '{random_dinov2_folder(tmp_path / 'dino')}'",
        "student/Network.backbone = @Tiny()",
        "small/Network.backbone = @Tiny()",
        "Tiny.stages = 1",
        "experiment.step_scale = 0.005",
        "evaluation.every = 10000",
        "runtime.threads = 1",
    )
    *commands, serve = [*commands_in("docs/data.md"), *commands_in("README.md")]
    assert len(commands) == 7
    for words in commands:
        cli(*words, *brief * (words[0] == "train")).ok()
    rounds = read_json(tmp_path / "runs/first/results.json")["rounds"]
    assert [row["name"] for row in rounds] == [
        "quick",
        "teacher_fine",
        "teacher",
        "student",
        "small",
    ]
    for made in ("look/contact_sheet.png", "runs/first/report.html", "out/overlays/drive.mp4"):
        assert (tmp_path / made).stat().st_size > 500
    assert serve == ["serve", "--model=models"]
    with serving("models") as server:
        assert server.ok(":overlay", encoded(noise(0))).startswith(b"\x89PNG")
