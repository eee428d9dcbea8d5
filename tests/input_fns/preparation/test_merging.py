"""Several data folders as one, and the folds of a run that goes on from another."""

import json
from pathlib import Path

import gin
import numpy as np
import pytest
from helpers import cli, labels_of, noise, plain_data, save
from scratches import scratched

from naive_student.base import errors
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import labeled_images, near_duplicates, prepare


def labelme(root, seed_by_name, label="tree", suffix=".png"):
    for name, seed in seed_by_name.items():
        save(root / f"{name}{suffix}", noise(seed), **({"quality": 95} if suffix == ".jpg" else {}))
        shape = {"label": label, "points": [[0, 0], [15, 23]], "shape_type": "rectangle"}
        content = {"shapes": [shape], "imagePath": f"{name}{suffix}"}
        (root / f"{name}.json").write_text(json.dumps(content))
    return root


def joined(root, *further_roots, **options):
    findings = Findings()
    prepared = prepare.prepare(root, [], findings, further_roots=further_roots, **options)
    return prepared.for_training().data, findings


def by_name(part):
    return {record.name: record for record in part}


def test_classes_are_matched_by_name_and_gaps_are_void_without_a_background(tmp_path):
    data, findings = joined(plain_data(tmp_path / "a"), labelme(tmp_path / "b", {"new": 50}))
    assert data.class_names == ["ground", "sky", "tree"] and len(data.train) == 4
    assert np.unique(labels_of(by_name(data.train)["new"])).tolist() == [2, 255]
    assert any("are void" in note for note in findings.notes) and not findings.warnings


def test_backgrounds_match_by_meaning_and_a_new_class_is_asked_about(tmp_path):
    first = plain_data(tmp_path / "a", "_background_\nsky\ntree\n")
    second = labelme(tmp_path / "b", {"new": 50}, label="Tree")
    with pytest.raises(errors.InputError, match="added_classes.*rename = {'Tree': 'tree'}"):
        joined(first, second)
    gin.parse_config("dataset.added_classes = 'absent'")
    data, _ = joined(first, second)
    assert data.class_names == ["_background_", "sky", "tree", "Tree"]
    assert data.class_pixels("val").tolist() == [512, 512, 512, 0]
    gin.parse_config("dataset.added_classes = 'not_drawn'")
    data, _ = joined(first, second)
    assert data.class_pixels("val").tolist() == [0, 512, 512, 0]
    assert by_name(data.train)["new"].pixels == [384, 0, 0, 384]
    gin.parse_config("dataset.added_classes = None")
    gin.parse_config("dataset.rename = {'Tree': 'tree'}")
    assert by_name(joined(first, second)[0].train)["new"].pixels == [384, 0, 384]


@pytest.mark.parametrize("name, suffix", [("renamed", ".png"), ("val1", ".jpg")])
def test_the_later_label_wins_and_the_image_keeps_its_name_and_split(tmp_path, name, suffix):
    first, second = plain_data(tmp_path / "a"), labelme(tmp_path / "b", {name: 1001}, suffix=suffix)
    data, _ = joined(first, second)
    assert len(data.train) == 3 and by_name(data.val)["val1"].pixels == [0, 0, 384]
    output = cli("check", f"--data_dir={first}", f"--data_dir={second}").ok()
    assert "labels again: 1 (val1). The later label wins" in output
    assert f"{first} (plain format) and {second} (labelme format)" in output


def test_an_empty_label_erases_no_drawn_one(tmp_path):
    first = plain_data(tmp_path / "a", "background\nsky\ntree\n")
    blank = np.zeros((24, 32), np.uint8)
    second = plain_data(tmp_path / "b", "background\nsky\ntree\n", train=4, val=0, mask=blank)
    data, findings = joined(first, second)
    assert [record.pixels for record in data.train] == [[256] * 3] * 3 + [[768, 0, 0]]
    assert any("has nothing drawn on them: 3" in note for note in findings.notes)


def test_what_a_later_folder_sets_aside_is_not_trained_on(tmp_path):
    first, second = plain_data(tmp_path / "a"), plain_data(tmp_path / "b", train=2, val=0)
    (second / "train").rename(second / "test")
    data, _ = joined(first, second)
    assert [list(by_name(part)) for part in (data.train, data.test)] == [
        ["train2"],
        ["train0", "train1"],
    ]


