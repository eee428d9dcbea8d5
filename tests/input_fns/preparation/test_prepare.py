"""Checking a data set: bad input, warnings, the held-out split and the report."""

import json
import struct
import zlib
from pathlib import Path

import gin
import numpy as np
import pytest
import writers
from helpers import Run, cli, labels_of, noise, params, plain_data, prepared, save, snapshot
from PIL import Image
from writers import HALF, TWO_IMAGES

from naive_student.input_fns.media import images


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
    numbers = [int(record.name[5:]) for record in data.val]
    assert numbers == list(range(numbers[0], numbers[0] + 4))
    assert data.class_pixels("val").all()
    assert data.class_pixels("train").all()
    assert "4 of the labelled images are held out" in findings.notes[0]


def test_rotated_photos_follow_their_tag_unless_gin_says_not(tmp_path):
    plain_data(tmp_path, mask=HALF)
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "train/images/train0.png", np.rot90(noise(0)), exif=exif)
    data, findings = prepared(tmp_path)
    np.testing.assert_array_equal(images.read(Path(data.train[0].image), data.decoding), noise(0))
    assert any("turned upright" in warning for warning in findings.warnings)
    save(tmp_path / "train/labels/train0.png", np.rot90(HALF))
    cli("check", f"--data_dir={tmp_path}").refused("EXIF rotation", "dataset.exif = 'ignore'")
    cli("check", f"--data_dir={tmp_path}", *params("dataset.exif = 'ignore'")).ok()


def test_gin_renames_merges_and_ignores_classes(tmp_path):
    writers.coco(tmp_path, TWO_IMAGES)
    gin.parse_config(
        "dataset.rename = {'café': 'thing', 'no': 'thing'}\ndataset.ignore = ['traffic light']"
    )
    data, _ = prepared(tmp_path)
    assert data.class_names == ["background", "thing"]
    assert [
        labels_of(data.train[0])[0, 0],
        labels_of(data.train[0])[12, 0],
        labels_of(data.val[0])[0, 0],
    ] == [255, 1, 1]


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
