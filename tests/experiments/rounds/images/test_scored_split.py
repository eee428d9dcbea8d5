"""Which images `evaluate` scores, and which of a model's stored settings it applies to them."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
import writers
from helpers import labels_of, noise, plain_data, prepared, save

from naive_student.base import errors
from naive_student.estimators.inference import export
from naive_student.experiments.planning import config
from naive_student.experiments.rounds.images import evaluation, scoring
from naive_student.experiments.rounds.images.evaluation import DataReader
from naive_student.experiments.store import training_images
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions


def model(names=("ground", "sky", "tree"), **stored):
    classes = [spec.Class(name, (0, 0, 0)) for name in names]
    return export.Metadata("semantic", classes, None, dataclasses.asdict(DatasetOptions(**stored)))


def scored(root, metadata, split="val", saved_model=Path("nowhere"), **overrides):
    """Returns the records, and all messages as one text."""
    findings = Findings()
    _, records = evaluation.read(
        DataReader(root, metadata, overrides, Findings().progress), split, saved_model, findings
    )
    return records, " ".join([*findings.notes, *findings.warnings])


def names(records):
    return sorted(record.name for record in records)


def trained(root, tmp_path, **stored):
    config.load([], [f"dataset.{name} = {value!r}" for name, value in stored.items()])
    data, _ = prepared(root)
    training_images.write(tmp_path / "model", data)
    return model(**stored), data, tmp_path / "model"


def test_a_fold_applies_to_the_training_data_wherever_it_lies_and_to_no_other(tmp_path):
    root = plain_data(tmp_path / "data", train=8, val=3)
    metadata, data, saved_model = trained(root, tmp_path, folds=2, fold=1, label_every=2)
    moved = shutil.copytree(root, tmp_path / "moved")
    records, said = scored(moved, metadata, "val", saved_model)
    assert names(records) == names(data.val) == ["train4", "train6"]
    assert "fold 1 of 2" in said
    assert names(scored(moved, metadata, "train", saved_model)[0]) == names(data.train)
    assert len(scored(moved, metadata, "all", saved_model)[0]) == 11 - len(data.train)

    for number in range(8):
        save(moved / f"train/images/train{number}.png", noise(500 + number))
    records, said = scored(moved, metadata, "val", saved_model)
    assert (names(records), said) == (["val0", "val1", "val2"], "")
    assert len(scored(moved, metadata, "train", saved_model)[0]) == 8


def test_a_model_whose_training_images_are_unknown_says_how_to_score_its_fold(tmp_path):
    root, metadata = plain_data(tmp_path, train=4, val=3), model(folds=2, fold=1)
    records, said = scored(root, metadata)
    assert len(records) == 3 and "dataset.folds=2" in said
    assert names(scored(root, metadata, folds=2, fold=0)[0]) == ["train0", "train1"]


def test_the_hold_out_stays_the_same_when_labels_are_added(tmp_path):
    root = plain_data(tmp_path / "data", train=5, val=0)
    metadata, data, saved_model = trained(root, tmp_path)
    plain_data(root, train=12, val=0)
    assert names(scored(root, metadata, "val", saved_model)[0]) == names(data.val)


def test_a_folder_without_val_is_cut_only_for_val_and_says_so(tmp_path):
    root, metadata = plain_data(tmp_path, train=6, val=0), model(folds=3)
    records, said = scored(root, metadata)
    assert len(records) == 2 and "has no val split" in said and "dataset.folds = 3" in said
    records, said = scored(root, metadata, "train")
    assert (len(records), said) == (6, "")


def test_a_split_of_nothing_but_training_images_is_refused(tmp_path):
    root = plain_data(tmp_path / "data")
    metadata, _, saved_model = trained(root, tmp_path)
    shutil.rmtree(root / "val")
    (root / "train").rename(root / "val")
    with pytest.raises(errors.InputError, match="trained on all of these.*--split=train"):
        scored(root, metadata, "val", saved_model)


def test_training_images_are_left_out_under_any_name_label_or_format(tmp_path):
    root = plain_data(tmp_path / "data", train=4)
    metadata, _, saved_model = trained(root, tmp_path)
    other = plain_data(tmp_path / "other", train=0, val=0)
    mask = labels_of(prepared(root)[0].train[0])
    for name, image, label in [
        ("renamed.bmp", noise(0), mask),
        ("relabelled.png", noise(1), 2 - mask),
        ("mirrored.png", noise(1)[:, ::-1], 2 - mask),
        ("new.png", noise(77), mask),
    ]:
        save(other / "test/images" / name, image)
        save((other / "test/labels" / name).with_suffix(".png"), label)
    for split in ("test", "all"):
        records, said = scored(other, metadata, split, saved_model)
        assert names(records) == ["new"] and "trained on them or on a copy: 3" in said
    assert len(scored(root, metadata, "train", saved_model)[0]) == 4


def test_a_model_in_its_run_knows_compressed_copies_too(undisturbed, tmp_path):
    other, saved_model = tmp_path / "other", undisturbed.round() / "saved_model"
    for split in ("train", "val"):
        label = min((undisturbed.data_dir / split / "labels").iterdir())
        (image,) = undisturbed.data_dir.glob(f"{split}/images/{label.stem}.*")
        save(other / f"test/images/{split}.jpg", images.read(image)[:, ::-1], quality=85)
        save(other / f"test/labels/{split}.png", images.read_labels(label)[:, ::-1])
    shutil.copy(undisturbed.data_dir / "classes.txt", other)
    records, _ = scored(other, export.Metadata.load(saved_model), "test", saved_model)
    assert names(records) == ["val"]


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


def test_a_rename_that_swaps_names_is_ambiguous(tmp_path):
    root, swap = plain_data(tmp_path), {"sky": "tree", "tree": "sky"}
    with pytest.raises(errors.InputError, match="dataset.rename=.*dataset.rename=None"):
        scored(root, model(rename=swap))
    for rename, ids in ((None, [0, 1, 2]), (swap, [0, 2, 1])):
        records, _ = scored(root, model(rename=swap), rename=rename)
        assert labels_of(records[0])[::8, 0].tolist() == ids


@pytest.mark.parametrize(
    "stored",
    [{"format": "coco"}, {"annotations": {"train": "a.json"}}, {"mask_values": "colors"}],
)
def test_stored_file_settings_do_not_refuse_other_data(stored, tmp_path):
    records, _ = scored(plain_data(tmp_path), model(**stored))
    assert labels_of(records[0])[::8, 0].tolist() == [0, 1, 2]


def test_a_stored_mask_setting_that_would_read_other_labels_is_ambiguous(tmp_path):
    root = plain_data(tmp_path, "ground\nsky\n", mask=255 * writers.HALF)
    metadata = model(["ground", "sky"], binary_255=False)
    with pytest.raises(errors.InputError, match="binary_255=False.*binary_255=True"):
        scored(root, metadata)
    records, _ = scored(root, metadata, binary_255=True)
    np.testing.assert_array_equal(labels_of(records[0]), writers.HALF)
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
    assert DataReader(tmp_path, metadata, {}, Findings().progress).decoding == metadata.decoding
    decoding = DataReader(
        tmp_path, metadata, {"value_range": (0, 9), "exif": "apply"}, Findings().progress
    ).decoding
    assert (decoding.upright, decoding.value_range) == (True, (0, 9))


def test_only_a_class_that_is_there_and_never_predicted_is_missed():
    confusion = [[5, 0, 1, 0], [3, 0, 0, 0], [2, 0, 0, 0], [0, 0, 0, 0]]
    assert "is 0: bike." in scoring.missed_classes_warning(
        confusion, ["a", "bike", "c", "d"], "val"
    )
    assert scoring.missed_classes_warning([[1, 0], [0, 1]], ["a", "b"], "val") is None
