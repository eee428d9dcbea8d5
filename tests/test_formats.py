"""Every format and spelling of one data set gives the same masks, and the real samples are read."""

import json
import tempfile
from pathlib import Path

import gin
import numpy as np
import PIL
import pytest
import writers
from helpers import cli, labels_of, noise, prepared, read_json, save
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from naive_student.input_fns import spec
from naive_student.input_fns.datasets import registry
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions


@st.composite
def boxes(draw):
    """One box at most in each 12×16 quarter."""
    found = []
    for top, left in draw(
        st.lists(st.sampled_from([(0, 0), (0, 16), (12, 0), (12, 16)]), min_size=1, unique=True)
    ):
        first_row, first_column = draw(st.integers(0, 9)), draw(st.integers(0, 13))
        last_row, last_column = (
            draw(st.integers(first_row + 2, 12)),
            draw(st.integers(first_column + 2, 16)),
        )
        found.append(
            (
                draw(st.integers(1, 3)),
                top + first_row,
                left + first_column,
                top + last_row,
                left + last_column,
            )
        )
    return found


data_sets = st.fixed_dictionaries(
    {split: st.lists(boxes(), min_size=1, max_size=3) for split in ("train", "val")}
)


def read(root):
    findings = Findings()
    dataset = registry.read(root, DatasetOptions(), findings)
    findings.raise_problems()
    return dataset


def assert_holds(root, splits, names=writers.NAMES):
    data, _ = prepared(root)
    for split, listed in splits.items():
        assert len(getattr(data, split)) == len(listed)
        for record, drawn in zip(getattr(data, split), listed):
            found = np.array(data.class_names)[labels_of(record)]
            np.testing.assert_array_equal(found, np.array(names)[writers.ids(drawn)])
    np.testing.assert_array_equal(images.read(Path(data.train[0].image)), noise(0))


@pytest.mark.parametrize("name", writers.FORMATS)
@settings(max_examples=15)
@given(splits=data_sets)
def test_every_format_gives_the_same_masks_and_instances(name, splits):
    with tempfile.TemporaryDirectory(prefix="données [1] ") as folder:
        root = Path(folder)
        writers.FORMATS[name](root, splits)
        assert_holds(
            root, splits, list(writers.CITYSCAPES) if name == "cityscapes" else writers.NAMES
        )
        dataset = read(root)
        assert dataset.format == name.split()[0]
        for sample, drawn in zip(dataset.splits["train"], splits["train"]):
            if name != "camvid":
                found, expected = (
                    sample.label.load(writers.SIZE).instances,
                    writers.instances(drawn),
                )
                assert ((found == 0) == (expected == 0)).all()
                assert (
                    len(set(zip(found.flat, expected.flat)))
                    == len(np.unique(found))
                    == len(np.unique(expected))
                )


@settings(max_examples=80)
@given(
    splits=data_sets,
    encodings=st.lists(st.sampled_from(list(writers.ENCODINGS)), min_size=1, max_size=3),
    val=st.sampled_from(["val", "valid", "Validation"]),
    pictures=st.sampled_from(["images", "IMAGES"]),
    labels=st.sampled_from(["labels", "masks", "Annotations"]),
    suffix=st.sampled_from(["", "_mask", "_L", "_MASK"]),
    start=st.sampled_from(["", "\ufeff", "\n"]),
    end=st.sampled_from(["\n", "\r\n", " \n\n"]),
)
def test_every_spelling_of_the_plain_layout_gives_the_same_masks(
    splits, encodings, val, pictures, labels, suffix, start, end
):
    with tempfile.TemporaryDirectory() as folder:
        writers.plain(
            Path(folder), splits, encodings, val, pictures, labels, suffix, start=start, end=end
        )
        assert_holds(Path(folder), splits)


TWO = {"train": [[(1, 0, 0, 5, 5), (2, 12, 0, 20, 9)]], "val": [[(3, 0, 0, 5, 5)]]}


