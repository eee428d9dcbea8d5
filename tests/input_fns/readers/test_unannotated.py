"""What an image without annotations is, in formats of shapes and of masks."""

import pytest
import writers
from helpers import noise, plain_data, save

from naive_student.base import errors
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import registry

BOX = [(1, 0, 0, 5, 5)]


def read(root, **settings):
    findings = Findings()
    dataset = registry.read(root, DatasetOptions(**settings), findings)
    findings.raise_problems()
    return dataset, findings


def states(samples):
    """Returns each sample's highest class, or None if it is unlabelled."""
    return [sample.label and sample.label.load(writers.SIZE).classes.max() for sample in samples]


@pytest.mark.parametrize("name", ["coco", "labelme", "yolo", "voc", "camvid", "plain"])
def test_many_empty_labels_need_the_setting(name, tmp_path):
    writers.FORMATS.get(name, writers.plain)(tmp_path, {"train": [BOX, [], []], "val": [BOX]})
    with pytest.raises(errors.InputError, match="2 of 4.*dataset.unannotated"):
        read(tmp_path)
    for rule, state in {"empty": 0, "as_saved": 0, "unlabeled": None}.items():
        dataset, findings = read(tmp_path, unannotated=rule)
        assert states(dataset.splits["train"]) == [1, state, state]
        (message,) = (text for text in findings.notes if "dataset.unannotated" in text)
        assert "2 of 4" in message


@pytest.mark.parametrize(
    ("name", "empty", "is_refused"),
    [
        ("coco", (1, 4, 7), False),
        ("coco", (7, 8, 9), True),
        ("coco", (1, 3, 5, 7), True),
        ("plain", (6, 7, 8, 9), False),
    ],
)
def test_a_few_negatives_are_told_from_labelling_that_stopped(name, empty, is_refused, tmp_path):
    train = [[] if number in empty else BOX for number in range(10)]
    writers.FORMATS.get(name, writers.plain)(tmp_path, {"train": train, "val": [BOX] * 10})
    findings = Findings()
    registry.read(tmp_path, DatasetOptions(), findings)
    assert bool(findings.problems) == is_refused


def test_as_saved_keeps_images_without_a_label_unlabelled(tmp_path):
    writers.yolo(tmp_path, {"train": [BOX, [], [], []], "val": [BOX]})
    (tmp_path / "train/labels/train_3.txt").unlink()
    assert states(read(tmp_path, unannotated="as_saved")[0].splits["train"]) == [1, 0, 0, None]


def test_a_test_split_without_any_annotation_is_not_scored_as_empty(tmp_path):
    writers.yolo(tmp_path, {"train": [BOX], "test": [[], []]})
    assert states(read(tmp_path)[0].splits["test"]) == [None, None]


def test_one_negative_is_only_a_note(tmp_path):
    writers.yolo(tmp_path, {"train": [BOX, []], "val": [BOX]})
    _, findings = read(tmp_path)
    assert findings.warnings == []
    assert "1 of 3" in findings.notes[-1]


@pytest.mark.parametrize(("rule", "state"), [(None, None), ("unlabeled", None), ("empty", 2)])
def test_an_image_without_a_mask_follows_the_setting(rule, state, tmp_path):
    plain_data(tmp_path, "sky\ntree\nBackground\n", mask=writers.HALF)
    for split in ("train", "val"):
        (tmp_path / f"{split}/labels/{split}1.png").unlink()
    save(tmp_path / "test/images/withheld.png", noise(5))
    dataset, findings = read(tmp_path, unannotated=rule)
    assert [states(samples) for samples in dataset.splits.values()] == [
        [1, state, 1],
        [1, state],
        [None],
    ]
    assert findings.warnings == []
    assert "dataset.unannotated" in findings.notes[0]


def test_hidden_labels_do_not_become_empty(tmp_path):
    writers.yolo(tmp_path, {"train": [BOX] * 5, "val": [BOX]})
    (tmp_path / "train/labels/train_2.txt").unlink()
    dataset, _ = read(tmp_path, unannotated="empty", label_every=2)
    assert states(dataset.splits["train"]) == [1, None, 0, None, 1]


def test_only_annotated_images_count_towards_label_every(tmp_path):
    writers.coco(tmp_path, {"train": [[], BOX, [], BOX, BOX], "val": [BOX]})
    dataset, _ = read(tmp_path, unannotated="unlabeled", label_every=2)
    assert states(dataset.splits["train"]) == [None, 1, None, None, 1]


def test_without_a_background_nothing_can_be_empty(tmp_path):
    writers.cityscapes(tmp_path, writers.TWO_IMAGES)
    save(tmp_path / "leftImg8bit/train/town/new_leftImg8bit.png", noise(5))
    with pytest.raises(errors.InputError, match="no such class"):
        read(tmp_path, unannotated="empty")
