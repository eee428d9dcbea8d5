"""Images that lists or folders set aside land in their splits, in every format."""

import json

import pytest
import writers
from helpers import noise, save
from writers import HALF, text

from naive_student.base import errors
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import registry

BOX = (1, 0, 0, 5, 5)
NAMES = ["a", "b", "c d", "e"]
EXPECTED = {"train": ["a", "b"], "val": ["c d"], "test": ["e"]}


def splits_of(root, **settings):
    findings = Findings()
    dataset = registry.read(root, DatasetOptions(**settings), findings)
    findings.raise_problems()
    assert findings.warnings == []
    return {
        split: sorted(sample.image.stem for sample in samples if sample.label)
        for split, samples in dataset.splits.items()
    }


def write(root, kind, places, images="images/{place}", labels="labels/{place}"):
    """Writes NAMES, each in its place, with nothing else that tells their splits."""
    outline, listed = writers.corners(BOX), []
    if kind in ("plain", "yolo", "voc"):
        text(root / "classes.txt", ["background", "leaf"][kind == "yolo" :])
    if kind == "voc":
        images, labels = "JPEGImages/{place}", "SegmentationClass/{place}"
    for seed, (name, place) in enumerate(zip(NAMES, places)):
        folder = root / images.format(place=place)
        label = root / labels.format(place=place) / name
        folder = folder / ("ant", "bee")[seed % 2] if kind == "class_folders" else folder
        image = save(folder / f"{name}.png", noise(seed))
        listed.append(image.relative_to(root).as_posix())
        if kind in ("plain", "voc"):
            save(label.with_suffix(".png"), HALF)
        elif kind == "yolo":
            text(label.with_suffix(".txt"), ["0 .1 .1 .5 .1 .5 .5"])
        elif kind == "labelme":
            shapes = [{"label": "leaf", "points": outline}]
            text(image.with_suffix(".json"), [json.dumps({"shapes": shapes})])
    if kind == "coco":
        content = {
            "images": [{"id": name, "file_name": name} for name in listed],
            "annotations": [
                {"image_id": name, "category_id": 1, "segmentation": outline} for name in listed
            ],
            "categories": [{"id": 1, "name": "leaf"}],
        }
        text(root / "instances_default.json", [json.dumps(content)])
    return root


KINDS = ["plain", "voc", "yolo", "coco", "labelme"]


@pytest.mark.parametrize("kind", [*KINDS, "class_folders"])
def test_lists_give_the_splits_of_every_format(kind, tmp_path):
    write(tmp_path, kind, [""] * 4, **({"images": ""} if kind == "class_folders" else {}))
    for split, names in EXPECTED.items():
        text(tmp_path / ("ImageSets/Main" if kind == "voc" else "") / f"{split}.txt", names)
    assert splits_of(tmp_path) == EXPECTED
    assert (
        splits_of(tmp_path, splits="ignore") == splits_of(tmp_path, splits={}) == {"train": NAMES}
    )


@pytest.mark.parametrize(
    "contents",
    [
        {"val.txt": "c d.png", "test.txt": "e.jpg", "trainval.txt": "a\nb\nc d"},
        {"splits/Valid_list.txt": "C:\\data\\images\\c d.png", "splits/test2017.lst": "./e"},
        {"val.txt": "images/c d.png\tlabels/c d.png", "test.txt": "images/e.png labels/e.png"},
        {"val.txt": "labels/c d.png", "test.txt": "e 1"},
        {"val.csv": 'id,file\na,"c d.png"', "test.csv": "file;mask\ne.png;e_mask.png"},
        {"x_train.txt": "a\nb", "x_val.txt": "c d", "x_test.txt": "e"},
        {"train.txt": "a\nb\nc d", "val.txt": "c d", "test.txt": "c d\ne"},
        {"metadata.csv": "file,split\na.png,train\nc d.png,Validation\ne.png,test"},
        {"splits.json": '{"train": ["a", "b"], "val": ["c d"], "test": ["e"]}'},
        {"train.txt": "a\nb", "dev.txt": "c d", "held_out.txt": "e"},
        {"train.txt": "a\nb", "val.txt": "c d", "eval.txt": "e"},
        {"meta.csv": "file,split\na.png,train\nc d.png,dev\ne.png,holdout"},
        {"meta.csv": "Leaves\nfile,is_valid,is_test\na,False,0\nc d,True,0\ne,False,1"},
        {"splits.yaml": "train: [a, b]\nval:\n  - c d\ntest: [e]"},
        {"val.json": '["c d.png"]', "test.json": '["e.png"]'},
    ],
    ids=lambda contents: " ".join(contents),
)
def test_lists_in_their_usual_forms(contents, tmp_path):
    write(tmp_path, "plain", [""] * 4)
    for name, content in contents.items():
        text(tmp_path / name, [content])
    assert splits_of(tmp_path) == EXPECTED