@pytest.mark.parametrize("name", ["coco", "labelme", "yolo"])
def test_uncovered_pixels_can_be_void(name, tmp_path):
    writers.FORMATS[name](tmp_path, TWO)
    gin.parse_config("dataset.uncovered = 'void'")
    data, _ = prepared(tmp_path)
    assert ((labels_of(data.train[0]) == spec.VOID) == (writers.ids(TWO["train"][0]) == 0)).all()


def test_gin_renames_merges_and_ignores_classes(tmp_path):
    writers.coco(tmp_path, TWO)
    gin.parse_config(
        "dataset.rename = {'café': 'thing', 'no': 'thing'}\ndataset.ignore = ['traffic light']"
    )
    data, _ = prepared(tmp_path)
    assert data.class_names == ["background", "thing"]
    assert [
        labels_of(data.train[0])[0, 0],
        labels_of(data.train[0])[12, 0],
        labels_of(data.val[0])[0, 0],
    ] == [255, 1, 1]


def test_an_emptied_coco_file_is_no_missing_split(tmp_path):
    writers.coco(tmp_path, TWO)
    (tmp_path / "annotations/instances_val.json").write_text("")
    cli("check", f"--data_dir={tmp_path}").refused("instances_val.json is named for val")


def test_a_crowd_has_a_class_but_no_instance(tmp_path):
    writers.coco(tmp_path, TWO)
    path = tmp_path / "annotations/instances_train.json"
    content = read_json(path)
    content["annotations"][1]["iscrowd"] = 1
    path.write_text(json.dumps(content))
    label = read(tmp_path).splits["train"][0].label.load(writers.SIZE)
    assert (label.classes[12, 0], label.instances[12, 0], label.instances[0, 0]) == (2, 0, 1)


def test_cityscapes_extras_are_unlabelled_but_not_the_sequences_of_scored_frames(tmp_path):
    writers.cityscapes(tmp_path, TWO)
    places = ["leftImg8bit/train_extra", "leftImg8bit_sequence/train", "leftImg8bit_sequence/val"]
    for seed, place in enumerate(places, 50):
        save(tmp_path / place / "town" / f"{seed}_leftImg8bit.png", noise(seed))
    names = [record.name for record in prepared(tmp_path)[0].unlabeled]
    assert names == ["train/town/51_leftImg8bit", "train_extra/town/50_leftImg8bit"]


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "message"),
    [
        ("yolo", "train/labels/train_0.txt", "0 0.0 0.0", "7 0.0 0.0", "unknown class 7"),
        ("yolo", "train/labels/train_0.txt", "0 0.0 0.0", "0 0.5 0.5 0.1 0.1\n0 0.0 0.0", "a box"),
        ("yolo", "train/labels/train_0.txt", "0 0.0 0.0", "0 17 0.0", "coordinate 17"),
        ("yolo", "data.yaml", "../val/", "../vall/", "does not exist"),
        (
            "coco",
            "annotations/instances_train.json",
            '"category_id": 10',
            '"category_id": 11',
            "category_id 11",
        ),
        ("coco", "annotations/instances_train.json", '"size": [24', '"size": [25', "run-length"),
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
        ("labelme", "train/train_0.json", '"rectangle"', '"blob"', "'blob'"),
        ("voc", "ImageSets/Segmentation/val.txt", "val_0", "val_9", "has no image"),
        ("voc", "labelmap.txt", "220,20,60", "220,2O,60", "line 5: cannot read"),
        ("voc", "labelmap.txt", "220,20,60", "220,20,61", "#DC143C"),
    ],
)
def test_a_fault_in_a_label_file_is_named(name, file, old, new, message, tmp_path):
    writers.FORMATS[name](tmp_path, TWO)
    path = tmp_path / file
    path.write_text(path.read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8")
    cli("check", f"--data_dir={tmp_path}").refused(path, message)


@pytest.mark.parametrize(
    ("place", "kind", "labeled"),
    [
        ("camvid_rgb", "camvid", 3),
        ("pascal_voc", "voc", 3),
        ("coco_instances/instances.json", "coco", 2),
        ("coco_panoptic", "coco_panoptic", 2),
        ("yolo_seg", "yolo", 2),
        ("labelme/semantic_segmentation", "labelme", 3),
        ("labelme/instance_segmentation/data_dataset_voc", "voc", 3),
        ("labelme/instance_segmentation/data_dataset_coco", "coco", 3),
        ("labelme/tutorial", "labelme", 1),
        ("labelme/primitives", "labelme", 1),
        ("layouts/cityscapes_dataset/dataset", "cityscapes", 4),
        ("layouts/cityscapes_dataset/train_dataset", "cityscapes", 4),
    ],
)
def test_the_real_samples_are_read(place, kind, labeled, real_data):
    report = json.loads(cli("check", f"--data_dir={real_data}/formats/{place}", "--json").ok())
    assert report["format"] == kind
    assert sum(split["labeled"] for split in report["splits"].values()) == labeled
    assert sum(report["splits"]["train"]["pixels"].values()) > 0


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("coco_instances/instances_with_binary_mask.json", "000000374545.jpg"),
        ("layouts/mapillary_vistas_dataset", "no layout that we know"),
        ("layouts/kitti_dataset/kitti_segmentation", "no layout that we know"),
    ],
)
def test_the_real_samples_that_cannot_be_read_say_why(place, message, real_data):
    cli("check", f"--data_dir={real_data}/formats/{place}").refused(message)


