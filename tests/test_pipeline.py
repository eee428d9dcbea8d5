"""Training batches, and the evaluation input."""

import dataclasses

import numpy as np
import pytest
from helpers import noise, plain_data, prepared, save

from naive_student.compat import tf
from naive_student.input_fns import spec
from naive_student.input_fns.loading import augment, batches, pipeline
from naive_student.input_fns.media import tiles

UNTOUCHED = augment.Augment(crop_size=16, balanced_share=0, color=0, pseudo_color=0, cutmix=0)


def drain(input_fn):
    with tf.Graph().as_default(), tf.Session() as session:
        batch = tf.data.make_one_shot_iterator(input_fn()).get_next()
        while True:
            try:
                yield session.run(batch)
            except tf.errors.OutOfRangeError:
                return


def source(data, options=UNTOUCHED, counts=(2, 3), seed=0, name="round"):
    return batches.TrainBatches(data, data.val, counts, options, seed, name)


@pytest.fixture
def data(tmp_path):
    return prepared(plain_data(tmp_path, train=4, val=6))[0]


def test_a_batch_depends_only_on_seed_round_and_step(data):
    def pixels(start, stop, threads=1, **key):
        made = source(data, augment.Augment(crop_size=16), **key)
        return [
            found["image"].tobytes()
            for found, _ in drain(pipeline.train_input(made, start, stop, int, threads))
        ]

    whole = pixels(0, 20, threads=4)
    assert len(set(whole)) == 20
    assert pixels(0, 10) + pixels(10, 20) == whole
    assert not {*pixels(0, 2, seed=1), *pixels(0, 2, name="other")} & set(whole)
    assert pixels(10**12, 10**12 + 2)[1] == pixels(10**12 + 1, 10**12 + 2)[0]


def test_each_batch_has_its_share_of_labels_and_each_epoch_has_every_image(data):
    names = np.array([source(data)(number)["name"] for number in range(2)])
    assert sorted(names[:, :2].flat) == [b"train0", b"train1", b"train2", b"train3"]
    assert sorted(names[:, 2:].flat) == [b"val%d" % number for number in range(6)]


@pytest.mark.parametrize("masked", [False, True])
def test_the_void_mask_covers_frames_that_are_labelled_online(data, tmp_path, masked):
    lower_half = np.zeros((8, 8), np.uint8)
    lower_half[4:] = 255
    mask = data.val[0]._replace(image=str(save(tmp_path / "bonnet.png", lower_half)))
    frames = [dataclasses.replace(record, label=None, pixels=()) for record in data.val]
    whole = dataclasses.replace(UNTOUCHED, crop_size=24, scales=(1, 1))
    data = dataclasses.replace(data, void_mask=mask if masked else None)
    labels = batches.TrainBatches(data, frames, (1, 2), whole, 0, "round")(0)["labels"][1:]
    assert (labels[:, :12] == 0).all()
    assert (labels[:, 12:] == spec.VOID * masked).all()


def test_padding_is_void_and_never_a_pseudo_label(tmp_path):
    plain_data(tmp_path)
    for number in range(2):
        save(tmp_path / f"val/images/val{number}.png", np.full((24, 32, 3), 250, np.uint8))
    made = source(
        prepared(tmp_path)[0],
        dataclasses.replace(UNTOUCHED, crop_size=64, cutmix=0.5),
        counts=(0, 32),
    )(0)
    is_padding = made["image"][..., 0] != 250
    assert is_padding.mean() > 0.5
    np.testing.assert_array_equal(made["labels"] == spec.VOID, is_padding)


def test_labels_stay_on_their_pixels_through_every_augmentation(tmp_path):
    mask = np.kron(np.random.RandomState(0).randint(0, 3, (4, 6)), np.ones((16, 16))).astype(
        np.uint8
    )
    for path in plain_data(tmp_path, mask=mask).glob("*/images/*"):
        save(path, np.eye(3, dtype=np.uint8)[mask] * 200)
    made = source(prepared(tmp_path)[0], augment.Augment(crop_size=32), counts=(32, 32))(0)
    assert np.mean(made["image"].argmax(axis=-1) == made["labels"]) > 0.99


def test_balanced_crops_find_a_rare_class(tmp_path):
    mask = np.zeros((200, 200), np.uint8)
    plain_data(tmp_path, train=5, mask=mask)
    mask[190:194, 3:7] = 1
    save(tmp_path / "train/labels/train3.png", mask)
    data, _ = prepared(tmp_path)

    def share_with_it(balanced_share):
        made = source(
            data, dataclasses.replace(UNTOUCHED, balanced_share=balanced_share), counts=(200, 0)
        )(0)
        return (made["labels"] == 1).any(axis=(1, 2)).mean()

    assert share_with_it(0) < 0.02
    assert 0.4 < share_with_it(1) < 0.6


def test_evaluation_sees_every_image_whole_with_mixed_sizes_and_a_last_partial_batch(tmp_path):
    plain_data(tmp_path, val=405)
    save(tmp_path / "val/images/val7.png", noise(7, (301, 203)))
    save(tmp_path / "val/labels/val7.png", np.ones((301, 203), np.uint8))
    data, _ = prepared(tmp_path)
    found = list(drain(pipeline.eval_input(data, data.val, batch_size=3)))
    assert [labels.shape for _, labels in found] == [(3, 24, 32)] * 134 + [
        (2, 24, 32),
        (1, 301, 203),
    ]
    assert len({name for features, _ in found for name in features["name"]}) == 405


def test_a_huge_image_is_cropped_for_training_and_scored_in_tiles(tmp_path):
    mask = np.zeros((2100, 2200), np.uint8)
    mask[:, 1000:] = 1
    plain_data(tmp_path, train=1, val=1, mask=mask)
    data = prepared(tmp_path)[0]
    assert data.train[0].size == (540, 566)
    data = dataclasses.replace(data, working_size=None)
    found = [labels for _, labels in drain(pipeline.eval_input(data, data.val, 4))]
    assert max(labels.size for labels in found) <= tiles.MAX_PIXELS
    assert (
        sum(np.bincount(labels.ravel(), minlength=256) for labels in found)[:3].tolist()
        == data.val[0].pixels
    )
