"""`predict` into a folder that is in use: nothing is lost, and labels stay with their pictures."""

import collections
import csv
import itertools
import json
import os
import random
import shutil
import subprocess
import sys

import kills
import numpy as np
import pytest
import random_models
from helpers import cli, finish, noise, params, read_json, save, snapshot, start
from test_release_runs import Release
from writers import film

from naive_student.input_fns.media import images, video

SIZE = 24, 32
COCO = "annotations/instances_default.json"


@pytest.fixture
def model(once):
    return random_models.get(once)


@pytest.fixture
def other_model(once):
    return random_models.get(once, seed=3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def clip(tmp_path):
    return film(tmp_path / "clips/clip.mp4", range(8), fps=8, size=SIZE)


@pytest.fixture
def days(tmp_path):
    for day in (1, 2):
        save(tmp_path / f"day{day}/0001.png", noise(100 + day))
        save(tmp_path / f"day{day}/only{day}.png", noise(200 + day))
    return tmp_path / "day1", tmp_path / "day2"


def words(model, source, out, data_format, *more):
    flags = [f"--format={data_format}"] if data_format else ["--frame_labels"]
    return [
        "predict",
        f"--model={model}",
        f"--input={source}",
        f"--output_dir={out}",
        *flags,
        *more,
    ]


def predict(*arguments):
    return cli(*words(*arguments))


def edit(path):
    """Changes a file so that it still reads."""
    path.write_bytes(path.read_bytes() + b"\n")
    return path


def first_is_quick(cases):
    first, *others = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*first), *(pytest.param(*case, marks=pytest.mark.slow) for case in others)]


def labelled(folder):
    """Returns how many labels `check` finds, and how many of them are untouched."""
    outcome = cli("check", f"--data_dir={folder}", "--json", *params("dataset.prelabels = 'keep'"))
    found = json.loads(outcome.ok())
    note = " ".join(found["notes"]).partition("nobody has touched: ")[2]
    return sum(split["labeled"] for split in found["splits"].values()), int(f"0{note}".split()[0])


def titles(out):
    return [row["image"] for row in csv.DictReader((out / "areas.csv").read_text().splitlines())]


def test_a_corrected_frame_keeps_its_picture_and_the_rest_goes_on(model, other_model, clip, out):
    predict(model, clip, out, "labelme", "--fps=4").ok()
    corrected = {path: edit(path).read_bytes() for path in out.glob("images/clip__00000[02].json")}
    last = (out / "images/clip__000004.json").read_bytes()
    said = predict(other_model, clip, out, "labelme", "--fps=2").ok()
    assert "Corrected, and so kept: 1 (images/clip__000000.json)" in said
    assert {path: path.read_bytes() for path in corrected} == corrected and len(corrected) == 2
    assert (out / "images/clip__000004.json").read_bytes() != last
    frames = list(video.frames(clip, video.probe(clip)))
    pictures = {int(path.stem[-6:]): images.read(path) for path in out.glob("images/*.png")}
    assert sorted(pictures) == [0, 2, 4]
    assert all(np.array_equal(pixels, frames[number]) for number, pixels in pictures.items())


def test_a_corrected_mask_of_a_frame_stays_that_moments(model, clip, out):
    predict(model, clip, out, None, "--fps=4").ok()
    corrected = edit(out / "labels/clip/000001.png")
    content, at_half = corrected.read_bytes(), (out / "labels/clip/000002.png").read_bytes()
    predict(model, clip, out, None, "--fps=2").refused(corrected, "has been edited")
    assert corrected.read_bytes() == content
    assert titles(out) == ["clip.mp4/000000", "clip/000001_2"]
    assert (out / "labels/clip/000001_2.png").read_bytes() == at_half


@pytest.mark.parametrize(
    "data_format", first_is_quick(["coco", "cvat", "label_studio", "labelme", "masks", "yolo"])
)
def test_a_second_input_is_added_and_a_namesake_keeps_its_own_name(model, days, out, data_format):
    for day in days:
        said = predict(model, day, out, data_format).ok()
    assert "0001.png is day2__0001" in said and labelled(out) == (4, 4)
    assert (out / "images/0001.png").read_bytes() == (days[0] / "0001.png").read_bytes()
    assert titles(out) == ["0001.png", "day2__0001.png", "only1.png", "only2.png"]
    before = kills.visible(out)
    for day in (days[1], shutil.move(str(days[0]), out.with_name("moved"))):
        assert "skipped: 2" in predict(model, day, out, data_format).ok()
    assert kills.visible(out) == before


@pytest.mark.slow
def test_plain_outputs_add_up_too(once, days, out):
    for day in days:
        predict(random_models.get(once, "panoptic"), day, out, None).ok()
    listed = [image["file_name"] for image in read_json(out / "coco/panoptic.json")["images"]]
    assert listed == ["0001.png", "day2__0001.png", "only1.png", "only2.png"] == titles(out)
    assert labelled(shutil.copytree(out / "coco", out.with_name("copy"))) == (4, 4)


