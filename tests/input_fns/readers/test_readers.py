"""Every format and spelling of one data set gives the same masks, and faults are named."""

import json
import tempfile
from pathlib import Path

import gin
import numpy as np
import pytest
import writers
from helpers import cli, labels_of, noise, prepared, read_json, save
from hypothesis import given, settings
from hypothesis import strategies as st
from writers import TWO_IMAGES, read_back

from naive_student.input_fns import spec
from naive_student.input_fns.media import images


@st.composite
def boxes(draw):
    """One box at most in each 12×16 quarter."""
    drawn = []
    for top, left in draw(
        st.lists(st.sampled_from([(0, 0), (0, 16), (12, 0), (12, 16)]), min_size=1, unique=True)
    ):
        first_row, first_column = draw(st.integers(0, 9)), draw(st.integers(0, 13))
        last_row, last_column = (
            draw(st.integers(first_row + 2, 12)),
            draw(st.integers(first_column + 2, 16)),
        )
        drawn.append(
            (
                draw(st.integers(1, 3)),
                top + first_row,
                left + first_column,
                top + last_row,
                left + last_column,
            )
        )
    return drawn


data_sets = st.fixed_dictionaries(
    {split: st.lists(boxes(), min_size=1, max_size=3) for split in ("train", "val")}
)


def assert_holds(root, splits, names=writers.NAMES):
    data, _ = prepared(root)
    for split, box_lists in splits.items():
        assert len(getattr(data, split)) == len(box_lists)
        for record, drawn in zip(getattr(data, split), box_lists):
            actual = np.array(data.class_names)[labels_of(record)]
            np.testing.assert_array_equal(actual, np.array(names)[writers.ids(drawn)])
    np.testing.assert_array_equal(images.read(Path(data.train[0].image)), noise(0))


@pytest.mark.parametrize("name", writers.FORMATS)
@settings(max_examples=10)
@given(splits=data_sets)
def test_every_format_gives_the_same_masks_and_instances(name, splits):
    with tempfile.TemporaryDirectory(prefix="données [1] ") as folder:
        root = Path(folder)
        writers.FORMATS[name](root, splits)
        assert_holds(
            root, splits, list(writers.CITYSCAPES) if name == "cityscapes" else writers.NAMES
        )
        dataset = read_back(root)
        assert dataset.format == name.split()[0]
        for sample, drawn in zip(dataset.splits["train"], splits["train"]):
            if name != "camvid":
                actual, expected = (
                    sample.label.load(writers.SIZE).instances,
                    writers.instances(drawn),
                )
                assert ((actual == 0) == (expected == 0)).all()
                assert (
                    len(set(zip(actual.flat, expected.flat)))
                    == len(np.unique(actual))
                    == len(np.unique(expected))
                )


@settings(max_examples=30)
@given(
    splits=data_sets,
    encodings=st.lists(st.sampled_from(list(writers.ENCODINGS)), min_size=1, max_size=3),
    val=st.sampled_from(["val", "valid", "Validation"]),
    image_folder=st.sampled_from(["images", "IMAGES"]),
    labels=st.sampled_from(["labels", "masks", "Annotations"]),
    suffix=st.sampled_from(["", "_mask", "_L", "_MASK"]),
    start=st.sampled_from(["", "\ufeff", "\n"]),
    end=st.sampled_from(["\n", "\r\n", " \n\n"]),
)
def test_every_spelling_of_the_plain_layout_gives_the_same_masks(
    splits, encodings, val, image_folder, labels, suffix, start, end
):
    with tempfile.TemporaryDirectory() as folder:
        writers.plain(
            Path(folder), splits, encodings, val, image_folder, labels, suffix, start=start, end=end
        )
        assert_holds(Path(folder), splits)


@pytest.mark.parametrize("name", ["coco", "labelme", "yolo"])
def test_uncovered_pixels_can_be_void(name, tmp_path):
    writers.FORMATS[name](tmp_path, TWO_IMAGES)
    gin.parse_config("dataset.uncovered = 'void'")
    data, _ = prepared(tmp_path)
    assert (
        (labels_of(data.train[0]) == spec.VOID) == (writers.ids(TWO_IMAGES["train"][0]) == 0)
    ).all()


def test_an_emptied_coco_file_is_no_missing_split(tmp_path):
    writers.coco(tmp_path, TWO_IMAGES)
    (tmp_path / "annotations/instances_val.json").write_text("")
    cli("check", f"--data_dir={tmp_path}").refused("instances_val.json is named for val")


def test_a_crowd_has_a_class_but_no_instance(tmp_path):
    writers.coco(tmp_path, TWO_IMAGES)
    path = tmp_path / "annotations/instances_train.json"
    content = read_json(path)
    content["annotations"][1]["iscrowd"] = 1
    path.write_text(json.dumps(content))
    label = read_back(tmp_path).splits["train"][0].label.load(writers.SIZE)
    assert (label.classes[12, 0], label.instances[12, 0], label.instances[0, 0]) == (2, 0, 1)


def test_cityscapes_extras_are_unlabelled_but_not_the_sequences_of_scored_frames(tmp_path):
    writers.cityscapes(tmp_path, TWO_IMAGES)
    places = ["leftImg8bit/train_extra", "leftImg8bit_sequence/train", "leftImg8bit_sequence/val"]
    for seed, place in enumerate(places, 50):
        save(tmp_path / place / "town" / f"{seed}_leftImg8bit.png", noise(seed))
    names = [record.name for record in prepared(tmp_path)[0].unlabeled]
    assert names == ["train/town/51_leftImg8bit", "train_extra/town/50_leftImg8bit"]


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "message"),
    [
        ("yolo", "train/labels/train_0.txt", "0 0.0 0.0", "7 0.0 0.0", "unknown class 7"),
        ("yolo", "data.yaml", "../val/", "../vall/", "does not exist"),
        (
            "coco",
            "annotations/instances_train.json",
            '"category_id": 10',
            '"category_id": 11',
            "category_id 11",
        ),
        ("coco", "annotations/instances_val.json", '"val_0.png"', '"gone.png"', "gone.png"),
        ("coco", "annotations/instances_val.json", "}]}", "}]", "not valid JSON"),
        (
            "labelme",
            "train/train_0.json",
            '"traffic light"',
            '"trafic light"',
            "Did you mean 'traffic light'?",
        ),
        ("labelme", "train/train_0.json", '"imageWidth": 32', '"imageWidth": 33', "33x24"),
        ("voc", "ImageSets/Segmentation/val.txt", "val_0", "val_9", "has no image"),
        ("voc", "labelmap.txt", "220,20,60", "220,2O,60", "line 5: cannot read"),
        ("voc", "labelmap.txt", "220,20,60", "220,20,61", "#DC143C"),
    ],
)
def test_a_fault_in_a_label_file_is_named(name, file, old, new, message, tmp_path):
    writers.FORMATS[name](tmp_path, TWO_IMAGES)
    path = tmp_path / file
    path.write_text(path.read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8")
    cli("check", f"--data_dir={tmp_path}").refused(path, message)
