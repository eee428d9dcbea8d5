"""`predict` on video files: tracks, counts, steady masks, sound and resuming."""

import csv
import shutil

import color_model
import pytest
import random_models
from color_model import RED, SIZE, scene, traffic
from helpers import cli, finish, noise, save, start, wait_until
from kills import visible

import naive_student as ns
from naive_student.experiments.prediction import video_files
from naive_student.input_fns.media import encoding, video, video_streams

LINE = "--line=80,0,80,96"


@pytest.fixture
def words(once, tmp_path):
    return "predict", f"--model={color_model.get(once)}", f"--input={tmp_path}/in"


def table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_tracks_counts_and_an_overlay_with_the_sound(words, tmp_path):
    silent, out = traffic(tmp_path / "silent.mp4", 80), tmp_path / "out"
    (tmp_path / "in").mkdir()
    sound = "-f", "lavfi", "-i", "sine=d=4", "-c:v", "copy", "-c:a", "pcm_s16le"
    video_streams.run("-i", str(silent), *sound, f"{tmp_path}/in/road.mov").check_returncode()
    cli(*words, f"--output_dir={out}", LINE).ok()
    counts = {(row["class"], row["direction"]): row["count"] for row in table(out / "counts.csv")}
    assert counts == {
        ("car", "left"): "0",
        ("car", "right"): "2",
        ("'=bike", "left"): "2",
        ("'=bike", "right"): "0",
    }
    cars = [float(row["seconds"]) for row in table(out / "crossings.csv") if row["class"] == "car"]
    assert cars == [0.85, 2.85]
    tracks = table(out / "tracks.csv")
    (car,) = (row for row in tracks if (row["frame"], row["class"]) == ("10", "car"))
    assert [car[name] for name in ("image", "seconds", "left", "top", "width", "height")] == [
        "road.mov",
        "0.5",
        "30",
        "10",
        "24",
        "16",
    ]
    assert len({row["id"] for row in tracks}) == 4
    assert f"11,{car['id']},31,11,24,16,1,-1,-1,-1" in (out / "tracks/road.txt").read_text().split()
    assert "car right over 80,0,80,96" in (out / "chart.html").read_text()
    overlay = out / "overlays/road.mp4"
    assert "Audio: aac" in video_streams.run("-i", str(overlay)).stderr
    assert [frame.shape[:2] for frame in video.frames(overlay, video.probe(overlay))] == [SIZE] * 80

    assert "skipped: 1" in cli(*words, f"--output_dir={out}", LINE).ok()
    for _ in range(2):
        said = cli(*words, f"--output_dir={out}", "--nooverlay", "--track_class=car").ok()
    assert "skipped: 1" in said and not overlay.exists() and not (out / "counts.csv").exists()
    assert {row["class"] for row in table(out / "tracks.csv")} == {"car"}
    cli(*words, f"--output_dir={out}", "--overlay_size=48").ok()
    assert next(video.frames(overlay, video.probe(overlay))).shape == (48, 80, 3)
    assert not (out / "tracks.csv").exists()


def test_what_cannot_be_tracked_is_refused(words, tmp_path):
    save(tmp_path / "in/photo.png", noise(0))
    words = *words, f"--output_dir={tmp_path}/out"
    cli(*words, "--track").refused("are for video")
    cli(*words, "--track_class=cars").refused("Did you mean 'car'")
    cli(*words, "--seconds=3").refused("for a live input")
    traffic(tmp_path / "in/road.mp4", 3)
    cli(*words, "--line=500,0,500,300").refused("160 pixels wide")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--steady", "--frame_labels")])
def test_a_killed_video_goes_on_where_it_stopped(words, tmp_path, flags):
    traffic(tmp_path / "in/road.mp4", 1000)
    out, words = tmp_path / "out", (*words, LINE, *flags)
    process = start(*words, f"--output_dir={out}")
    wait_until(
        lambda: any(log.stat().st_size for log in out.glob(f"{video_files.UNFINISHED}/*/*.jsonl"))
    )
    process.kill()
    finish(process)
    assert "going on after frame" in cli(*words, f"--output_dir={out}").ok()
    cli(*words, f"--output_dir={tmp_path}/fresh").ok()
    assert table(out / "counts.csv")[1]["count"] == "25" and len(table(out / "areas.csv")) == 1000
    assert flags or visible(out) == visible(tmp_path / "fresh")
    assert not (out / video_files.UNFINISHED).exists()


def test_steady_masks_lose_a_flicker_and_start_afresh_at_a_cut(once, tmp_path):
    with encoding.writing(tmp_path / "clip.mp4", SIZE, 20) as add_frame:
        for number in range(30):
            # The box only just counts as red, and in one frame just not.
            color = (150, 80, 80) if number == 9 else (195, 60, 60)
            add_frame(scene((color, 20 + number, 20, 40, 40)) if number < 20 else scene() // 8)
    model = ns.load(color_model.get(once))
    for steady, in_flicker in ((False, 0), (True, 1)):
        frames = list(model.stream(tmp_path / "clip.mp4", steady=steady))
        assert [frame.seconds for frame in frames] == [number / 20 for number in range(30)]
        labels = [frame.outputs["labels"][40, 50] for frame in frames]
        assert labels == [1] * 9 + [in_flicker] + [1] * 10 + [0] * 10
    assert set(model.predict(scene((RED, 0, 0, 9, 9)), labels_only=True)) == {"labels"}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["panoptic", "classification"])
def test_the_other_tasks_can_be_steadied(once, tmp_path, task):
    model = shutil.copytree(random_models.get(once, task), tmp_path / "model")
    flags = f"--input={traffic(tmp_path / 'road.mp4', 20)}", f"--output_dir={tmp_path}/out"
    cli("predict", f"--model={model}", *flags, "--steady", *["--track"] * (task == "panoptic")).ok()
    name = "areas.csv" if task == "panoptic" else "predictions.csv"
    assert len(table(tmp_path / "out" / name)) == 20
