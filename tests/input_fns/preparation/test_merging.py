"""Several data folders as one, and the folds of a run that goes on from another."""

import json

import gin
import numpy as np
import pytest
from helpers import cli, labels_of, noise, plain_data, save

from naive_student import errors
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.preparation import prepare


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


def test_backgrounds_match_by_meaning_and_a_new_class_is_pointed_out(tmp_path):
    first = plain_data(tmp_path / "a", "_background_\nsky\ntree\n")
    second = labelme(tmp_path / "b", {"new": 50}, label="Tree")
    data, findings = joined(first, second)
    assert data.class_names == ["_background_", "sky", "tree", "Tree"]
    assert data.class_pixels("val").tolist() == [512, 512, 512, 0]
    assert "dataset.rename = {'Tree': 'tree'}" in findings.warnings[0]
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
    before, _ = joined(first, twin_folds=twin_folds)
    held_out = before.scored[-1].name
    more = {"corrected": int(held_out[5:]), **{f"a{n}": 50 + n for n in range(5)}}
    second = labelme(tmp_path / "b", more)
    after, _ = joined(first, second, twin_folds=twin_folds, earlier=before)
    assert len(after.train) == len(before.train) + 5
    assert list(by_name(after.val)) == list(by_name(before.val))
    assert len(after.folds) == len(before.folds) == (twin_folds or 0)
    for old, new in zip(before.folds, after.folds):
        assert set(old) < set(new) and len(new) in (3, 4)
