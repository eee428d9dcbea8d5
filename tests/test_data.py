"""Masks, images and bad input in the plain layout."""

import json
import shutil
import struct
import zlib
from pathlib import Path

import gin
import numpy as np
import pytest
from helpers import Run, cli, labels_of, noise, params, plain_data, prepared, save, snapshot
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from naive_student.input_fns.media import images, tiles

HALF = np.repeat(np.uint8([0, 1]), 12)[:, None].repeat(32, 1)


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
    assert prepared(tmp_path)[0].pixels("train").tolist() == [3 * 12 * 32, 0]
    gin.clear_config()
    save(tmp_path / "val/labels/val1.png", HALF)
    assert prepared(tmp_path)[0].pixels("train").tolist() == [3 * 12 * 32, 0]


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


def test_one_bad_pixel_in_the_last_validation_mask_stops_train_before_it_starts(tmp_path):
    root = plain_data(tmp_path / "data", val=70)
    mask = HALF.copy()
    mask[23, 31] = 7
    path = save(root / "val/labels/val9.png", mask)
    Run(tmp_path / "run", root).train().refused(path, "unknown id 7", "x=31, y=23", "classes.txt")
    assert not (tmp_path / "run").exists()


def test_all_problems_are_listed_in_one_go(tmp_path):
    plain_data(tmp_path, train=7)
    save(tmp_path / "train/labels/train0.png", HALF[:20])
    (tmp_path / "train/labels/train1.png").write_bytes(b"")
    cut = tmp_path / "train/images/train2.png"
    cut.write_bytes(cut.read_bytes()[:200])
    (tmp_path / "train/images/train3.png").unlink()
    save(tmp_path / "train/labels/train4.png", np.dstack([HALF * 200, HALF, HALF]))
    save(tmp_path / "train/labels/train5.png", HALF, format="JPEG")
    outcome = cli("check", f"--data_dir={tmp_path}", "--json")
    outcome.refused(
        "6 problems",
        "is for 32x20 pixels",
        "the file is empty",
        "truncated",
        "no image",
        "#C80101",
        "JPEG",
    )
    problems = json.loads(outcome.out)["problems"]
    assert all(any(f"train{number}.png" in problem for problem in problems) for number in range(6))


@pytest.mark.parametrize("split", ["train", "val"])
def test_an_empty_split_is_refused(split, tmp_path):
    for path in plain_data(tmp_path).glob(f"{split}/*/*"):
        path.unlink()
    cli("check", f"--data_dir={tmp_path}").refused(f"The {split} split", "is empty")


def test_limits_are_enforced_from_the_header(tmp_path):
    path = plain_data(tmp_path) / "train/images/train0.png"
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", 50_000, 50_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    cli("check", f"--data_dir={tmp_path}").refused(path, "50000x50000", "250 megapixels")
    (tmp_path / "classes.txt").write_text("".join(f"class{number}\n" for number in range(256)))
    cli("check", f"--data_dir={tmp_path}").refused("256 classes", "limit of 255")


def test_a_declared_class_with_no_pixels_is_warned_of_and_scored_as_null(tmp_path):
    run = Run(tmp_path / "run", plain_data(tmp_path / "data", "ground\nsky\ntree\n[b]unicorn/x\n"))
    assert "cannot be learned: [b]unicorn/x" in run.train("Round.steps = 2").ok()
    found = run.results()["rounds"][0]["metrics"]
    assert list(found) == ["val"]
    assert found["val"]["iou"].pop("[b]unicorn/x") is None
    assert found["val"]["miou"] == pytest.approx(np.mean(list(found["val"]["iou"].values())))


def test_hidden_labels_are_never_opened(tmp_path):
    plain_data(tmp_path, train=5)
    for number in (1, 3):
        (tmp_path / f"train/labels/train{number}.png").write_bytes(b"not to be read")
    gin.parse_config("dataset.label_every = 2")
    data, _ = prepared(tmp_path)
    assert [record.name for record in data.train] == ["train0", "train2", "train4"]
    assert [(record.name, record.label) for record in data.unlabeled] == [
        ("train1", None),
        ("train3", None),
    ]


def test_a_held_out_split_keeps_neighbours_together_and_covers_the_classes(tmp_path):
    plain_data(tmp_path, train=20, val=0, mask=HALF)
    for number in (3, 14):
        save(tmp_path / f"train/labels/train{number}.png", HALF * 2)
    data, findings = prepared(tmp_path)
    held = [int(record.name[5:]) for record in data.val]
    assert held == list(range(held[0], held[0] + 4))
    assert data.class_pixels("val").all()
    assert data.class_pixels("train").all()
    assert "4 of the labelled images are held out" in findings.notes[0]


