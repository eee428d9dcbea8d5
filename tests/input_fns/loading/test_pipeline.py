"""The training and evaluation `input_fn`s."""

import dataclasses

import numpy as np
import pytest
from helpers import (
    noise,
    plain_data,
    prepared,
    save,
)

from naive_student.base.compat import tf
from naive_student.input_fns.loading import augment, batches, pipeline
from naive_student.input_fns.media import tiles


def drain(input_fn):
    with tf.Graph().as_default(), tf.Session() as session:
        batch = tf.data.make_one_shot_iterator(input_fn()).get_next()
        while True:
            try:
                yield session.run(batch)
            except tf.errors.OutOfRangeError:
                return


def test_a_batch_depends_only_on_seed_round_and_step(tmp_path):
    data, _ = prepared(plain_data(tmp_path, train=4, val=6))

    def pixels(start, stop, threads=1, seed=0, name="round"):
        train_batches = batches.TrainBatches(
            data, data.val, (2, 3), augment.Augment(crop_size=16), seed, name
        )
        return [
            features["image"].tobytes()
            for features, _ in drain(pipeline.train_input(train_batches, start, stop, int, threads))
        ]

    whole = pixels(0, 20, threads=4)
    assert len(set(whole)) == 20
    assert pixels(0, 10) + pixels(10, 20) == whole
    assert not {*pixels(0, 2, seed=1), *pixels(0, 2, name="other")} & set(whole)
    assert pixels(10**12, 10**12 + 2)[1] == pixels(10**12 + 1, 10**12 + 2)[0]


def test_the_input_has_no_tuner_for_a_closing_session_to_wait_for():
    with tf.Graph().as_default():
        options = pipeline.InputFn(dict, 0, 1, [1, 8, 8], threads=1)().options()
    if hasattr(options, "autotune"):
        assert options.autotune.enabled is False
    else:
        assert options.experimental_optimization.autotune is False


def test_evaluation_sees_every_image_whole_with_mixed_sizes_and_a_last_partial_batch(tmp_path):
    plain_data(tmp_path, val=12)
    save(tmp_path / "val/images/val7.png", noise(7, (301, 203)))
    save(tmp_path / "val/labels/val7.png", np.ones((301, 203), np.uint8))
    data, _ = prepared(tmp_path)
    elements = list(drain(pipeline.eval_input(data, data.val, batch_size=3)))
    assert [labels.shape for _, labels in elements] == [(3, 24, 32)] * 3 + [
        (2, 24, 32),
        (1, 301, 203),
    ]
    assert len({name for features, _ in elements for name in features["name"]}) == 12


@pytest.mark.slow
def test_a_huge_image_is_cropped_for_training_and_scored_in_tiles(tmp_path):
    mask = np.zeros((2100, 2200), np.uint8)
    mask[:, 1000:] = 1
    plain_data(tmp_path, train=1, val=1, mask=mask)
    data = prepared(tmp_path)[0]
    assert data.train[0].size == (540, 566)
    data = dataclasses.replace(data, working_size=None)
    label_tiles = [labels for _, labels in drain(pipeline.eval_input(data, data.val, 4))]
    assert max(labels.size for labels in label_tiles) <= tiles.MAX_PIXELS
    assert (
        sum(np.bincount(labels.ravel(), minlength=256) for labels in label_tiles)[:3].tolist()
        == data.val[0].pixels
    )
