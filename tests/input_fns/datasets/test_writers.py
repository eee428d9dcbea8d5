"""Each labelling tool's format, written and read back."""

import json
import shutil

import gin
import numpy as np
import prelabeled
import pytest
from helpers import AWKWARD, labels_of, read_json
from pycocotools.coco import COCO
from scipy import ndimage

from naive_student import errors
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import segments
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import labeled_images

CLASSES = prelabeled.classes("_background_", "ring", "box")
every_format = pytest.mark.parametrize("data_format", prelabeled.FORMATS)


def read(root, *further_roots):
    findings = Findings()
    labeled = labeled_images.read(root, DatasetOptions(), findings, further_roots=further_roots)
    found = {item.record.name: item.record for items in labeled.splits.values() for item in items}
    return labeled.classes, found, findings


@every_format
@pytest.mark.parametrize(
    "names", [("_background_", "weed 2", "no"), ("sky, grey", *AWKWARD), ("#1", "2", "é")]
)
def test_holes_instances_and_classes_come_back(tmp_path, data_format, names):
    classes, scene = prelabeled.classes(*names), prelabeled.scene()
    empty = {name: np.zeros_like(values) for name, values in scene.items()}
    root = prelabeled.write(
        tmp_path / "a b", data_format, classes, {"test_drive/0": scene, "b": empty}
    )
    read_classes, found, findings = read(root)
    assert list(read_classes) == classes and sorted(found) == ["b", "test_drive__0"]
    labels = labels_of(found["test_drive__0"])
    assert np.mean(labels == scene["labels"]) >= 0.985 and labels[48, 40] == 0
    ids = segments.read(found["test_drive__0"], classes, with_instances=True)
    first, second, part, other_part = ids[[15, 15, 55, 80], [92, 110, 100, 100]]
    assert len({first, second, part}) == 3 and part == other_part
    assert np.mean(labels_of(found["b"]) == 0) == 1
    (warning,) = findings.warnings
    assert "nobody has touched: 2 of 2" in warning
    assert not [note for note in findings.notes if note.startswith("Not read")]


def test_pycocotools_reads_the_same_masks(tmp_path):
    scene = prelabeled.scene()
    coco = COCO(
        prelabeled.write(tmp_path, "coco", CLASSES, {"a": scene})
        / "annotations/instances_default.json"
    )
    assert [category["name"] for category in coco.cats.values()] == ["ring", "box"]
    ring, *boxes = (coco.annToMask(annotation) for annotation in coco.anns.values())
    assert np.mean(ring == (scene["labels"] == 1)) > 0.985 and len(boxes) == 3
    assert [each["area"] for each in coco.anns.values()] == [mask.sum() for mask in (ring, *boxes)]


def test_polygons_are_few_and_short(tmp_path):
    prelabeled.write(tmp_path, "labelme", CLASSES, {"a": prelabeled.scene()})
    shapes = read_json(tmp_path / "images/a.json")["shapes"]
    assert sorted(shape["label"] for shape in shapes) == ["_background_", *["box"] * 4, "ring"]
    assert max(len(shape["points"]) for shape in shapes) < 45


@every_format
def test_a_hairline_survives(tmp_path, data_format):
    labels = np.zeros(prelabeled.SIZE, np.uint8)
    labels[np.arange(10, 80), 20 + np.arange(70) * 2 // 3] = 1
    prelabeled.write(tmp_path, data_format, CLASSES, {"a": {"labels": labels}})
    back = labels_of(read(tmp_path)[1]["a"]) == 1
    assert (back & (labels == 1)).sum() >= 0.8 * (back | (labels == 1)).sum()


@pytest.fixture
def corrected(tmp_path):
    """Three pre-labels, of which one is corrected, and one only saved again."""
    scenes = {name: prelabeled.scene(shift) for shift, name in enumerate("abc")}
    root = prelabeled.write(tmp_path / "turn", "labelme", CLASSES, scenes)
    for name in "ab":
        content = read_json(root / f"images/{name}.json")
        if name == "a":
            content["shapes"][0]["points"][0][0] += 6
        (root / f"images/{name}.json").write_text(json.dumps(content, indent=2))
    return root


def test_only_untouched_prelabels_are_reported(corrected, tmp_path, monkeypatch):
    exported = shutil.copytree(corrected / "images", tmp_path / "exported")
    assert "2 of 3 (b, c)" in read(exported)[2].warnings[0]  # By the cache.
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "another machine"))
    assert "2 of 3 (b, c)" in read(corrected)[2].warnings[0]  # By the manifest.


def test_they_can_be_confirmed_or_left_out(corrected):
    gin.parse_config("dataset.prelabels = 'keep'")
    _, found, findings = read(corrected)
    assert (sorted(found), findings.warnings) == (["a", "b", "c"], [])
    gin.parse_config("dataset.prelabels = 'unlabeled'")
    labeled = labeled_images.read(corrected, DatasetOptions(), Findings())
    assert [(each.name, bool(each.label)) for each in labeled.dataset.splits["train"]] == [
        ("a", True),
        ("b", False),
        ("c", False),
    ]


def test_an_untouched_prelabel_replaces_no_persons_label(corrected, tmp_path):
    later = prelabeled.write(tmp_path / "later", "coco", CLASSES, {"a": prelabeled.scene(9)})
    _, found, findings = read(corrected, later)
    assert found["a"].digest == read(corrected)[1]["a"].digest
    assert any("keep their earlier label" in note for note in findings.notes)


def test_an_export_beside_label_studios_tasks_overrules_them(tmp_path):
    prelabeled.write(tmp_path, "label_studio", CLASSES, dict.fromkeys("ab", prelabeled.scene()))
    task = read_json(tmp_path / "tasks.json")[0]
    task["annotations"] = [{"result": task["predictions"][0]["result"][:1]}]
    (tmp_path / "project-1.json").write_text(json.dumps([task]))
    _, found, findings = read(tmp_path)
    assert (found["a"].pixels[2], "1 of 2 (b)" in findings.warnings[0]) == (0, True)


def test_names_that_would_share_a_file_are_refused(tmp_path):
    with pytest.raises(errors.InputError, match="both be written as a__b"):
        prelabeled.write(tmp_path, "yolo", CLASSES, dict.fromkeys(["a/b", "a__b"]))


def test_a_folder_that_nobody_has_labelled_says_so(tmp_path):
    with pytest.raises(errors.InputError, match="has no labels yet"):
        read(prelabeled.write(tmp_path, "labelme", (), {"a": None}))


@every_format
def test_ragged_prelabels_are_recognised_too(tmp_path, data_format):
    scores = [
        ndimage.gaussian_filter(each, 2) for each in np.random.RandomState(0).rand(3, 96, 128)
    ]
    labels = np.uint8(np.argmax(scores, axis=0))
    instances = (labels == 2) * (1 + np.arange(128) // 30)
    prelabeled.write(
        tmp_path, data_format, CLASSES, {"a": {"labels": labels, "instances": instances}}
    )
    _, found, findings = read(tmp_path)
    assert np.mean(labels_of(found["a"]) == labels) >= 0.98 and found["a"].instance_counts[2] == 5
    assert "1 of 1" in findings.warnings[0]
