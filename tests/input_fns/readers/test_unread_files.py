"""Whatever lies in the data folder is read, or is named with the reason."""

import json
import shutil

import gin
import numpy as np
import pytest
import writers
from helpers import cli, noise, plain_data, save
from writers import TWO_IMAGES

from naive_student.base import errors, serialization
from naive_student.experiments.prediction.output_layout import PredictionsMarker
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import registry


def findings_of(root, footage=(), **settings):
    findings = Findings()
    registry.read(root, DatasetOptions(**settings), findings, footage)
    findings.raise_problems()
    return findings


def mark_as_predictions(folder):
    marker = PredictionsMarker([spec.Class("sky", (0, 0, 0))])
    serialization.write(folder / "predictions.json", marker)


@pytest.mark.parametrize("name", ["camvid", "cityscapes", "labelme", "voc", "yolo"])
def test_clean_data_with_a_readme_gives_a_note_and_no_warning(name, tmp_path):
    writers.FORMATS[name](tmp_path, TWO_IMAGES)
    (tmp_path / "README.txt").write_text('Each file has "shapes": [].')
    findings = findings_of(tmp_path)
    assert findings.warnings == []
    assert "README.txt" in findings.notes[-1]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("vall/images/a.png", ["vall that are not read: 1", "Did you mean 'val'"]),
        ("test/a.png", ["test that are not read: 1", "not scored"]),
        ("train/vessels/train0.png", ["vessels", "dataset.mask_folder"]),
        ("train/images/clip.mp4", ["Videos", "clip.mp4", "unlabeled/"]),
        ("train/labels/train0.xml", ["Annotation files", "train0.xml"]),
        ("train/labels/train0.npy", ["train0.npy", "Convert"]),
        ("splits/test.txt", ["test.txt lists for test", "not among the images"]),
    ],
)
def test_a_file_that_matters_is_a_warning_with_a_fix(name, parts, tmp_path):
    path = plain_data(tmp_path, val=0 if "vall" in name else 2) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"content")
    (warning,) = findings_of(tmp_path).warnings
    assert [part for part in parts if part not in warning] == []


def test_labelme_files_in_a_plain_layout_name_the_other_format(tmp_path):
    plain_data(tmp_path)
    save(tmp_path / "train/images/new.png", noise(7))
    (tmp_path / "train/images/new.json").write_text('{"shapes": [], "imagePath": "new.png"}')
    (warning,) = findings_of(tmp_path).warnings
    assert "new.json" in warning
    assert "dataset.format = 'labelme'" in warning


def test_files_that_are_read_in_other_ways_are_not_named(tmp_path):
    plain_data(tmp_path)
    for seed, name in enumerate(["unlabeled/a.png", "more/b.png", "bonnet.png", "raw/c.png"]):
        save(tmp_path / name, noise(seed))
    (tmp_path / "train/images/c.png").symlink_to("../../raw/c.png")
    gin.parse_config("unlabeled.void_mask = 'bonnet.png'")
    assert findings_of(tmp_path, [tmp_path / "train/../more"], label_every=2).warnings == []


def test_many_folders_share_one_message(tmp_path):
    plain_data(tmp_path)
    for number in range(50):
        (tmp_path / f"train/images/{number}").mkdir()
        (tmp_path / f"train/images/{number}/clip.mp4").touch()
    (warning,) = findings_of(tmp_path).warnings
    assert "images that are not read: 50 (0/clip.mp4" in warning


def test_loops_and_depth_outside_the_layout_are_named_and_do_not_stop_it(tmp_path):
    plain_data(tmp_path)
    (tmp_path / "train/images/up").symlink_to("..")
    (tmp_path / "unlabeled").symlink_to("unlabeled")
    (tmp_path / "gone.json").symlink_to("nothing")
    (tmp_path / ("deep/" * 70)).mkdir(parents=True)
    report = json.loads(cli("check", f"--data_dir={tmp_path}", "--json").ok())
    assert report["splits"]["train"]["unlabeled"] == 0
    text = " ".join(report["warnings"])
    assert all(part in text for part in ("images/up", "/unlabeled.", "gone.json", "64 folders"))


