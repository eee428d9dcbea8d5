"""What the values in mask files are taken to mean."""

import gin
import numpy as np
import pytest
from helpers import cli, labels_of, plain_data, prepared, save
from PIL import Image
from writers import HALF


def test_palette_masks_give_their_indices_and_not_grey_levels(tmp_path):
    plain_data(tmp_path)
    mask = np.uint8([0, 1, 2, 255]).repeat(6)[:, None].repeat(32, 1)
    image = Image.fromarray(mask)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0] + [224, 224, 192] * 253)
    save(tmp_path / "train/labels/train0.png", image)
    np.testing.assert_array_equal(labels_of(prepared(tmp_path)[0].train[0]), mask)


@pytest.mark.parametrize(
    "mask",
    [HALF * 255, np.dstack([HALF * 255] * 3), HALF.astype(bool)],
    ids=["grey", "rgb", "1-bit"],
)
def test_a_white_foreground_of_two_classes_is_not_void(mask, tmp_path):
    data, findings = prepared(plain_data(tmp_path, "back\nfront\n", mask=mask))
    np.testing.assert_array_equal(labels_of(data.val[0]), HALF)
    assert any("255 is read as 'front'" in note for note in findings.notes) == (mask.dtype != bool)


def test_255_stays_void_with_other_values_or_when_gin_says_so(tmp_path):
    plain_data(tmp_path, "back\nfront\n", mask=HALF * 255)
    gin.parse_config("dataset.binary_255 = False")
    assert prepared(tmp_path)[0].class_pixels("train").tolist() == [3 * 12 * 32, 0]
    gin.clear_config()
    save(tmp_path / "val/labels/val1.png", np.where(np.arange(32) < 16, HALF, HALF * 255))
    assert prepared(tmp_path)[0].class_pixels("train").tolist() == [3 * 12 * 32, 0]


def test_three_channel_masks_and_void_colours(tmp_path):
    colors = np.uint8([(255, 0, 0), (0, 0, 0), (0, 0, 255), (9, 9, 9)])
    mask = colors[np.arange(4).repeat(6)[:, None].repeat(32, 1)]
    plain_data(tmp_path, "red #FF0000\nvoid #000000\nblue #0000ff\nvoid #090909\n", mask=mask)
    assert labels_of(prepared(tmp_path)[0].train[0])[::6, 0].tolist() == [0, 255, 1, 255]


def test_a_mask_with_two_readings_is_not_guessed(tmp_path):
    plain_data(tmp_path, "a #010101\nb #000000\n", mask=HALF)
    cli("check", f"--data_dir={tmp_path}").refused("dataset.mask_values")
    gin.parse_config("dataset.mask_values = 'colors'")
    np.testing.assert_array_equal(labels_of(prepared(tmp_path)[0].train[0]), 1 - HALF)
