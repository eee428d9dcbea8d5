"""What an image without annotations is, in formats of shapes and of masks."""

import pytest
import writers
from helpers import noise, plain_data, save

from naive_student import errors
from naive_student.input_fns.datasets import registry
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions

BOX = [(1, 0, 0, 5, 5)]


def read(root, **settings):
    findings = Findings()
    dataset = registry.read(root, DatasetOptions(**settings), findings)
    findings.raise_problems()
    return dataset, findings


def states(samples):
    """Returns each sample's highest class, or None if it is unlabelled."""
    return [sample.label and sample.label.load(writers.SIZE).classes.max() for sample in samples]


@pytest.mark.parametrize("name", ["coco", "labelme", "yolo"])
@pytest.mark.parametrize(("rule", "state"), [(None, 0), ("empty", 0), ("unlabeled", None)])
def test_a_label_without_shapes_follows_the_setting(name, rule, state, tmp_path):
    writers.FORMATS[name](tmp_path, {"train": [BOX, [], []], "val": [BOX]})
    dataset, findings = read(tmp_path, unannotated=rule)
    assert states(dataset.splits["train"]) == [1, state, state]
    messages = findings.notes if rule else findings.warnings
    (message,) = (text for text in messages if "dataset.unannotated" in text)
    assert "2 of 4" in message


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
