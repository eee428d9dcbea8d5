"""Augmented copies stay with their original, no fold is empty, and conflicting labels are named."""

import shutil

import gin
import numpy as np
import pytest
from helpers import noise, plain_data, prepared, save
from scratches import scratched
from writers import HALF

from naive_student.base import errors
from naive_student.input_fns import records
from naive_student.input_fns.preparation import copies, inspection, near_duplicates


def inspected(name, image):
    record = records.Record(name, "", image.shape[:2], "")
    return inspection.Inspected(record, near_duplicates.thumbnail(image))


def add_labeled(root, name, image, split="train", mask=None):
    save(root / split / f"images/{name}.png", image)
    save(root / split / f"labels/{name}.png", image[..., 0] % 3 if mask is None else mask)


def folds_of(root, count):
    folds = []
    for fold in range(count):
        gin.parse_config([f"dataset.folds = {count}", f"dataset.fold = {fold}"])
        folds.append([record.name for record in prepared(root)[0].val])
    return folds


@pytest.mark.parametrize(
    "names, group_count",
    [
        (["a_jpg.rf.0123abcd", "a_jpg.rf.fedc9876", "a", "a_png.rf.00aa11bb_jpg.rf.22cc33dd"], 1),
        (["cat", "cat_flip", "cat_aug_3", "cat_rot90_hflip", "cat - Copy (2)", "aug_0_cat"], 1),
        (["img12_aug1", "img12_aug2", "img12_blur", "img13_aug1"], 2),
        (["leaf_rot_1", "leaf_rot_2", "2024_aug_01", "2024_aug_02", "aug_1", "aug_2"], 6),
        (["cam1_dark_1", "cam1_dark_2", "photo (1)", "photo (2)", "a/1", "b/1_flip"], 6),
    ],
)
def test_names_tell_copies_from_other_images(names, group_count):
    items = [inspected(name, noise(seed)) for seed, name in enumerate(names)]
    assert len(copies.find_groups([items])) == group_count


def test_a_copy_belongs_to_the_original_in_its_own_split():
    train = [inspected("1", noise(0)), inspected("1_flip", noise(1))]
    assert copies.find_groups([[inspected("1", noise(2))], train]) == [[0], [1, 2]]


def test_turned_and_mirrored_copies_are_found_among_many(tmp_path):
    pictures = [noise(seed) for seed in range(600)]
    pictures += [np.rot90(pictures[way], way) for way in range(4)]
    pictures += [np.rot90(pictures[way][::-1], way) for way in range(4, 8)]
    groups = copies.find_groups([[inspected(str(n), one) for n, one in enumerate(pictures)]])
    assert [group for group in groups if len(group) > 1] == [[way, 600 + way] for way in range(8)]


def test_a_part_on_either_side_of_an_even_backdrop_is_no_mirrored_copy():
    left = np.full((64, 64, 3), 200, np.uint8)
    left[28:36, 8:16] = 30
    assert copies.find_groups([[inspected("a", left), inspected("b", left[:, ::-1])]]) == [[0], [1]]


def test_copies_stay_together_in_the_held_out_split_and_in_folds(tmp_path):
    root = plain_data(tmp_path, train=0, val=0)
    for photo in range(4):
        add_labeled(root, f"p{photo}_jpg.rf.aaaaaa", noise(photo))
        add_labeled(root, f"p{photo}_jpg.rf.bbbbbb", noise(photo + 10))
        add_labeled(root, f"z{photo}", noise(photo)[:, ::-1])
    data, findings = prepared(root)
    assert [record.name for record in data.val] == ["p3_jpg.rf.aaaaaa", "p3_jpg.rf.bbbbbb", "z3"]
    assert findings.warnings == []
    photos = ["".join(sorted(name[1] for name in fold)) for fold in folds_of(root, 3)]
    assert photos == ["000111", "222", "333"]


def test_copies_of_scored_images_are_not_trained_on(tmp_path):
    root = plain_data(tmp_path)
    add_labeled(root, "mirrored", noise(1000)[:, ::-1])
    add_labeled(root, "val1_aug2", noise(50))
    add_labeled(root, "t0", np.rot90(noise(2)), "test")
    data, findings = prepared(root)
    assert [record.name for record in data.train] == ["train0", "train1"]
    assert "2. mirrored (val image val0), val1_aug2 (val image val1)." in findings.warnings[0]
    assert "1. train2 (test image t0)." in findings.warnings[1]


def test_before_an_even_backdrop_the_sensors_noise_tells_a_mirrored_copy(tmp_path):
    root, mask = plain_data(tmp_path, train=1, val=0), np.zeros((64, 64), np.uint8)
    mask[28:36, 8:16] = 1
    scene = 200 - 170 * np.dstack([mask] * 3)
    left, again = (scene + np.random.RandomState(n).randint(0, 6, scene.shape, "B") for n in (0, 1))
    add_labeled(root, "left", left, "val", mask)
    for photo, train_count in ((left, 1), (again, 2)):
        add_labeled(root, "right", photo[:, ::-1], mask=mask[:, ::-1])
        assert len(prepared(root)[0].train) == train_count


def test_a_validation_split_that_repeats_all_of_train_is_none(tmp_path):
    root = plain_data(tmp_path, train=5, val=0)
    shutil.copytree(root / "train", root / "val")
    data, _ = prepared(root)
    assert (len(data.train), len(data.val)) == (4, 1)
    assert data.val[0].name not in [record.name for record in data.train]


def test_parts_that_differ_by_a_faint_scratch_are_no_copies(tmp_path):
    root = plain_data(tmp_path, "background\nscratch\n", train=0, val=0)
    for number in range(8):
        image, mask = scratched(number)
        add_labeled(root, f"part{number}", image, "val" if number < 2 else "train", mask)
    data, _ = prepared(root)
    assert (len(data.train), len(data.val)) == (6, 2)


def test_small_classes_fill_every_fold_or_are_refused(tmp_path):
    names = ["ant/0", "ant/1", "bee/0", "bee/1", "bee/2", "cow/0"]
    for seed, name in enumerate(names):
        save(tmp_path / f"train/{name}.png", noise(seed))
    folds = folds_of(tmp_path, 4)
    assert all(folds)
    assert sorted(sum(folds, [])) == names[:5]
    with pytest.raises(errors.InputError, match="dataset.folds.*at most the 5"):
        folds_of(tmp_path, 6)


def test_one_picture_with_contradictory_labels_is_asked_about(tmp_path):
    root = plain_data(tmp_path, mask=HALF)
    save(root / "train/images/same.bmp", noise(0))
    save(root / "train/labels/same.png", np.roll(HALF, 1, (0, 1)))
    assert len(prepared(root)[0].train) == 4
    add_labeled(root, "twice", noise(1), mask=1 - HALF)
    with pytest.raises(errors.InputError, match=r": 1 \(.*train1.png = .*twice.png.*conflicts"):
        prepared(root)
    for answer, counts in (("keep", (5, 0)), ("unlabeled", (3, 1))):
        gin.parse_config(f"dataset.conflicts = '{answer}'")
        data, _ = prepared(root)
        assert (len(data.train), len(data.unlabeled)) == counts