def test_the_lists_of_several_folds_need_a_choice(tmp_path):
    write(tmp_path, "plain", [""] * 4)
    for fold, (train, val) in enumerate([(NAMES[:2], NAMES[2:]), (NAMES[2:], NAMES[:2])]):
        text(tmp_path / f"fold{fold}/train.txt", train)
        text(tmp_path / f"fold{fold}/val.txt", val)
    with pytest.raises(errors.InputError, match="contradict.*dataset.splits"):
        splits_of(tmp_path)
    assert splits_of(tmp_path, splits={"val": "fold1/val.txt"})["val"] == NAMES[:2]


def test_a_named_list_that_is_empty_is_refused(tmp_path):
    write(tmp_path, "plain", [""] * 4)
    text(tmp_path / "chosen.txt", [])
    with pytest.raises(errors.InputError, match="No line of .*chosen.txt names an image"):
        splits_of(tmp_path, splits={"val": "chosen.txt"})


def test_a_list_that_names_no_image_is_refused(tmp_path):
    write(tmp_path, "plain", [""] * 4)
    text(tmp_path / "val.txt", ["3", "4"])
    with pytest.raises(errors.InputError, match="val.txt names an image.*dataset.splits"):
        splits_of(tmp_path)


def test_train_and_test_lists_that_name_no_image_are_refused(tmp_path):
    write(tmp_path, "plain", [""] * 4)
    for split, lines in (("train", ["1", "2"]), ("test", ["3", "4"])):
        text(tmp_path / f"{split}.txt", lines)
    with pytest.raises(errors.InputError, match="names an image.*dataset.splits"):
        splits_of(tmp_path)


def test_logs_of_a_training_are_no_lists(tmp_path):
    write(tmp_path, "plain", [""] * 4)
    for name in ("train.csv", "eval.csv"):
        text(tmp_path / name, ["step,loss", "10,0.5"])
    assert splits_of(tmp_path) == {"train": NAMES}


@pytest.mark.parametrize("places", [["dev", "holdout"], ["val_v2", "test-public"]], ids=str)
def test_folders_with_rarer_names_are_not_trained_on(places, tmp_path):
    assert splits_of(write(tmp_path, "coco", ["train", "train", *places])) == EXPECTED


def test_a_val_list_that_repeats_train_sets_nothing_aside(tmp_path):
    write(tmp_path, "plain", [""] * 4)
    for split in ("train", "val"):
        text(tmp_path / f"{split}.txt", NAMES)
    assert splits_of(tmp_path) == {"train": NAMES}


PLACES = [
    ["train2017", "train2017", "val2017", "test2017"],
    ["train", "train", "val2017", "TestSet"],
    ["leaf_train", "leaf_train", "leaf_val", "leaf_test"],
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("places", [*PLACES, ["day", "night", "validation_data", "test"]], ids=str)
def test_folders_give_the_splits_of_every_format(kind, places, tmp_path):
    if kind == "labelme" and "TestSet" in places:
        places = [place.replace("Set", "_set") for place in places]
    assert splits_of(write(tmp_path, kind, places)) == EXPECTED


@pytest.mark.parametrize("kind", ["plain", "yolo", "class_folders"])
@pytest.mark.parametrize("places", PLACES, ids=str)
def test_such_folders_may_hold_the_layout(kind, places, tmp_path):
    images = "{place}" if kind == "class_folders" else "{place}/images"
    assert splits_of(write(tmp_path, kind, places, images, "{place}/labels")) == EXPECTED


@pytest.mark.parametrize(
    "places",
    [["city", "city", "test_drive", "contest"], ["test1", "test1", "test2", "test3"]],
    ids=str,
)
def test_folders_that_only_mention_a_split_are_trained_on(places, tmp_path):
    assert splits_of(write(tmp_path, "plain", places)) == {"train": NAMES}


def test_a_coco_file_that_is_named_for_train_may_take_images_from_anywhere(tmp_path):
    write(tmp_path, "coco", PLACES[0])
    (tmp_path / "instances_default.json").rename(tmp_path / "instances_train.json")
    assert splits_of(tmp_path) == {"train": NAMES}


def test_a_split_that_the_layout_has_stands(tmp_path):
    write(tmp_path, "plain", ["train", "train", "val", "test"])
    text(tmp_path / "val.txt", ["a"])
    assert splits_of(tmp_path) == EXPECTED
    assert splits_of(tmp_path, splits="ignore") == {"train": NAMES}


def test_the_list_of_a_competitions_test_folder_takes_nothing_from_train(tmp_path):
    write(tmp_path, "plain", [""] * 4)
    save(tmp_path / "test/a.png", noise(9))
    text(tmp_path / "test.csv", ["id", "a"])
    assert list(registry.read(tmp_path, DatasetOptions(), Findings()).splits) == ["train"]
