"""`suggest`, `predict --format`, and going on from a run with more labels."""

import csv
import json
import shlex
import shutil

import kills
import numpy as np
import prelabeled
import pytest
from helpers import Run, cli, noise, params, random_dinov2_folder, read_json, save, snapshot
from PIL import Image
from writers import film

from naive_student.base import files
from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.media import encoding, images, video

SIZE = 48, 64
KEEP = params("dataset.prelabels = 'keep'")


@pytest.fixture(scope="session")
def dino(once):
    return params(f"DINOv2.weights = '{once('small_dino', random_dinov2_folder)}'")


@pytest.fixture
def clip(tmp_path):
    """Twelve seconds that show six pictures, for two seconds each."""
    with encoding.writing(tmp_path / "footage/test clip.mp4", (96, 128), 4) as add_frame:
        for number in range(48):
            add_frame(np.array(noise(number // 8, (96, 128))))
    return tmp_path / "footage/test clip.mp4"


def suggest(output, *words):
    return json.loads(cli("suggest", f"--output_dir={output}", "--json", *words).ok())["frames"]


def test_without_a_model_it_picks_different_frames_at_full_size(clip, dino, tmp_path):
    frames = suggest(tmp_path / "out", f"--input={clip}", "--count=4", *dino)
    assert frames == read_json(tmp_path / "out/suggestions.json")["frames"]
    assert len({frame["seconds"] // 2 for frame in frames}) == 4
    decoded = list(video.frames(clip, video.probe(clip)))
    for frame in frames:
        assert frame["source"] == str(clip) and frame["reason"]
        written = images.read(tmp_path / "out" / frame["image"])
        assert np.array_equal(written, decoded[round(4 * frame["seconds"])])
    assert images.read(tmp_path / "out/contact_sheet.png").shape[1] == 4 * 240
    assert not list((tmp_path / "out/images").glob("*.json"))

    # Once somebody has labelled there, the folder is theirs, and those frames are done.
    for frame in frames:
        shape = {"label": "spot", "points": [[0, 0], [40, 40]], "shape_type": "rectangle"}
        (tmp_path / "out" / frame["image"]).with_suffix(".json").write_text(
            json.dumps({"shapes": [shape]})
        )
    before, words = snapshot(tmp_path / "out"), [f"--input={clip}", "--count=4", *dino]
    cli("suggest", f"--output_dir={tmp_path}/out", *words).refused("another --output_dir")
    assert snapshot(tmp_path / "out") == before
    assert "Warning" not in cli("check", f"--data_dir={tmp_path}/out").ok()
    rest = suggest(tmp_path / "next", f"--data_dir={tmp_path}/out", *words)
    assert sorted(frame["seconds"] // 2 for frame in frames + rest) == list(range(6))


def test_blank_frames_are_not_chosen(dino, tmp_path):
    grain = np.random.RandomState(0).randint(0, 8, (*SIZE, 3), np.uint8)
    speck = grain.copy()
    speck[20:23, 30:33] = 200
    for name, pixels in {"dark": grain, "white": 255 - 0 * grain}.items():
        save(tmp_path / f"in/{name}.png", pixels)
    words = f"--input={tmp_path}/in", "--count=3", *dino
    cli("suggest", f"--output_dir={tmp_path}/out", *words).refused("only blank frames")
    save(tmp_path / "in/speck.png", speck)
    assert [frame["image"] for frame in suggest(tmp_path / "out", *words)] == ["images/speck.png"]


def test_its_output_is_no_place_for_its_input(clip, dino, tmp_path):
    out = tmp_path / "out"
    (frame,) = suggest(out, f"--input={clip}", "--count=1", *dino)
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.png").symlink_to(out / frame["image"])
    before = snapshot(out)
    for source in (out / "images", out / frame["image"], tmp_path / "links"):
        words = f"--input={source}", "--count=1", f"--output_dir={out}", *dino
        cli("suggest", *words).refused("holds the input")
    assert snapshot(out) == before


@pytest.mark.parametrize("steps", [(3, 9), pytest.param(range(24), marks=pytest.mark.slow)])
def test_a_killed_suggest_runs_again(dino, tmp_path, steps):
    out, clip = tmp_path / "out", film(tmp_path / "clip.mp4", range(3))
    words = "suggest", f"--input={clip}", "--count=2", f"--output_dir={out}", *dino
    cli(*words).ok()
    whole = kills.visible(out)
    for step in steps:
        if step % 2:
            shutil.rmtree(out)
        kills.run(out, step, *words)
        cli(*words).ok()
        assert kills.visible(out) == whole and not list(out.rglob("*.partial"))


def test_with_a_model_frames_are_prelabelled_and_its_own_images_left_out(
    undisturbed, scenes, dino, tmp_path
):
    words = f"--model={undisturbed.path}", f"--input={scenes}/train/images", "--count=3", *dino
    new = save(tmp_path / "new/photo.jpg", noise(5, (90, 120)))
    (frame,) = suggest(tmp_path / "out", *words, f"--input={new.parent}", "--format=cvat")
    assert (frame["source"], frame["seconds"], frame["image"]) == (
        str(new),
        None,
        "images/photo.jpg",
    )
    assert "what the model is unsure of" in frame["reason"]
    assert "nobody has touched: 1 of 1" in cli("check", f"--data_dir={tmp_path}/out", *KEEP).ok()
    cli("suggest", *words, f"--output_dir={tmp_path}/none").refused("only what is labelled already")
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("data_format", prelabeled.FORMATS)
def test_a_model_agrees_with_the_folder_that_it_predicted(
    undisturbed, scenes, tmp_path, data_format
):
    model, out = f"--model={undisturbed.path}", tmp_path / "out"
    words = "predict", model, f"--input={scenes}/val/images", f"--output_dir={out}"
    cli(*words, f"--format={data_format}").ok()
    outcome = cli("evaluate", model, f"--data_dir={out}", "--json", *KEEP)
    scores = json.loads(outcome.ok())
    assert "nobody has touched: 10 of 10" in outcome.err
    assert scores["accuracy"] >= 0.98 and scores["images"] == 10
    before = snapshot(out)
    assert "skipped: 10" in cli(*words, f"--format={data_format}").ok()
    other = "coco" if data_format == "masks" else "masks"
    cli(*words, f"--format={other}").refused("holds other things")
    cli(*words).refused("Give the same --format")
    assert snapshot(out) == before


def test_areas_are_those_of_the_masks_and_frames_have_times(undisturbed, clip, tmp_path):
    save(clip.parent / "007.png", noise(1, SIZE))
    words = f"--model={undisturbed.path}", f"--input={clip.parent}", f"--output_dir={tmp_path}/out"
    for _ in range(2):  # The second time, all comes from the journal.
        cli("predict", *words, "--fps=0.5").ok()
        photo, *frames = csv.DictReader((tmp_path / "out/areas.csv").read_text().splitlines())
        assert (photo.pop("image"), photo.pop("seconds")) == ("007.png", "")
        labels = images.read_labels(tmp_path / "out/labels/007.png")
        assert (
            list(map(int, photo.values()))
            == np.bincount(labels.ravel(), minlength=len(photo)).tolist()
        )
        assert [float(frame["seconds"]) for frame in frames] == [0, 2, 4, 6, 8, 10]


def move_labeled(source, target, names):
    for kind in ("images", "labels"):
        (target / "train" / kind).mkdir(parents=True)
        for name in names:
            (path,) = source.glob(f"train/{kind}/{name}.*")
            path.rename(target / "train" / kind / path.name)
    shutil.copy(source / "classes.txt", target)


@pytest.mark.slow
def test_more_labels_go_on_in_a_new_run_with_the_old_folds_and_features(
    dino, tmp_path, monkeypatch
):
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "cache"))
    old, new = tmp_path / "old", tmp_path / "new"
    synthetic.write(old, labeled=11, unlabeled=1, scored=1, size=SIZE)
    for folder in ("val", "test", "train/instances"):
        shutil.rmtree(old / folder)
    move_labeled(old, new, [path.stem for path in sorted(old.glob("train/labels/*"))[::2]][:5])
    brief = params(
        "experiment.rounds = ['quick', 'small']",
        "small/Round.teacher = 'quick'",
        "labeling.max_frames = 3",
        "experiment.step_scale = 0.02",
        "experiment.twin_folds = 2",
        "quick/Round.twins = None",
        "runtime.threads = 1",
    )
    words = "train", f"--data_dir={old}", f"--run_dir={tmp_path}/first", *dino, *brief
    cli(*words).ok()

    def cached_views():
        return len(list(files.cache_dir().glob("*/features/*/*.npy")))

    before, views_before = snapshot(tmp_path / "first"), cached_views()
    message = cli(*words, f"--data_dir={new}").refused("the train data: 5 added", "--previous_run")
    assert "warm_start" not in message
    command = shlex.split(message.splitlines()[-1])[1:]
    assert ": 5 added" in cli(*command).ok()
    assert snapshot(tmp_path / "first") == before
    assert cached_views() == views_before + 5 * 4  # Two zooms, each mirrored too.
    old_folds, folds = (
        read_json(tmp_path / run / "data.json")["folds"] for run in ("first", "first_2")
    )
    assert all(set(old_fold) <= set(fold) for old_fold, fold in zip(old_folds, folds))
    assert sum(map(len, folds)) == 11

    shutil.rmtree(tmp_path / "first")
    assert "already done" in cli(*command).ok()
    assert "already done" in cli(*command[:-1]).ok()
    report = (tmp_path / "first_2/report.html").read_text()
    table = report.partition("Score against the number of labels")[2].partition("</table>")[0]
    assert "first, 6 labels" in table and "first_2, 11 labels" in table
    assert '<th>quick</th><td data-title="scored images">6<' in table and ">-</td>" not in table
    cli(*command[:-1], f"--previous_run={old}").refused("was not started from")


def test_the_report_lists_a_wrong_label_first(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    wrong = sorted(data.glob("val/labels/*"))[3]
    Image.open(wrong).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(wrong)
    run = Run(tmp_path / "run", data, "Round.steps = 60", "evaluation.every = 60")
    run.train().ok()
    first, second = read_json(run.round() / "details/details.json")["disputes"][:2]
    assert first["example"]["name"] == wrong.stem
    assert first["example"]["score"] > 1.3 * second["example"]["score"]
    report = (run.path / "report.html").read_text()
    assert wrong.stem in report.partition("Labels that look wrong")[2]


def test_before_a_fixed_camera_each_event_is_picked_before_the_empty_road(dino, tmp_path):
    road, random = np.array(noise(3, (96, 128))), np.random.RandomState(0)
    events = {8: (250, 0, 0), 28: (0, 0, 250), 48: (250, 250, 250)}
    with encoding.writing(tmp_path / "road.mp4", (96, 128), 2) as add_frame:
        for number in range(60):
            frame = road.copy()
            for start, color in events.items():
                if start <= number < start + 4:
                    frame[40:60, 25 * (number - start) : 25 * (number - start) + 30] = color
            if number in (18, 19):  # The signal is lost, but for a time stamp.
                frame = random.randint(0, 25, frame.shape, np.uint8)
                frame[2:6, 2:30] = 255
            add_frame(frame)
    words = f"--input={tmp_path}/road.mp4", "--count=30", *dino
    assert (
        "further ones add nothing new"
        in cli("suggest", f"--output_dir={tmp_path}/out", *words).ok()
    )
    frames = read_json(tmp_path / "out/suggestions.json")["frames"]
    numbers = [round(2 * frame["seconds"]) for frame in frames]
    assert sorted(number // 4 * 4 for number in numbers[:3]) == list(events)
    assert not {18, 19} & set(numbers) and not any(
        " 0% of" in f" {each['reason']}" for each in frames
    )
    assert all(
        each["adds_little"]
        for each, number in zip(frames, numbers)
        if number // 4 * 4 not in events
    )
