"""Sampling and augmenting training batches."""

import dataclasses

import numpy as np
import pytest
from helpers import (
    plain_data,
    prepared,
    save,
)

from naive_student.input_fns import spec
from naive_student.input_fns.loading import augment, batches

UNTOUCHED = augment.Augment(crop_size=16, balanced_share=0, color=0, pseudo_color=0, cutmix=0)


def source(data, options=UNTOUCHED, counts=(2, 3), seed=0, name="round"):
    return batches.TrainBatches(data, data.val, counts, options, seed, name)


@pytest.fixture
def data(tmp_path):
    return prepared(plain_data(tmp_path, train=4, val=6))[0]


def test_each_batch_has_its_share_of_labels_and_each_epoch_has_every_image(data):
    names = np.array([source(data)(number)["name"] for number in range(2)])
    assert sorted(names[:, :2].flat) == [b"train0", b"train1", b"train2", b"train3"]
    assert sorted(names[:, 2:].flat) == [b"val%d" % number for number in range(6)]


@pytest.mark.parametrize("masked", [False, True])
def test_the_void_mask_covers_frames_that_are_labelled_online(data, tmp_path, masked):
    lower_half = np.zeros((8, 8), np.uint8)
    lower_half[4:] = 255
    mask = dataclasses.replace(data.val[0], image=str(save(tmp_path / "bonnet.png", lower_half)))
    frames = [dataclasses.replace(record, label=None, pixels=()) for record in data.val]
    whole = dataclasses.replace(UNTOUCHED, crop_size=24, scales=(1, 1))
    data = dataclasses.replace(data, void_mask=mask if masked else None)
    labels = batches.TrainBatches(data, frames, (1, 2), whole, 0, "round")(0)["labels"][1:]
    assert (labels[:, :12] == 0).all()
    assert (labels[:, 12:] == (spec.VOID if masked else 0)).all()


def test_padding_is_void_and_never_a_pseudo_label(tmp_path):
    plain_data(tmp_path)
    for number in range(2):
        save(tmp_path / f"val/images/val{number}.png", np.full((24, 32, 3), 250, np.uint8))
    batch = source(
        prepared(tmp_path)[0],
        dataclasses.replace(UNTOUCHED, crop_size=64, cutmix=0.5),
        counts=(0, 32),
    )(0)
    is_padding = batch["image"][..., 0] != 250
    assert is_padding.mean() > 0.5
    np.testing.assert_array_equal(batch["labels"] == spec.VOID, is_padding)


def test_labels_stay_on_their_pixels_through_every_augmentation(tmp_path):
    for seed, path in enumerate(sorted(plain_data(tmp_path).glob("*/images/*"))):
        cells = np.random.RandomState(seed).randint(0, 3, (4, 6), np.uint8)
        mask = np.kron(cells, np.ones((16, 16), np.uint8))
        save(path, np.eye(3, dtype=np.uint8)[mask] * 200)
        save(path.parent.with_name("labels") / path.name, mask)
    batch = source(prepared(tmp_path)[0], augment.Augment(crop_size=32), counts=(32, 32))(0)
    assert np.mean(batch["image"].argmax(axis=-1) == batch["labels"]) > 0.99


def test_balanced_crops_find_a_rare_class(tmp_path):
    mask = np.zeros((200, 200), np.uint8)
    plain_data(tmp_path, train=5, mask=mask)
    mask[190:194, 3:7] = 1
    save(tmp_path / "train/labels/train3.png", mask)
    data, _ = prepared(tmp_path)

    def share_with_it(balanced_share):
        batch = source(
            data, dataclasses.replace(UNTOUCHED, balanced_share=balanced_share), counts=(200, 0)
        )(0)
        return (batch["labels"] == 1).any(axis=(1, 2)).mean()

    assert share_with_it(0) < 0.02
    assert 0.4 < share_with_it(1) < 0.6


@pytest.mark.parametrize(("count", "mirrored"), [(8, [False, True] * 2), (9, [False, True])])
def test_mirrored_features_halve_the_views_of_over_8_images(tmp_path, count, mirrored):
    def columns(image, zoom):
        return lambda: np.tile(np.arange(8, dtype=np.float16)[:, None], (6, 1, 1))

    data = prepared(plain_data(tmp_path, train=count, val=2))[0]
    options = dataclasses.replace(UNTOUCHED, frozen_scales=(1.0, 1.3), mirror_features=True)
    features = batches.FeatureSource(4, columns)
    made = batches.TrainBatches(data, [], (16, 0), options, 0, "round", features=features)
    assert [view.mirrored for record, view in made.views() if record == data.train[0]] == mirrored
    assert set(np.diff(made(0)["encoded"], axis=2).flat) == {-1, 1}


def test_a_views_features_are_looked_up_once_for_all_its_crops(tmp_path):
    looked_up = []

    def reader(image, zoom):
        looked_up.append(zoom)
        return lambda: np.zeros((6, 8, 1), np.float16)

    data = prepared(plain_data(tmp_path, train=3, val=2))[0]
    features = batches.FeatureSource(4, reader)
    made = batches.TrainBatches(data, [], (200, 0), UNTOUCHED, 0, "round", features=features)
    made(0)
    assert sorted(looked_up) == sorted(view.zoom for _, view in made.views())
