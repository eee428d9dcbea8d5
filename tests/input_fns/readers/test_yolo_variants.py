"""YOLO data as CVAT, Label Studio and Ultralytics lay it out, and the labels of other tasks."""

import json

import numpy as np
import pytest
import writers
from helpers import labels_of, noise, prepared, save
from writers import read_back, text

from naive_student.base import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.labels import shapes
from naive_student.input_fns.readers import registry

SQUARE = "0 0.25 0.25 0.5 0.25 0.5 0.5 0.25 0.5"


def subset(root, name, lines=(SQUARE,), stem=None):
    """Writes one labelled image, and a list of it as CVAT does."""
    stem = stem or name
    save(root / "images" / name / f"{stem}.png", noise(sum(name.encode())))
    text(root / "labels" / name / f"{stem}.txt", lines)
    text(root / f"{name}.txt", [f"data/images/{name}/{stem}.png"])


def describe(root, *lines, names="[leaf]"):
    text(root / "data.yaml", [*lines, f"names: {names}"])


def names_by_split(root):
    splits = read_back(root).splits
    return {split: [sample.name for sample in samples] for split, samples in splits.items()}


def test_the_key_of_a_label_is_that_of_its_numbers(tmp_path):
    subset(tmp_path, "train")
    describe(tmp_path, "train: images/train")
    outlines = (shapes.Shape(1, 1, [float(word) for word in SQUARE.split()[1:]]),)
    key = files.digest_of(outlines, "_draw_yolo", 0, None)
    assert read_back(tmp_path).splits["train"][0].label.key() == key


@pytest.mark.parametrize(
    "expected",
    [
        {"train": ["Train"], "val": ["Validation"], "test": ["Test"]},
        {"train": ["default"]},
        {"train": ["day", "night"], "val": ["val_a", "val_b"]},
    ],
)
def test_cvats_subsets_go_to_the_splits_that_they_name(expected, tmp_path):
    names = [name for names in expected.values() for name in names]
    for name in names:
        subset(tmp_path, name)
    describe(tmp_path, "path: .", *(f"{name}: {name}.txt" for name in names))
    assert names_by_split(tmp_path) == expected
    listed = {path.name for path in read_back(tmp_path).other_files}
    assert listed == {"data.yaml", *(f"{name}.txt" for name in names)}


def test_subsets_may_repeat_a_frames_name(tmp_path):
    for name in ("day", "night"):
        subset(tmp_path, name, stem="frame_0")
    describe(tmp_path, "day: day.txt", "night: night.txt")
    assert names_by_split(tmp_path) == {"train": ["day/frame_0", "night/frame_0"]}


def test_a_subset_beside_a_given_split_is_refused_if_its_labels_would_be_lost(tmp_path):
    for name in ("train", "val", "extra"):
        subset(tmp_path, name)
    text(tmp_path / "terms.txt", ["Free to use."])
    describe(tmp_path, "train: train.txt", "val: val.txt", "extra: extra.txt", "terms: terms.txt")
    with pytest.raises(errors.InputError, match="extra.txt would be lost"):
        read_back(tmp_path)
    text(tmp_path / "extra.txt", ["images/val/val.png"])
    assert list(read_back(tmp_path).skipped) == [tmp_path / "extra.txt"]


def test_roboflows_lines_for_splits_that_it_has_not_exported_are_passed_over(tmp_path):
    writers.yolo(tmp_path, {"train": writers.TWO_IMAGES["train"]})
    lines = "train: ../train/images", "val: ../valid/images", "test: ../test/images"
    describe(tmp_path, *lines, names="[a, b]")
    assert names_by_split(tmp_path) == {"train": ["train_0"]}