@pytest.mark.parametrize("suffixes", [(".png", ".png"), (".png", ".jpg"), (".jpg", ".jpg")])
def test_photos_of_one_name_that_differ_by_a_faint_scratch_are_both_kept(tmp_path, suffixes):
    for folder, suffix, offset in zip("ab", suffixes, (0, 4)):
        root = plain_data(tmp_path / folder, "background\nscratch\n", train=0, val=0)
        for number in range(4):
            image, mask = scratched(offset + number)
            save(root / f"train/images/{number}{suffix}", image, quality=92)
            save(root / f"train/labels/{number}.png", mask)
    assert len(joined(tmp_path / "a", tmp_path / "b", fold_count=4)[0].train) == 8


def test_images_that_share_a_stem_find_their_own_among_few_comparisons(tmp_path, monkeypatch):
    count, compared, alike = 60, [], near_duplicates.alike
    monkeypatch.setattr(near_duplicates, "alike", lambda *a: compared.append(1) or alike(*a))
    first = labelme(tmp_path / "a", {f"s{n}/image": n for n in range(count)})
    second = labelme(tmp_path / "b", {f"t{n}/image": n for n in range(count)}, suffix=".jpg")
    labeled = labeled_images.read(first, DatasetOptions(), Findings(), further_roots=[second])
    assert [Path(item.record.image).suffix for item in labeled.splits["train"]] == [".jpg"] * count
    assert len(compared) <= 2 * count


def test_a_run_that_goes_on_follows_a_new_number_of_folds_or_a_new_share(tmp_path):
    root = plain_data(tmp_path, train=12, val=0)
    before, _ = joined(root, fold_count=4)
    assert list(map(len, joined(root, fold_count=2, earlier=before)[0].folds)) == [6, 6]
    before, _ = joined(root)
    gin.parse_config("dataset.val_fraction = 0.5")
    assert (len(before.val), len(joined(root, earlier=before)[0].val)) == (2, 6)


def test_another_picture_of_the_same_name_is_added(tmp_path):
    data, _ = joined(plain_data(tmp_path / "a"), labelme(tmp_path / "b", {"train1": 77}))
    assert sorted(by_name(data.train)) == ["b/train1", "train0", "train1", "train2"]


def test_settings_for_the_first_folders_files_leave_the_others_alone(tmp_path):
    gin.parse_config(
        "dataset.label_every = 3\ndataset.format = 'plain'\ndataset.mask_values = 'ids'"
    )
    data, _ = joined(plain_data(tmp_path / "a"), labelme(tmp_path / "b", {"x": 50, "y": 51}))
    assert sorted(by_name(data.train)) == ["train0", "x", "y"]


def test_class_folders_and_masks_do_not_mix(tmp_path):
    for seed, name in enumerate(["sky/0", "sky/1", "tree/0", "tree/1"]):
        save(tmp_path / f"b/train/{name}.png", noise(seed))
    with pytest.raises(errors.InputError, match="folders of one kind"):
        joined(plain_data(tmp_path / "a"), tmp_path / "b")


def test_a_repeated_flag_of_one_value_warns(tmp_path):
    data = f"--data_dir={plain_data(tmp_path / 'a')}"
    output = cli("check", data, f"--output_dir={tmp_path}/x", f"--output_dir={tmp_path}/y").ok()
    assert "Warning: --output_dir takes one value" in output
    assert (tmp_path / "y").exists() and not (tmp_path / "x").exists()


@pytest.mark.parametrize("twin_folds", [4, None])
def test_images_keep_their_folds_as_labels_are_added_and_corrected(tmp_path, twin_folds):
    first = plain_data(tmp_path / "a", train=9, val=0)
    before, _ = joined(first, fold_count=twin_folds)
    held_out = before.scored[-1].name
    more = {"corrected": int(held_out[5:]), **{name: 50 + n for n, name in enumerate("vwxyz")}}
    second = labelme(tmp_path / "b", more)
    after, _ = joined(first, second, fold_count=twin_folds, earlier=before)
    assert len(after.train) == len(before.train) + 5
    assert list(by_name(after.val)) == list(by_name(before.val))
    assert len(after.folds) == len(before.folds) == (twin_folds or 0)
    for old, new in zip(before.folds, after.folds):
        assert set(old) < set(new) and len(new) in (3, 4)