def test_rotated_photos_follow_their_tag_unless_gin_says_not(tmp_path):
    plain_data(tmp_path, mask=HALF)
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "train/images/train0.png", np.rot90(noise(0)), exif=exif)
    data, findings = prepared(tmp_path)
    np.testing.assert_array_equal(images.read(Path(data.train[0].image), data.upright), noise(0))
    assert any("turned upright" in warning for warning in findings.warnings)
    save(tmp_path / "train/labels/train0.png", np.rot90(HALF))
    cli("check", f"--data_dir={tmp_path}").refused("EXIF rotation", "dataset.exif = 'ignore'")
    cli("check", f"--data_dir={tmp_path}", *params("dataset.exif = 'ignore'")).ok()


def test_real_photos_in_four_orientations_look_alike(real_data):
    upright, *others = (
        images.read(path) for path in sorted((real_data / "formats/exif").glob("*.jpg"))
    )
    assert len(others) == 3
    for other in others:
        assert np.abs(other.astype(int) - upright).mean() < 5


def test_all_of_pngsuite_loads(real_data):
    paths = sorted((real_data / "formats/pngsuite").rglob("*.png"))
    assert len(paths) == 161
    for path in paths:
        image = images.read(path)
        assert (image.dtype, image.shape[2]) == (np.uint8, 3)
    by_name = {path.stem: images.read(path) for path in paths}
    assert by_name["basn0g16"].std() > 50, "16-bit grey is scaled, and not clipped to white"


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "CMYK", "P", "I;16"])
def test_images_of_every_mode_become_rgb(mode, tmp_path):
    grey = Image.fromarray(noise(0)[..., 0])
    stored = (
        Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
        if mode == "I;16"
        else grey.convert(mode)
    )
    np.testing.assert_array_equal(
        images.read(save(tmp_path / "image.tif", stored)), np.dstack([grey] * 3)
    )


@given(st.integers(1, 40), st.integers(1, 40))
def test_resizing_commutes_with_a_flip(old, new):
    row = np.arange(old, dtype=np.uint8)[None]
    straight, mirrored = (
        images.resize_labels(row, (1, new)),
        images.resize_labels(row[:, ::-1], (1, new))[:, ::-1],
    )
    # An odd row's middle pixel can lie exactly between two.
    assert set(np.flatnonzero(straight != mirrored)) <= (
        {new // 2} if new % 2 and not old % 2 else set()
    )
    image = noise(old, (4, old))
    difference = (
        images.resize(image, (4, new)).astype(int)
        - images.resize(image[:, ::-1], (4, new))[:, ::-1]
    )
    assert np.abs(difference).max() <= 1


@given(st.integers(1, 6000), st.integers(1, 6000))
def test_tiles_cover_each_pixel_once_and_are_bounded(height, width):
    cover = tiles.cover((height, width))
    assert (
        sum(np.prod([span.stop - span.start for span in tile.core]) for tile in cover)
        == height * width
    )
    for tile in cover:
        assert np.prod([span.stop - span.start for span in tile.window]) <= tiles.MAX_PIXELS
        for window, core, within, length in zip(*tile, (height, width)):
            assert range(length)[window][within] == range(length)[core]


def test_check_reports_counts_draws_a_sheet_and_writes_nothing_into_the_data(tmp_path):
    root = plain_data(tmp_path / "data", "ground #FF0000\nsky #0000FF\n木 #00FF00\n")
    (root / "train/labels/train2.png").unlink()
    before = snapshot(root)
    report = json.loads(
        cli("check", f"--data_dir={root}", f"--output_dir={tmp_path}/out", "--json").ok()
    )
    pixels = dict.fromkeys(["ground", "sky", "木"], 2 * 8 * 32)
    assert report["splits"] == {
        "train": {"labeled": 2, "unlabeled": 1, "pixels": pixels},
        "val": {"labeled": 2, "unlabeled": 0, "pixels": pixels},
    }
    assert (images.read(tmp_path / "out/contact_sheet.png") == (0, 0, 255)).all(axis=-1).any()
    assert "512 (33.3%)" in cli("check", f"--data_dir={root}").ok()
    assert snapshot(root) == before


def test_names_cannot_drive_the_terminal(tmp_path):
    save(plain_data(tmp_path) / "train/labels/\x1b[2Jgone.png", HALF)
    assert "\x1b" not in cli("check", f"--data_dir={tmp_path}").refused("\\x1b[2Jgone")


def test_copies_of_the_data_share_the_cache_which_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "cache"))
    gin.parse_config("dataset.working_size = 16")
    first, _ = prepared(plain_data(tmp_path / "one"))
    before = snapshot(tmp_path / "cache")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    for name in before:
        (tmp_path / "cache" / name).write_bytes(b"")
    assert prepared(tmp_path / "two")[0].train == first.train
    assert snapshot(tmp_path / "cache") == before
    assert (first.train[0].size, first.val[0].size) == ((16, 21), (24, 32))