@pytest.mark.parametrize(
    ("path", "stem"),
    [
        ("v2", "inner"),
        (".\\v2\\", "inner"),
        ("../datasets/gone", "beside"),
        ("data", "beside"),
        (".", "beside"),
        ("", "beside"),
    ],
)
def test_path_wins_over_the_folders_beside_the_yaml_file(path, stem, tmp_path):
    for folder, name in (("data", "beside"), ("data/v2", "inner"), ("other", "other")):
        subset(tmp_path / folder, "train", stem=name)
    describe(tmp_path / "data", f"path: {path.format(parent=tmp_path)}", "train: images/train")
    assert names_by_split(tmp_path / "data") == {"train": [stem]}


@pytest.mark.parametrize(
    ("path", "stem"),
    [("/no/such/machine/v2", "inner"), ("../other", "other"), ("{parent}/other", "other")],
)
def test_a_path_that_may_be_stale_is_followed_only_if_nothing_lies_beside(path, stem, tmp_path):
    for folder, name in (("data/v2", "inner"), ("other", "other")):
        subset(tmp_path / folder, "train", stem=name)
    describe(tmp_path / "data", f"path: {path.format(parent=tmp_path)}", "train: images/train")
    assert names_by_split(tmp_path / "data") == {"train": [stem]}
    subset(tmp_path / "data", "train", stem="beside")
    with pytest.raises(errors.InputError, match="could be .* remove that line"):
        read_back(tmp_path / "data")


def test_classes_without_names_are_numbered(tmp_path):
    subset(tmp_path, "train")
    text(tmp_path / "data.yaml", ["train: images/train", "nc: 2"])
    text(tmp_path / "model.yaml", ["nc: 80"])
    names = [class_.name for class_ in read_back(tmp_path).classes]
    assert names == ["background", "class_0", "class_1"]


@pytest.mark.parametrize("ids", [None, [0, 1, 2], [2, 5, 9]])
def test_label_studios_export_survives_a_round_trip(ids, tmp_path):
    random = np.random.RandomState(sum(ids or ()))
    text(tmp_path / "classes.txt", writers.NAMES[1:])
    if ids:
        categories = [{"id": id_, "name": name} for id_, name in zip(ids, writers.NAMES[1:])]
        text(tmp_path / "notes.json", [json.dumps({"categories": categories})])
    boxes = [(1 + n % 3, *random.randint(0, 9, 2), *random.randint(12, 24, 2)) for n in range(6)]
    for number, box in enumerate(boxes):
        save(tmp_path / "images" / f"{number}.png", noise(number))
        numbers = (np.array(writers.corners(box)) / writers.SIZE[::-1]).ravel()
        line = " ".join(map(str, [(ids or range(3))[box[0] - 1], *numbers]))
        text(tmp_path / "labels" / f"{number}.txt", [line])
    dataset = read_back(tmp_path)
    assert [class_.name for class_ in dataset.classes] == writers.NAMES
    loaded = [sample.label.load(writers.SIZE).classes for sample in dataset.splits["train"]]
    np.testing.assert_array_equal(loaded, [writers.ids([box]) for box in boxes])


@pytest.mark.parametrize("name", ["labelme", "coco"])
def test_converted_text_labels_do_not_hide_a_tools_own_files(name, tmp_path):
    writers.FORMATS[name](tmp_path, writers.TWO_IMAGES)
    subset(tmp_path / "train", "converted")
    if name == "labelme":
        (tmp_path / "labels.txt").unlink()
    text(tmp_path / "classes.txt", writers.NAMES)
    assert registry.detect(tmp_path) == name


@pytest.mark.parametrize(
    ("setting", "line", "message"),
    [
        ("kpt_shape: [3, 2]", "0 .5 .5 .4 .6 .4 .3 .6 .3 .5 .7", "keypoints"),
        ("", "0 .5 .5 .4 .6 .4 .3 2 .6 .3 1", "keypoints"),
        ("task: obb", SQUARE, "oriented boxes"),
        ("", "0 .5 .5 .4 .6", "boxes without an outline"),
        ("", "0 .5 .5 .4 .6 .93", "boxes without an outline"),
        ("", "0 4 4 20 4 20 20", "not fractions"),
    ],
)
def test_the_labels_of_other_tasks_are_refused(setting, line, message, tmp_path):
    subset(tmp_path, "train", [line])
    describe(tmp_path, "train: images/train", setting)
    with pytest.raises(errors.InputError, match=message):
        read_back(tmp_path)


