"""Commands on large or unusual data."""

import json

import numpy as np
import pytest
from helpers import Run, cli, plain_data, save
from PIL import Image
from writers import film

from naive_student.input_fns.media import images


def test_a_declared_class_with_no_pixels_is_warned_of_and_scored_as_null(tmp_path):
    run = Run(tmp_path / "run", plain_data(tmp_path / "data", "ground\nsky\ntree\n[b]unicorn/x\n"))
    assert "cannot be learned: [b]unicorn/x" in run.train("Round.steps = 2").ok()
    metrics = run.results()["rounds"][0]["metrics"]
    assert list(metrics) == ["val"]
    assert metrics["val"]["iou"].pop("[b]unicorn/x") is None
    assert metrics["val"]["miou"] == pytest.approx(np.mean(list(metrics["val"]["iou"].values())))


def test_a_dry_run_bounds_hours_of_video_without_decoding_it(tmp_path, monkeypatch):
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "cache"))
    root = plain_data(tmp_path / "data", mask=np.eye(1080, 1920, dtype=np.uint8))
    film(root / "unlabeled/long.mp4", range(2700), fps=0.25)
    out = cli(*Run(tmp_path / "run", root).words("augment.crop_size = None"), "--dry_run").ok()
    assert "working size 540" in out
    assert "up to 2000 unlabelled" in out
    assert "4 x 256 px" in out
    assert not (tmp_path / "cache/v1/videos").exists()


@pytest.mark.slow
def test_the_void_mask_is_void_in_every_pseudo_label(finished, tmp_path):
    bonnet = np.zeros((12, 16), np.uint8)
    bonnet[9:] = 255
    bindings = (
        "experiment.rounds = ['first', 'second']",
        "second/Round.teacher = 'first'",
        "second/Round.steps = 1",
    )
    finished.train(
        *bindings, f"unlabeled.void_mask = '{save(tmp_path / 'bonnet.png', bonnet)}'"
    ).ok()
    labels = np.array(
        [images.read_labels(path) for path in finished.round("second").rglob("*.png")]
    )
    assert labels.shape == (12, 48, 64)
    assert (labels[:, 36:] == 255).all()
    assert (labels[:, :36] < 7).all()


def test_camvid_under_the_sixteenth_protocol_with_the_videos(real_data):
    flags = (
        f"--data_dir={real_data}/camvid",
        f"--unlabeled={real_data}/videos",
        "--gin_file=camvid.gin",
    )
    report = json.loads(cli("check", *flags, "--json").ok())
    assert [split["labeled"] for split in report["splits"].values()] == [23, 101, 233]
    assert 344 + 15 < report["splits"]["train"]["unlabeled"] <= 344 + 22
    masks = sorted((real_data / "camvid/trainannot").iterdir())[::16]
    counts = np.bincount(np.ravel([np.asarray(Image.open(path)) for path in masks]))
    assert list(report["splits"]["train"]["pixels"].values()) == counts[:11].tolist()