def loaded(root):
    return {
        sample.image.stem: sample.label.load(images.read(sample.image).shape[:2])
        for sample in read(root).splits["train"]
    }


@pytest.mark.parametrize("example", ["semantic_segmentation", "instance_segmentation"])
def test_our_masks_match_labelmes_own(example, real_data):
    root = real_data / "formats/labelme" / example
    for name, label in loaded(root).items():
        theirs = np.asarray(Image.open(root / "data_dataset_voc/SegmentationClass" / f"{name}.png"))
        # labelme draws with Pillow, whose later releases fill a corner differently.
        assert (label.classes.astype(np.uint8) != theirs).sum() <= (PIL.__version__[:2] != "9.")


def test_our_masks_match_pycocotools_and_the_yolo_copy(real_data):
    path = real_data / "formats/coco_instances/instances.json"
    reference, from_yolo, names = (
        COCO(str(path)),
        loaded(real_data / "formats/yolo_seg"),
        read(path).classes,
    )
    ours = loaded(path)
    for image in reference.imgs.values():
        label = ours[Path(image["file_name"]).stem]
        annotations = reference.imgToAnns[image["id"]]
        masks = np.array([reference.annToMask(annotation) for annotation in annotations], bool)
        np.testing.assert_array_equal(label.classes > 0, masks.any(axis=0))
        for mask, annotation in zip(masks, annotations):
            alone = label.classes[mask & (masks.sum(axis=0) == 1)]
            assert {names[index].name for index in np.unique(alone)} == {
                reference.cats[annotation["category_id"]]["name"]
            }
        np.testing.assert_array_equal(
            from_yolo[Path(image["file_name"]).stem].classes, label.classes
        )


def test_real_panoptic_segments_have_their_declared_areas(real_data):
    root = real_data / "formats/coco_panoptic"
    ours, things = loaded(root), read(root).thing_ids
    content = read_json(root / "panoptic_examples.json")
    index_of = {
        found: index
        for index, found in enumerate(sorted(entry["id"] for entry in content["categories"]))
    }
    for annotation in content["annotations"]:
        label, segments = ours[Path(annotation["file_name"]).stem], annotation["segments_info"]
        areas = [
            s["area"] for s in segments if index_of[s["category_id"]] in things and not s["iscrowd"]
        ]
        assert np.bincount(label.instances.ravel())[1:].tolist() == areas
        assert np.count_nonzero(label.classes != spec.NO_CLASS) == sum(s["area"] for s in segments)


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