@pytest.mark.parametrize(
    ("line", "is_refused"),
    [("0 .5 .1 .9 .4 .6 .8 .2 .5", True), ("0 .5 .1 .9 .4 .6 .8 .1 .2", False), (SQUARE, False)],
)
def test_turned_rectangles_may_be_oriented_boxes(line, is_refused, tmp_path):
    subset(tmp_path, "train", [line])
    describe(tmp_path, "train: images/train")
    if is_refused:
        with pytest.raises(errors.InputError, match="OBB.*task: segment"):
            read_back(tmp_path)
        describe(tmp_path, "train: images/train", "task: segment")
    assert names_by_split(tmp_path) == {"train": ["train"]}


@pytest.mark.parametrize(
    ("line", "void_pixels"),
    [
        ("0 .75 .75 .25 .25", 48),
        ("0 .5 .5 1 .5 1 1 .9", 192),
        ("0 .5 .5", 720),
        ("0 17 0 1 0 1 1", 720),
    ],
)
def test_one_odd_line_is_a_warning(line, void_pixels, tmp_path):
    subset(tmp_path, "train", [SQUARE, line])
    describe(tmp_path, "train: images/train")
    data, findings = prepared(tmp_path)
    labels = labels_of(data.train[0])
    assert ((labels == 1).sum(), (labels == spec.VOID).sum()) == (48, void_pixels)
    assert "train.txt, line 2" in findings.warnings[0]


def test_an_image_whose_lines_are_all_left_out_is_not_background(tmp_path):
    subset(tmp_path, "train")
    subset(tmp_path, "train", ["0 4 4 20 4 20 20"], stem="pixels")
    describe(tmp_path, "train: images/train")
    samples = read_back(tmp_path).splits["train"]
    assert [sample.name for sample in samples if sample.label is None] == ["pixels"]


@pytest.mark.parametrize(
    ("folder", "lines", "values", "expected"),
    [
        ("masks", [], [0, 1, 2, 255], [0, 1, 2, -1]),
        ("gt", ["masks_dir: gt"], [0, 1, 2, 255], [0, 1, 2, -1]),
        (
            "masks",
            ["masks_dir: masks", "label_mapping: {-1: ~, 0: ignore_label, 7: 0, 26: 2}"],
            [0, 1, 7, 26],
            [-1, 1, 0, 2],
        ),
    ],
)
@pytest.mark.parametrize("source", ["images/train", "train.txt"])
def test_semantic_masks_survive_a_round_trip(folder, lines, values, expected, source, tmp_path):
    choices = np.random.RandomState(0).randint(0, 4, (6, 8)).repeat(4, 0).repeat(4, 1)
    save(tmp_path / "images/train/a.jpg", noise(0))
    save(tmp_path / folder / "train/a.png", np.uint8(values)[choices])
    text(tmp_path / "train.txt", ["./images/train/a.jpg"])
    describe(tmp_path, f"train: {source}", *lines, names="{0: soil, 1: leaf, 2: stem}")
    dataset = read_back(tmp_path)
    assert [class_.name for class_ in dataset.classes] == ["soil", "leaf", "stem"]
    label = dataset.splits["train"][0].label.load(writers.SIZE)
    np.testing.assert_array_equal(label.classes, np.array(expected)[choices])


def test_a_single_semantic_class_is_drawn_on_a_background(tmp_path):
    save(tmp_path / "images/train/a.jpg", noise(0))
    save(tmp_path / "masks/train/a.png", writers.HALF)
    describe(tmp_path, "train: images/train", "masks_dir: masks", names="[crack]")
    data, _ = prepared(tmp_path)
    assert data.class_names == ["background", "crack"]
    np.testing.assert_array_equal(labels_of(data.train[0]), writers.HALF)
