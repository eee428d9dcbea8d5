"""`predict` resumes, and `evaluate` keeps its messages out of its JSON. The weights are random."""

import csv
import functools
import json
import shutil

import numpy as np
import pytest
import random_models
from helpers import cli, finish, noise, plain_data, read_json, save, start, wait_until
from kills import visible
from writers import film

from naive_student.estimators.inference import export
from naive_student.experiments.prediction import journal
from naive_student.input_fns.media import video, video_streams


@pytest.fixture
def model_for(once):
    return functools.partial(random_models.get, once)


def photos(folder, count):
    for number in range(count):
        save(folder / f"{number:03d}.png", noise(number))
    return folder


def words(model, folder, output="out"):
    return "predict", f"--model={model}", f"--input={folder}/in", f"--output_dir={folder}/{output}"


def test_only_what_has_changed_is_predicted_again(model_for, tmp_path):
    photos(tmp_path / "in", 4)
    film(tmp_path / "in/000.mp4", range(6))
    command = *words(model_for("semantic"), tmp_path), "--frame_labels"
    assert "skipped" not in cli(*command).ok()
    untouched = (tmp_path / "out/labels/000.png").stat().st_ino
    assert "skipped: 5." in cli(*command).ok()

    save(tmp_path / "in/001.png", noise(99))
    (tmp_path / "out/overlays/002.png").unlink()
    save(tmp_path / "in/003.jpg", noise(7))
    assert "skipped: 1." in cli(*command, "--fps=5").ok()
    assert (tmp_path / "out/labels/000.png").stat().st_ino == untouched
    cli(*words(model_for("semantic"), tmp_path, "fresh"), "--frame_labels", "--fps=5").ok()
    assert visible(tmp_path / "out") == visible(tmp_path / "fresh")
    assert len(list(tmp_path.glob("out/labels/000/*.png"))) == 3

    other_model = shutil.copytree(model_for("semantic"), tmp_path / "other")
    metadata = other_model / export.METADATA_FILE
    metadata.write_text(metadata.read_text().replace("ground", "soil"))
    assert "skipped" not in cli(*words(other_model, tmp_path)).ok()


def test_a_killed_job_resumes_and_its_table_covers_every_input(model_for, tmp_path):
    photos(tmp_path / "in", 150)
    command, done = words(model_for("classification"), tmp_path), tmp_path / "out" / journal.FILE
    process = start(*command)
    wait_until(lambda: done.exists() and done.read_text().count("\n") > 9)
    process.kill()
    finish(process)
    done.write_text(done.read_text()[:-9])
    (tmp_path / "out/overlays/.0123.partial").write_text("half")
    assert "skipped: " in cli(*command).ok()
    assert not list(tmp_path.glob("out/overlays/.*"))
    with open(tmp_path / "out/predictions.csv", newline="") as stream:
        assert [row["name"] for row in csv.DictReader(stream)] == [f"{n:03d}" for n in range(150)]


def test_coco_is_the_same_after_a_resume_and_keeps_an_edited_image(model_for, tmp_path):
    photos(tmp_path / "in", 3)
    model = model_for("panoptic")
    cli(*words(model, tmp_path, "fresh")).ok()
    (tmp_path / "in/000.png").unlink()
    cli(*words(model, tmp_path)).ok()
    photos(tmp_path / "in", 3)
    assert "skipped: 2." in cli(*words(model, tmp_path)).ok()
    assert visible(tmp_path / "out") == visible(tmp_path / "fresh")
    edited = save(tmp_path / "out/labels/001.png", np.full((24, 32), 9, np.uint8))
    before = visible(tmp_path / "out")
    cli(*words(model, tmp_path)).refused(edited, "has been edited")
    assert visible(tmp_path / "out") == before
    assert [image["id"] for image in read_json(tmp_path / "out/coco/panoptic.json")["images"]] == [
        1,
        2,
        3,
    ]


def test_a_video_that_breaks_off_keeps_its_overlay_and_is_reported(model_for, tmp_path):
    (tmp_path / "in").mkdir(exist_ok=True)
    whole, cut = film(tmp_path / "whole.mp4", range(20)), tmp_path / "in/clip.mkv"
    video_streams.run("-i", str(whole), "-c", "copy", str(cut)).check_returncode()
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 2 // 3])
    outcome = cli(*words(model_for("semantic"), tmp_path))
    overlay = tmp_path / "out/overlays/clip.mp4"
    count = len(list(video.frames(overlay, video.probe(overlay))))
    assert 0 < count < 20
    outcome.refused("clip.mkv is cut short", f"overlay of {count} frames")


def test_evaluate_prints_its_messages_beside_the_json(model_for, tmp_path):
    data = plain_data(tmp_path, train=4, val=0)
    flags = f"--model={model_for('semantic')}", f"--data_dir={data}", "--split=val", "--json"
    outcome = cli("evaluate", *flags, "--gin_param=ResNet.depth=50")
    assert json.loads(outcome.ok())["images"] == 2
    assert "has no val split" in outcome.err
    assert "no effect on `evaluate`: ResNet.depth" in outcome.err
