"""Where the classes of a folder in VOC's layout come from, and which of its files are read."""

import numpy as np
import pytest
import writers
from helpers import noise, save
from PIL import Image
from writers import SIZE, read_back, text

from naive_student.base import errors

LABELS = writers.ids([(1, 2, 2, 8, 8), (2, 12, 2, 20, 9), (1, 2, 20, 8, 28)])
INSTANCES = writers.instances([(1, 2, 2, 8, 8), (2, 12, 2, 20, 9), (1, 2, 20, 8, 28)])
COLORS = np.uint8([(0, 0, 0), (250, 50, 83), (52, 209, 183), (224, 224, 192)])


def adaptive(rgb):
    return Image.fromarray(rgb).convert("P", palette=Image.Palette.ADAPTIVE)


def voc_folder(root, mask):
    save(root / "JPEGImages/a.jpg", noise(0))
    save(root / "SegmentationClass/a.png", mask)


def test_superviselys_colours_give_the_classes_the_void_and_the_instances(tmp_path):
    labels = LABELS.copy()
    labels[0] = 3
    voc_folder(tmp_path, adaptive(COLORS[labels]))
    save(tmp_path / "SegmentationObject/a.png", adaptive(np.dstack([INSTANCES * 60] * 3)))
    text(tmp_path / "colors.txt", ["neutral 224 224 192", "leaf 1 250 50 83", "stem 52 209 183"])
    dataset = read_back(tmp_path)
    assert [class_.name for class_ in dataset.classes] == ["background", "leaf 1", "stem"]
    classes, instances = dataset.splits["train"][0].label.load(SIZE)
    np.testing.assert_array_equal(classes, np.where(labels == 3, -1, LABELS))
    np.testing.assert_array_equal(instances > 0, INSTANCES > 0)
    assert instances.max() == 3


@pytest.mark.parametrize(
    ("file", "content", "sign"),
    [
        ("obj.names", "leaf", "obj.names seems to list others"),
        ("ImageSets/Main/leaf_train.txt", "a 1", "is for 'leaf'"),
        ("Annotations/a.xml", "<annotation><object><name>leaf</name>", "names 'leaf'"),
    ],
)
def test_vocs_classes_are_not_taken_when_a_file_says_otherwise(file, content, sign, tmp_path):
    voc_folder(tmp_path, LABELS)
    assert len(read_back(tmp_path).classes) == 21
    text(tmp_path / file, [content])
    with pytest.raises(errors.InputError, match=sign):
        read_back(tmp_path)


def test_vocs_classes_are_not_taken_for_another_palette(tmp_path):
    voc_folder(tmp_path, writers.paletted(LABELS, COLORS))
    with pytest.raises(errors.InputError, match="other colours than VOC's"):
        read_back(tmp_path)


def test_lists_count_as_read_and_boxes_as_passed_over(tmp_path):
    voc_folder(tmp_path, LABELS)
    lists = tmp_path / "ImageSets/Segmentation"
    text(tmp_path / "labels.txt", ["__ignore__", "_background_", "leaf", "stem"])
    for path in (lists / "train.txt", lists / "trainval.txt", tmp_path / "Annotations/a.xml"):
        text(path, ["a"])
    dataset = read_back(tmp_path)
    assert [class_.name for class_ in dataset.classes] == ["_background_", "leaf", "stem"]
    assert dataset.other_files == (tmp_path / "labels.txt", lists / "train.txt")
    assert set(dataset.skipped) == {tmp_path / "Annotations", lists / "trainval.txt"}
