"""Clicks and scribbles from labelme, CVAT and Label Studio."""

import json

import gin
import numpy as np
import pytest
from helpers import labels_of, noise, prepared, save

from naive_student.base import errors

SIZE = 120, 200
CLICKS = [("sky", [(50, 20)]), ("road", [(150, 100)]), ("road", [(10, 90), (60, 90)])]


def labelme(root, marks_by_name):
    for name, marks in marks_by_name.items():
        kinds = {1: "point", 2: "linestrip", 3: "polygon"}
        shapes = [
            {"label": label, "points": points, "shape_type": kinds[len(points)]}
            for label, points in marks
        ]
        (root / f"{name}.json").write_text(json.dumps({"shapes": shapes}))


def cvat(root, marks_by_name):
    def element(label, points):
        tag = {1: "points", 2: "polyline", 3: "polygon"}[len(points)]
        return f'<{tag} label="{label}" points="{";".join(f"{x},{y}" for x, y in points)}"/>'

    listed = [
        f'<image name="{name}.png">{"".join(element(*mark) for mark in marks)}</image>'
        for name, marks in marks_by_name.items()
    ]
    (root / "annotations.xml").write_text(f"<annotations>{''.join(listed)}</annotations>")


def label_studio(root, marks_by_name):
    def result(label, x, y):
        value = {"x": x / 2, "y": y / 1.2, "width": 0.3, "keypointlabels": [label]}
        return {"original_width": 200, "original_height": 120, "value": value}

    tasks = [
        {
            "data": {"image": f"/data/upload/1/{name}.png"},
            "annotations": [{"result": [result(label, *points[0]) for label, points in marks]}],
        }
        for name, marks in marks_by_name.items()
    ]
    (root / "export.json").write_text(json.dumps(tasks))


def read(root, tool, **marks_by_name):
    for seed, name in enumerate(marks_by_name):
        save(root / f"{name}.png", noise(seed, SIZE))
    tool(root, marks_by_name)
    data, findings = prepared(root)
    return data, {each.name: labels_of(each) for each in [*data.train, *data.val]}, findings


@pytest.mark.parametrize("tool", [labelme, cvat, label_studio])
def test_marks_are_labels_and_all_else_is_void(tmp_path, tool):
    data, labels, findings = read(tmp_path, tool, a=CLICKS, b=CLICKS, untouched=[])
    assert data.class_names == ["road", "sky"] and len(data.unlabeled) == 1
    assert labels["a"][[20, 100, 90], [50, 150, 10]].tolist() == [1, 0, 0]
    assert labels["a"][90, 35] == (255 if tool is label_studio else 0)
    assert np.mean(labels["a"] == 255) > 0.99
    assert any("sparse labels" in note for note in findings.notes)


@pytest.mark.parametrize("tool", [labelme, cvat])
def test_outlined_images_beside_them_keep_their_background(tmp_path, tool):
    outlined = [("road", [(0, 0), (80, 0), (0, 80)])]
    data, labels, _ = read(tmp_path, tool, a=CLICKS, b=outlined)
    assert data.class_names == ["background", "road", "sky"]
    assert (labels["a"][60, 150], labels["b"][60, 150]) == (255, 0)


def test_a_click_on_a_class_that_is_outlined_elsewhere_says_nothing_of_the_rest(tmp_path):
    outlined = [("road", [(0, 0), (80, 0), (0, 80)])]
    _, labels, _ = read(tmp_path, labelme, a=[("road", [(50, 20)])], b=outlined)
    assert (labels["a"][20, 50], labels["a"][60, 150], labels["b"][60, 150]) == (1, 255, 0)


def test_lines_of_one_class_are_things_and_of_several_need_the_setting(tmp_path):
    lines = [("crack", [(10, 10), (60, 10)]), ("joint", [(10, 90), (60, 90)])]
    assert read(tmp_path, labelme, a=lines[:1], b=lines[:1])[1]["a"][50, 50] == 0
    with pytest.raises(errors.InputError, match="dataset.sparse = True"):
        read(tmp_path, labelme, a=lines, b=lines)
    gin.parse_config("dataset.sparse = False")
    assert read(tmp_path, labelme, a=lines, b=lines)[1]["a"][50, 50] == 0
    gin.parse_config("dataset.sparse = True")
    assert read(tmp_path, labelme, a=lines, b=lines)[1]["a"][50, 50] == 255


def test_it_can_be_turned_off(tmp_path):
    gin.parse_config("dataset.sparse = False")
    with pytest.raises(errors.InputError, match="only boxes, lines or points"):
        read(tmp_path, cvat, a=CLICKS, b=CLICKS)