def test_names_that_would_share_a_file_keep_theirs(model, tmp_path, out):
    sources = [save(tmp_path / "in/a__b.png", noise(1))]
    predict(model, tmp_path / "in", out, "yolo").ok()
    sources += [save(tmp_path / "in/a/b.png", noise(2)), save(tmp_path / "in/A__B.png", noise(3))]
    for _ in range(2):
        predict(model, tmp_path / "in", out, "yolo").ok()
        written = {path.name: path.read_bytes() for path in out.glob("images/*")}
        assert written["a__b.png"] == sources[0].read_bytes()
        assert sorted(written.values()) == sorted(path.read_bytes() for path in sources)


@pytest.mark.parametrize(("data_format", "index"), [("coco", COCO), ("cvat", "annotations.xml")])
def test_a_corrected_index_is_left_with_all_its_pictures(
    model, clip, days, out, data_format, index
):
    predict(model, clip, out, data_format, "--fps=4").ok()
    edit(out / index)
    before = snapshot(out)
    predict(model, clip, out, data_format, "--fps=4").ok()
    predict(model, clip, out, data_format, "--fps=2").refused(index, "another --output_dir")
    predict(model, days[0], out, data_format).refused(index)
    assert snapshot(out) == before


def test_a_tools_export_in_the_folder_keeps_its_pictures(model, clip, out):
    predict(model, clip, out, "label_studio", "--fps=4").ok()
    shutil.copy(out / "tasks.json", out / "project-1.json")
    predict(model, clip, out, "label_studio", "--fps=2").ok()
    assert len(list(out.glob("images/*"))) == 4


@pytest.mark.parametrize("data_format", first_is_quick(["masks", None]))
def test_other_classes_replace_all_labels_or_none(once, model, days, out, data_format):
    other = random_models.get(once, names=("tree", "sky", "ground"))
    predict(model, days[0], out, data_format).ok()
    predict(other, days[0], out, data_format).ok()
    predict(other, days[0], out.with_name("fresh"), data_format).ok()
    assert kills.visible(out / "labels") == kills.visible(out.with_name("fresh") / "labels")
    predict(model, days[1], out, data_format).refused("other classes", "of other inputs")
    edit(out / "labels/0001.png")
    before = snapshot(out)
    predict(model, days[0], out, data_format).refused("other classes", "labels/0001.png")
    assert snapshot(out) == before


def test_a_class_that_the_user_has_added_stays(model, days, out):
    predict(model, days[0], out, "labelme").ok()
    (out / "labels.txt").write_text("ground\nsky\ntree\nmine\n")
    predict(model, days[1], out, "labelme").ok()
    assert (out / "labels.txt").read_text().endswith("mine\n")
    predict(model, out / "images", out, "labelme").refused("holds the input")


def test_copied_masks_are_no_labels_but_a_persons_equal_ones_are(model, tmp_path, out):
    data = tmp_path / "data"
    for number in range(5):
        save(data / f"images/{number}.png", noise(300 + number))
    predict(model, data / "images", out, None).ok()
    shutil.copytree(out / "labels", data / "labels", copy_function=shutil.copyfile)
    (data / "classes.txt").write_text("a\nb\nc\n")
    masks = [np.array(images.read_labels(data / f"labels/{number}.png")) for number in range(3)]
    assert all(np.ptp(mask) for mask in masks)
    masks[0][5, 5] = (masks[0][5, 5] + 1) % 3
    for number, mask in enumerate(masks):  # In grey: corrected, the same, and the same but older.
        save(data / f"labels/{number}.png", mask)
    os.utime(data / "labels/2.png", (1e9, 1e9))
    assert "touched: 3 of 5 (1, 3, 4)" in cli("check", f"--data_dir={data}").ok()


def labels_by_picture(out, data_format):
    """Returns each label as (the file that holds it, its picture's file, what it draws)."""
    if data_format == "coco":
        content = read_json(out / COCO) if (out / COCO).exists() else {"images": []}
        return [
            (
                out / COCO,
                out / "images" / image["file_name"],
                str(
                    [
                        a["segmentation"]
                        for a in content["annotations"]
                        if a["image_id"] == image["id"]
                    ]
                ),
            )
            for image in content["images"]
        ]
    if data_format == "labelme":
        paths = sorted(out.glob("images/*.json"))
        return [(path, path.with_suffix(".png"), str(read_json(path)["shapes"])) for path in paths]
    pictures, labels = out / ("images" if data_format else "coco/images"), out / "labels"
    return [
        (
            path,
            next(pictures.glob(f"{path.relative_to(labels).with_suffix('')}.*"), None),
            images.read_labels(path).tobytes(),
        )
        for path in sorted(labels.rglob("*.png"))
    ]


