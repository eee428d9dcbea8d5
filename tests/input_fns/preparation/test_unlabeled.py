"""Video and loose images as unlabelled frames: rates, caps, duplicates and leaks."""

import shutil
import subprocess
from pathlib import Path

import gin
import imageio_ffmpeg
import numpy as np
import pytest
from helpers import noise, plain_data, prepared, save
from writers import film

from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import images
from naive_student.input_fns.preparation import prepare


def seeds_of(data, among):
    """Tells which of `noise`'s pictures each unlabelled frame is."""
    frames = [images.read(Path(record.image)).astype(int) for record in data.unlabeled]
    return [
        min(among, key=lambda seed: np.abs(frame - noise(seed, frame.shape[:2])).mean())
        for frame in frames
    ]


@pytest.fixture
def root(tmp_path):
    return plain_data(tmp_path / "data")


def test_frames_come_at_the_set_rate_and_the_labelled_scale(root):
    film(root / "unlabeled" / "day 1" / "drive [é].MP4", range(100, 130))
    data, _ = prepared(root)
    assert seeds_of(data, range(100, 130)) == [100, 105, 110, 115, 120, 125]
    assert {record.size for record in data.unlabeled} == {(24, 32)}


def test_a_wait_at_a_light_gives_one_frame(root, tmp_path):
    data, findings = prepared(root, film(tmp_path / "wait.mp4", [100, *[101] * 8, 102], fps=2))
    assert seeds_of(data, range(100, 103)) == [100, 101, 102]
    assert "nothing had changed: 7" in findings.notes[-1]


def test_a_videos_rotation_is_respected(root, tmp_path):
    straight, turned = film(tmp_path / "straight.mp4", [100]), tmp_path / "turned.mp4"
    ffmpeg = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "quiet"]
    # ffmpeg 6 changed how the tag is set.
    if subprocess.call([*ffmpeg, "-display_rotation", "90", "-i", straight, "-c", "copy", turned]):
        subprocess.check_call(
            [*ffmpeg, "-i", straight, "-c", "copy", "-metadata:s:v", "rotate=90", turned]
        )
    (record,) = prepared(root, turned)[0].unlabeled
    assert np.abs(images.read(Path(record.image)).astype(int) - np.rot90(noise(100))).mean() < 15


def test_the_cap_is_spread_over_all_the_footage(root, tmp_path):
    clips = (
        film(tmp_path / "a.mp4", range(100, 160), fps=2),
        film(tmp_path / "b.mp4", range(200, 230), fps=2),
    )
    gin.parse_config("unlabeled.max_frames = 9")
    data, findings = prepared(root, *clips)
    assert seeds_of(data, range(100, 230)) == [*range(100, 160, 10), *range(200, 230, 10)]
    assert "has 90 frames. 9 are taken" in findings.notes[0]


def test_repeats_of_scored_images_are_left_out_and_reported(root):
    save(root / "unlabeled/copy.jpg", noise(1000, (96, 128)), quality=80)
    save(root / "unlabeled/own.png", noise(500))
    film(root / "unlabeled/clip.mp4", [1001, 501], fps=2, size=(192, 256))
    shutil.copy(root / "val/images/val0.png", root / "train/images/train1.png")
    data, findings = prepared(root)
    assert seeds_of(data, [500, 501, 1000, 1001]) == [500, 501]
    assert len(data.train) == 2
    text = "\n".join(findings.warnings)
    assert (
        "repeat a scored image: 2. unlabeled/copy (val image val0), unlabeled/clip/000000 (val "
        "image val1)" in text
    )
    assert "or are a copy of one: 1. train1 (val image val0)" in text


def test_mirrored_repeats_and_those_of_every_fold_are_left_out(tmp_path):
    root = plain_data(tmp_path / "data", train=8, val=0)
    for seed in range(8):
        save(root / f"unlabeled/u{seed}.png", noise(seed)[:, :: (1, -1)[seed % 2]])
    save(root / "unlabeled/own.png", noise(500))
    data = prepare.prepare(root, [], Findings(), fold_count=4).data
    assert [record.name for record in data.unlabeled] == ["unlabeled/own"]


def test_unreadable_files_are_skipped_with_a_counted_warning(root):
    save(root / "unlabeled/good.png", noise(500))
    (root / "unlabeled/empty.jpg").write_bytes(b"")
    (root / "unlabeled/broken.mp4").write_bytes(b"not a video")
    data, findings = prepared(root)
    assert [record.name for record in data.unlabeled] == ["unlabeled/good"]
    assert "cannot be read: 2." in findings.warnings[0]
