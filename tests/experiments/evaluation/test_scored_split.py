"""Which images `evaluate` scores, and which of a model's stored settings it applies to them."""

import dataclasses
import shutil

import numpy as np
import pytest
import writers
from helpers import labels_of, noise, plain_data, prepared, save

from naive_student import errors
from naive_student.estimators.inference import export
from naive_student.experiments.evaluation import missed_classes, scored_split
from naive_student.experiments.evaluation.data_reader import DataReader
from naive_student.experiments.planning import config
from naive_student.experiments.store import training_images
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions


def model(names=("ground", "sky", "tree"), **stored):
    classes = [spec.Class(name, (0, 0, 0)) for name in names]
    return export.Metadata("semantic", classes, None, dataclasses.asdict(DatasetOptions(**stored)))


def scored(root, metadata, split="val", trained_on=None, **overrides):
    """Returns the records, and all messages as one text."""
    findings = Findings()
    records = scored_split.read(DataReader(root, metadata, overrides), split, trained_on, findings)
    return records, " ".join([*findings.notes, *findings.warnings])


def names(records):
    return sorted(record.name for record in records)


def trained(root, tmp_path, **stored):
    config.load([], [f"dataset.{name} = {value!r}" for name, value in stored.items()])
    data, _ = prepared(root)
    training_images.write(tmp_path / "model", data)
    return model(**stored), data, training_images.read(tmp_path / "model")


def test_a_fold_applies_to_the_training_data_wherever_it_lies_and_to_no_other(tmp_path):
    root = plain_data(tmp_path / "data", train=8, val=3)
    metadata, data, trained_on = trained(root, tmp_path, folds=2, fold=1, label_every=2)
    moved = shutil.copytree(root, tmp_path / "moved")
    records, said = scored(moved, metadata, "val", trained_on)
    assert names(records) == names(data.val) == ["train4", "train6"]
    assert "fold 1 of 2" in said
    assert names(scored(moved, metadata, "train", trained_on)[0]) == names(data.train)
    assert len(scored(moved, metadata, "all", trained_on)[0]) == 11

    for number in range(8):
        save(moved / f"train/images/train{number}.png", noise(500 + number))
    records, said = scored(moved, metadata, "val", trained_on)
    assert (names(records), said) == (["val0", "val1", "val2"], "")
    assert len(scored(moved, metadata, "train", trained_on)[0]) == 8


def test_a_model_whose_training_images_are_unknown_says_how_to_score_its_fold(tmp_path):
    root, metadata = plain_data(tmp_path, train=4, val=3), model(folds=2, fold=1)
    records, said = scored(root, metadata)
    assert len(records) == 3 and "dataset.folds=2" in said
    assert names(scored(root, metadata, folds=2, fold=0)[0]) == ["train0", "train1"]


def test_the_hold_out_stays_the_same_when_labels_are_added(tmp_path):
    root = plain_data(tmp_path / "data", train=5, val=0)
    metadata, data, trained_on = trained(root, tmp_path)
    plain_data(root, train=12, val=0)
    assert names(scored(root, metadata, "val", trained_on)[0]) == names(data.val)


def test_a_folder_without_val_is_cut_only_for_val_and_says_so(tmp_path):
    root, metadata = plain_data(tmp_path, train=6, val=0), model(folds=3)
    records, said = scored(root, metadata)
    assert len(records) == 2 and "has no val split" in said and "dataset.folds = 3" in said
    records, said = scored(root, metadata, "train")
    assert (len(records), said) == (6, "")


def test_scoring_training_images_as_val_is_pointed_out(tmp_path):
    root = plain_data(tmp_path / "data")
    metadata, _, trained_on = trained(root, tmp_path)
    shutil.rmtree(root / "val")
    (root / "train").rename(root / "val")
    assert "trained on 3 of these images" in scored(root, metadata, "val", trained_on)[1]


@pytest.mark.parametrize(
    ("classes", "ids"),
    [
        ("road\nvehicle\ncar\n", [0, 1, 2]),  # The model's own, though 'car' is also a source.
        ("road\nbus\nsedan\n", [0, 1, 2]),
        ("road\ncar\nbus\n", [0, 1, 1]),
        ("road\nbus\nsign\n", [0, 1, 255]),
    ],
)
def test_stored_renames_and_ignores_apply_as_far_as_the_data_needs_them(classes, ids, tmp_path):
    rename = {"bus": "vehicle", "car": "vehicle", "sedan": "car"}
    metadata = model(["road", "vehicle", "car"], rename=rename, ignore=["sign"], things=["car"])
    records, said = scored(plain_data(tmp_path, classes), metadata)
    assert (labels_of(records[0])[::8, 0].tolist(), said) == (ids, "")


def test_a_rename_that_swaps_names_is_ambiguous_and_is_named(tmp_path):
    records, said = scored(plain_data(tmp_path), model(rename={"sky": "tree", "tree": "sky"}))
    assert labels_of(records[0])[::8, 0].tolist() == [0, 1, 2]
    assert "dataset.rename=" in said


@pytest.mark.parametrize(
    "stored",
    [{"format": "coco"}, {"annotations": {"train": "a.json"}}, {"mask_values": "colors"}],
)
def test_stored_file_settings_do_not_refuse_other_data(stored, tmp_path):
    records, _ = scored(plain_data(tmp_path), model(**stored))
    assert labels_of(records[0])[::8, 0].tolist() == [0, 1, 2]


def test_a_stored_mask_setting_that_would_read_other_labels_is_named_and_not_applied(tmp_path):
    root = plain_data(tmp_path, "ground\nsky\n", mask=255 * writers.HALF)
    metadata = model(["ground", "sky"], binary_255=False)
    records, said = scored(root, metadata)
    np.testing.assert_array_equal(labels_of(records[0]), writers.HALF)
    assert "dataset.binary_255=False" in said
    assert labels_of(scored(root, metadata, binary_255=False)[0][0]).max() == spec.VOID


def test_a_stored_setting_is_applied_where_the_folder_cannot_be_read_without_it(tmp_path):
    root = plain_data(tmp_path, "ground\nperson\n", mask=np.tile(np.uint8([0, 1, 2, 7]), (24, 8)))
    with pytest.raises(errors.InputError):
        scored(root, model(["ground", "person"]))
    records, said = scored(root, model(["ground", "person"], mask_values="instances"))
    assert labels_of(records[0])[0, :4].tolist() == [0, 1, 1, 1]
    assert "dataset.mask_values = 'instances'" in said


def test_the_decoding_is_the_models_unless_overridden(tmp_path):
    metadata = model(exif="ignore")
    assert DataReader(tmp_path, metadata, {}).decoding == metadata.decoding
    decoding = DataReader(tmp_path, metadata, {"value_range": (0, 9), "exif": "apply"}).decoding
    assert (decoding.upright, decoding.value_range) == (True, (0, 9))


def test_only_a_class_that_is_there_and_never_predicted_is_missed():
    confusion = [[5, 0, 1, 0], [3, 0, 0, 0], [2, 0, 0, 0], [0, 0, 0, 0]]
    assert "is 0: bike." in missed_classes.warning(confusion, ["a", "bike", "c", "d"], "val")
    assert missed_classes.warning([[1, 0], [0, 1]], ["a", "b"], "val") is None