@pytest.mark.parametrize(
    ("data_format", "seed"),
    first_is_quick(itertools.product(["labelme", "masks", "coco", None], range(4))),
)
def test_no_order_of_commands_edits_and_kills_loses_work(once, tmp_path, out, data_format, seed):
    chance = random.Random(f"{seed} {data_format}")
    task = "semantic" if data_format else "panoptic"  # Its plain output holds the pictures too.
    models = [random_models.get(once, task, seed=number) for number in (0, 3)]
    every_input = tmp_path / "every"
    photos = [save(every_input / f"{number}.png", noise(number)) for number in range(6)]
    clips = [film(every_input / f"c{n}.mp4", range(10 * n, 10 * n + 4), 4, SIZE) for n in (1, 2)]
    right = collections.defaultdict(set)
    for number, each in enumerate(models):
        predict(each, every_input, tmp_path / f"right{number}", data_format).ok()
        for _, picture, label in labels_by_picture(tmp_path / f"right{number}", data_format):
            right[picture.read_bytes()].add(label)

    edited = {}
    for _ in range(14):
        day = tmp_path / chance.choice(["day1", "day2"])
        name = chance.choice(["0001.png", "a/b.png", "a__b.png", "clip.mp4", "clip.mp4"])
        (day / name).parent.mkdir(parents=True, exist_ok=True)
        if chance.random() < 0.4 or not (day / name).exists():
            shutil.copy(chance.choice(clips if name == "clip.mp4" else photos), day / name)
        command = words(
            chance.choice(models), day, out, data_format, f"--fps={chance.choice('124')}"
        )
        if chance.random() < 0.5:
            kills.run(out, chance.randrange(30), *command)
        else:
            outcome = cli(*command)
            is_in_the_way = data_format in ("coco", None) and edited
            assert outcome.status == 0 or (is_in_the_way and "has been edited" in outcome.err)

        found = labels_by_picture(out, data_format)
        assert {path: path.read_bytes() for path in edited} == edited
        for path, picture, label in found:
            assert picture and label in right[picture.read_bytes().rstrip(b"\n")], path
        if found and chance.random() < (0.1 if data_format == "coco" else 0.4):
            path, picture, _ = chance.choice(found)
            edit(chance.choice([path, path, picture]))
            its_pictures = [each for holder, each, _ in found if holder == path]
            together = [path, *its_pictures] if path.read_bytes()[-1:] == b"\n" else [picture]
            edited.update({each: each.read_bytes() for each in together})


@pytest.mark.slow
def test_two_commands_at_once_take_turns(model, tmp_path, out):
    for number in range(80):
        save(tmp_path / f"day{number % 2}/{number // 2}.png", noise(number))
    for process in [start(*words(model, tmp_path / f"day{day}", out, "coco")) for day in (0, 1)]:
        finish(process).ok()
    assert labelled(out) == (80, 80)


@pytest.mark.slow
@pytest.mark.parametrize("data_format", ["labelme", "coco", "masks", None])
def test_a_folder_of_the_release_goes_on(once, days, clip, tmp_path, out, data_format):
    release = Release("1f3f2ea", tmp_path)
    model, other_model = (random_models.get(once, "panoptic", seed=seed) for seed in (0, 3))
    shutil.copy(clip, days[0])
    first = words(model, days[0], out, data_format, "--fps=4")
    assert release.run(*first) == 0
    before = kills.visible(out)
    assert "skipped: 3" in cli(*first).ok()
    assert {
        path: kept for path, kept in kills.visible(out).items() if path.name != "chart.html"
    } == before
    predict(model, days[1], out, data_format).ok()
    assert len(labels_by_picture(out, data_format)) == len(titles(out)) == 8
    assert labelled(out if data_format else out / "coco") == (8, 8)

    label, picture, _ = next(
        each for each in labels_by_picture(out, data_format) if each[1].stem.endswith("000001")
    )
    if data_format != "coco":
        edit(label)
    kept = {path: path.read_bytes() for path in (label, picture) if path != out / COCO}
    outcome = predict(other_model, days[0], out, data_format, "--fps=2")
    assert outcome.status == (0 if data_format else 2), outcome.err
    assert {path: path.read_bytes() for path in kept} == kept
    pictures = [each.read_bytes() for _, each, _ in labels_by_picture(out, data_format)]
    assert len(set(pictures)) == len(pictures) == (8 if data_format else 7)


@pytest.mark.slow
def test_a_video_that_the_release_did_not_finish_goes_on(model, clip, tmp_path, out):
    command = words(model, clip, out, "labelme", "--fps=4")
    assert Release("1f3f2ea", tmp_path).run(*command) == 0
    (out / ".naive-student-done").write_text("")  # It noted a video only at its end.
    corrected, before = edit(out / "images/clip__000001.json"), kills.visible(out / "images")
    assert corrected.name in cli(*command).ok()
    assert kills.visible(out / "images") == before


@pytest.mark.slow
@pytest.mark.parametrize("task", ["semantic", "panoptic"])
@pytest.mark.parametrize("data_format", ["coco", "labelme", "masks", None])
def test_a_huge_image_takes_a_few_times_its_pixels(once, tmp_path, out, task, data_format):
    source = once("huge", lambda folder: save(folder / "a.jpg", noise(0, (6000, 10000))))
    script = "import sys, helpers; helpers.cli(*sys.argv[1:]).ok(); print(helpers.peak_megabytes())"
    command = words(random_models.get(once, task), source, out, data_format)
    megabytes = float(subprocess.check_output([sys.executable, "-c", script, *command]))
    assert megabytes < 1400  # The pixels are 180, and TensorFlow with a tile takes about 500.
