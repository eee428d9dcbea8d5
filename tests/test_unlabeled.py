"""Video and loose images as unlabelled frames: rates, caps, duplicates and leaks."""

import shutil
import subprocess
from pathlib import Path

import gin
import imageio_ffmpeg
import numpy as np
import pytest
from helpers import Run, noise, plain_data, prepared, save

from naive_student.input_fns.media import images, video
from naive_student.input_fns.options import UnlabeledOptions
from naive_student.input_fns.preparation import near_duplicates


def film(path, seeds, fps=10, size=(48, 64)):
    with video.writing(path, size, fps) as add_frame:
        for seed in seeds:
            add_frame(noise(seed, size))
    return path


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
    assert len(data.train) == 3
    text = "\n".join(findings.warnings)
    assert (
        "repeat a scored image: 2. unlabeled/copy (val image val0), unlabeled/clip/000000 (val "
        "image val1)" in text
    )
    assert "Training images that repeat a scored image: 1. train1 (val image val0)" in text


def test_real_frames_are_known_again_after_rescaling_and_compression(real_data, tmp_path):
    scored = [images.read(path) for path in sorted((real_data / "camvid/test").iterdir())[::8]]
    gallery = near_duplicates.Gallery(
        [near_duplicates.thumbnail(image) for image in scored], UnlabeledOptions().leak_threshold
    )
    with video.writing(tmp_path / "clip.mp4", (720, 960), 2) as add_frame:
        for image in scored:
            add_frame(images.resize(image, (720, 960)))
    filmed = list(video.frames(tmp_path / "clip.mp4", video.probe(tmp_path / "clip.mp4")))
    for index, image in enumerate(scored):
        small = images.read(
            save(tmp_path / "small.jpg", images.resize(image, (180, 240)), quality=60)
        )
        brighter = (image * 1.05 + 3).clip(0, 255).astype(np.uint8)
        assert [
            gallery.find(near_duplicates.thumbnail(copy))
            for copy in (small, filmed[index], brighter)
        ] == [index] * 3


def test_a_person_before_a_fixed_camera_is_a_new_picture():
    scene = noise(0, (360, 480))
    entered = scene.copy()
    entered[100:140, 200:215] = 255 * (scene[120, 207].mean() < 128)
    assert not near_duplicates.alike(
        near_duplicates.thumbnail(scene), near_duplicates.thumbnail(entered), 0.2
    )


def test_unreadable_files_are_skipped_with_a_counted_warning(root):
    save(root / "unlabeled/good.png", noise(500))
    (root / "unlabeled/empty.jpg").write_bytes(b"")
    (root / "unlabeled/broken.mp4").write_bytes(b"not a video")
    data, findings = prepared(root)
    assert [record.name for record in data.unlabeled] == ["unlabeled/good"]
    assert "cannot be read: 2." in findings.warnings[0]


def test_a_dry_run_bounds_hours_of_video_without_decoding_it(tmp_path, monkeypatch):
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "cache"))
    root = plain_data(tmp_path / "data", mask=np.eye(1080, 1920, dtype=np.uint8))
    film(root / "unlabeled/long.mp4", range(2700), fps=0.25)
    out = Run(tmp_path / "run", root).plan("augment.crop_size = None").ok()
    assert "working size 540" in out
    assert "up to 2000 unlabelled" in out
    assert "4 x 256 px" in out
    assert f"MB in {tmp_path}/cache." in out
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