def test_a_broken_link_to_a_label_is_refused(tmp_path):
    mask = plain_data(tmp_path / "plain") / "train/labels/train0.png"
    writers.labelme(tmp_path / "labelme", TWO_IMAGES)
    for root, path in (("plain", mask), ("labelme", tmp_path / "labelme/train/train_0.json")):
        path.unlink()
        path.symlink_to("nothing")
        cli("check", f"--data_dir={tmp_path / root}").refused(path)


def test_a_refusal_comes_with_the_warnings_that_explain_it(tmp_path):
    for path in plain_data(tmp_path).glob("*/labels"):
        path.rename(path.with_name("vessels"))
    outcome = cli("check", f"--data_dir={tmp_path}", "--json")
    outcome.refused("is empty")
    assert "dataset.mask_folder" in json.loads(outcome.out)["warnings"][0]


def test_predictions_are_no_data(tmp_path):
    plain_data(tmp_path)
    save(tmp_path / "train/images/out/overlays/train0.png", noise(9))
    mark_as_predictions(tmp_path / "train/images/out")
    findings = findings_of(tmp_path)
    assert findings.warnings == []
    assert ["written by `predict`" in note for note in findings.notes] == [True]
    mark_as_predictions(tmp_path / "train")
    with pytest.raises(errors.InputError, match="train/labels was written by `predict`.*'keep'"):
        findings_of(tmp_path)
    findings = findings_of(tmp_path, prelabels="keep")
    assert not any("train/labels" in note for note in findings.notes)
    with pytest.raises(errors.InputError, match="written by `predict`"):
        findings_of(tmp_path / "train/images/out")


def test_a_users_reader_gets_a_note_at_most(tmp_path):
    class Computed(spec.Label):
        def key(self):
            return "zeros"

        def load(self, size):
            return spec.Annotation(np.zeros(size, np.int8))

    for name in ("used.png", "unused.png"):
        save(tmp_path / name, noise(0))
    (tmp_path / "used.json").write_text('{"shapes": []}')
    sample = spec.Sample("used", tmp_path / "used.png", Computed())
    dataset = spec.DatasetSpec((spec.BACKGROUND,), {"train": (sample,)})
    registry.register_reader("computed", lambda root: dataset)
    findings = findings_of(tmp_path, format="computed")
    assert findings.warnings == []
    assert findings.notes == ["Images that the computed reader does not list: 1 (unused.png)."]


def test_an_unknown_layout_points_to_data_further_down(tmp_path):
    plain_data(tmp_path / "download/export")
    with pytest.raises(errors.InputError, match="download/export seems to be in the plain format"):
        findings_of(tmp_path)


def test_masks_without_a_class_list_give_way_to_a_whole_format(tmp_path):
    writers.yolo(tmp_path, TWO_IMAGES)
    shutil.copytree(tmp_path / "train/images", tmp_path / "train/masks")
    (warning,) = findings_of(tmp_path, format=None).warnings
    assert "train/masks that are not read" in warning


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train/images/new.json", '{"shapes": [{"points": [[1, 2]]}], "imagePath": "new.png"}'),
        ("more/annotations.xml", '<annotations><image name="new.png"><polygon points="1,2"/>'),
        ("train/labels/new.txt", "0 0.1 0.1 0.5 0.1 0.5 0.5"),
        (
            "a/b/c/coco.json",
            '{"images": [{"id": 1, "file_name": "x/new.png"}], '
            '"annotations": [{"image_id": 1, "segmentation": [[1, 2]]}]}',
        ),
    ],
)
def test_labels_that_would_be_lost_are_refused(name, content, tmp_path):
    plain_data(tmp_path)
    save(tmp_path / "train/images/new.png", noise(7))
    writers.text(tmp_path / name, [content])
    with pytest.raises(errors.InputError, match=f"{name}.*--data_dir.*dataset.format = 'plain'"):
        findings_of(tmp_path)
    assert len(findings_of(tmp_path, format="plain").warnings) == 1
    shutil.copy(tmp_path / "train/labels/train0.png", tmp_path / "train/labels/new.png")
    assert len(findings_of(tmp_path).warnings) == 1  # It only repeats a label that is read.
