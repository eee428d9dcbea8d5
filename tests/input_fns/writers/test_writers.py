"""Each labelling tool's format, written and read back."""

import itertools
import json
import math
import re
import shutil

import numpy as np
import prelabeled
import pytest
from helpers import AWKWARD, labels_of, read_json
from pycocotools.coco import COCO
from scipy import ndimage

from naive_student.base import errors, output_folders
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import segments
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import labeled_images

CLASSES = prelabeled.classes("_background_", "ring", "box")
every_format = pytest.mark.parametrize("data_format", prelabeled.FORMATS)


def read(root, *further_roots, prelabels="keep"):
    findings, options = Findings(), DatasetOptions(prelabels=prelabels)
    labeled = labeled_images.read(root, options, findings, further_roots=further_roots)
    found = {item.record.name: item.record for items in labeled.splits.values() for item in items}
    return labeled.classes, found, findings


def untouched(root):
    """Returns what is said of them, such as '2 of 3 (b, c)'."""
    notes = " ".join(read(root)[2].notes)
    return "".join(re.findall(r"nobody has touched: (.*?\))", notes))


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
    assert not findings.warnings and untouched(root).startswith("2 of 2")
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
    assert untouched(exported) == "2 of 3 (b, c)"  # By the cache.
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "another machine"))
    assert untouched(corrected) == "2 of 3 (b, c)"  # By the manifest.


@pytest.mark.parametrize("setting", [None, "unlabeled"])
def test_they_are_unlabelled_until_they_are_confirmed(corrected, setting):
    _, found, findings = read(corrected, prelabels="keep")
    assert (sorted(found), findings.warnings) == (["a", "b", "c"], [])
    findings = Findings()
    labeled = labeled_images.read(corrected, DatasetOptions(prelabels=setting), findings)
    assert ("count as unlabelled" in " ".join(findings.warnings)) == (setting is None)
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
    assert (read(tmp_path)[1]["a"].pixels[2], untouched(tmp_path)) == (0, "1 of 2 (b)")


@every_format
def test_names_that_tools_would_change_come_back(tmp_path, data_format):
    names = " lead", "trail ", "a  b/ c", "back\\slash", "bell\a", "\udcff", " .dot"
    prelabeled.write(tmp_path, data_format, CLASSES, dict.fromkeys(names, prelabeled.scene()))
    expected = {"lead", "trail", "a b__ c", "back_slash", "bell_", "_", "dot"}
    assert set(read(tmp_path)[1]) == expected


def test_a_folder_that_nobody_has_labelled_says_so(tmp_path):
    with pytest.raises(errors.InputError, match="has no labels yet"):
        read(prelabeled.write(tmp_path, "labelme", (), {"a": None}))


def ragged():
    scores = [
        ndimage.gaussian_filter(each, 2) for each in np.random.RandomState(0).rand(3, 96, 128)
    ]
    labels = np.uint8(np.argmax(scores, axis=0))
    return {"labels": labels, "instances": (labels == 2) * (1 + np.arange(128) // 30)}


@every_format
def test_ragged_prelabels_are_recognised_too(tmp_path, data_format):
    prelabeled.write(tmp_path, data_format, CLASSES, {"a": ragged()})
    found = read(tmp_path)[1]["a"]
    assert np.mean(labels_of(found) == ragged()["labels"]) >= 0.98 and found.instance_counts[2] == 5
    (tmp_path / output_folders.MANIFEST).unlink()
    assert untouched(tmp_path) == "1 of 1 (a)"


def change_points(root, data_format, change):
    """Saves a folder's labels again, with `change(number, position)` for each coordinate."""
    name, points = {
        "labelme": ("images/a.json", r'"points": .*?\]\]'),
        "coco": ("annotations/instances_default.json", r'"segmentation": .*?\]\]'),
        "yolo": ("labels/a.txt", r" .*"),
        "cvat": ("annotations.xml", r'points=".*?"'),
        "label_studio": ("tasks.json", r'"points": .*?\]\]'),
    }[data_format]
    positions = itertools.count()

    def change_each(match):
        return re.sub(r"[\d.]+", lambda n: str(change(float(n[0]), next(positions))), match[0])

    (root / name).write_text(re.sub(points, change_each, (root / name).read_text()))


@pytest.mark.parametrize("scene", [prelabeled.scene(), ragged()])
@pytest.mark.parametrize(
    ("data_format", "rounding", "move"),
    [
        ("labelme", round, 2),
        ("labelme", int, 2),
        ("coco", round, 2),
        ("cvat", math.ceil, 3),
        ("yolo", lambda number: round(number, 3), 2 / 96),
        ("label_studio", lambda number: round(number, 1), 200 / 96),
        ("label_studio", round, 300 / 96),
    ],
)
def test_rounded_points_are_untouched_and_one_moved_point_is_not(
    tmp_path, monkeypatch, scene, data_format, rounding, move
):
    root = prelabeled.write(tmp_path / "turn", data_format, CLASSES, {"a": scene})
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "another machine"))
    change_points(root, data_format, lambda number, _: rounding(number))
    assert untouched(root) == "1 of 1 (a)"
    change_points(root, data_format, lambda number, at: number + move * (at == 1))
    assert untouched(root) == ""


@pytest.mark.parametrize(
    "correct",
    [
        lambda shapes: shapes.pop(),
        lambda shapes: shapes[0]["points"].pop(3),
        lambda shapes: shapes[-1].update(label="ring"),
        lambda shapes: [shape.update(group_id=None) for shape in shapes],
        lambda shapes: shapes.sort(key=lambda shape: shape["label"] != "_background_"),
        lambda shapes: shapes.append({"label": "ring", "points": [[1, 1], [3, 1], [1, 3]]}),
    ],
)
def test_small_corrections_count_although_the_points_are_rounded(tmp_path, correct):
    prelabeled.write(tmp_path, "labelme", CLASSES, {"a": prelabeled.scene()})
    change_points(tmp_path, "labelme", lambda number, _: round(number))
    content = read_json(tmp_path / "images/a.json")
    correct(content["shapes"])
    (tmp_path / "images/a.json").write_text(json.dumps(content))
    assert untouched(tmp_path) == ""


@every_format
def test_a_small_prediction_is_enlarged_to_its_image(tmp_path, data_format):
    small = {name: values[::2, ::2] for name, values in prelabeled.scene().items()}
    prelabeled.write(tmp_path, data_format, CLASSES, {"a": small})
    enlarged = small["labels"].repeat(2, axis=0).repeat(2, axis=1)
    assert np.mean(labels_of(read(tmp_path)[1]["a"]) == enlarged) >= 0.96
    (tmp_path / output_folders.MANIFEST).unlink()
    assert untouched(tmp_path) == "1 of 1 (a)"
