"""Which folders are taken for one class each."""

import pytest
from helpers import noise, save
from writers import HALF, read_back

from naive_student.input_fns.readers import class_folders


@pytest.mark.parametrize(
    ("names", "are_classes"),
    [
        (["mask", "no_mask"], True),
        (["cat_images", "dog_images"], True),
        (["image_2", "semantic_rgb"], False),
        (["rgb", "gt"], False),
        (["images", "depth"], False),
    ],
)
def test_images_beside_masks_are_not_taken_for_classes(names, are_classes, tmp_path):
    for name in names:
        save(tmp_path / "train" / name / "0.png", noise(0))
    assert class_folders.detect(tmp_path) == are_classes


@pytest.mark.parametrize(
    ("files", "are_classes"),
    [
        (["cat/0.png", "dog/0.png", "test/1.png", "unlabeled/2.png"], True),
        (["car/0.png", "plane/1.png", "train/2.png"], True),
        (["with_mask/0.png", "without_mask/1.png"], True),
        (["cat/0.png", "unlabeled/1.png"], False),
        (["train/0.png", "test/1.png"], False),
        (["seg_train/cat/0.png", "seg_test/cat/1.png"], False),
        (["raw/0.png", "labels/0.png"], False),
        (["raw/0.png", "painted/0.gif"], False),
        (["benign/0.png", "benign/0_mask.png", "malignant/1.png"], False),
        (["monday/images/0.png", "tuesday/images/1.png"], False),
        (["monday/0.png", "monday/0.xml", "tuesday/1.png"], False),
    ],
)
def test_folders_without_train_are_classes_only_if_nothing_else(files, are_classes, tmp_path):
    for seed, name in enumerate(files):
        save(tmp_path / name, HALF if name.endswith(".gif") else noise(seed), format="PNG")
    assert class_folders.detect(tmp_path) == are_classes


def test_folders_without_train_read_like_train(tmp_path):
    for seed, name in enumerate(["dog/0.png", "cat/indoors/0.png", "test/0.png"]):
        save(tmp_path / name, noise(seed))
    (tmp_path / "docs").mkdir()
    dataset = read_back(tmp_path)
    assert [class_.name for class_ in dataset.classes] == ["cat", "dog"]
    assert list(dataset.splits) == ["train"]
    labels = [(sample.name, sample.label.class_index) for sample in dataset.splits["train"]]
    assert labels == [("cat/indoors/0", 0), ("dog/0", 1)]
