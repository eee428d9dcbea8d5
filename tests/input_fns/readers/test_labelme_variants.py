"""X-AnyLabeling's shapes, and odd shapes among labelme's."""

import json

import gin
import numpy as np
import pytest
import writers
from helpers import labels_of, noise, prepared, save
from writers import read_back

from naive_student.base import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.labels import shapes

CORNERS = [[2, 2], [9, 2], [9, 7], [2, 7]]
SOUND = {"label": "leaf", "points": CORNERS, "shape_type": "polygon"}


def write(root, *shape_list, name="a", size=writers.SIZE):
    save(root / f"{name}.png", noise(ord(name), size))
    (root / f"{name}.json").write_text(json.dumps({"shapes": shape_list, "imagePath": ""}))


def test_the_key_of_a_label_is_that_of_its_values_in_the_file(tmp_path):
    write(tmp_path, SOUND)
    outlines = (shapes.Shape(1, 1, ("polygon", CORNERS, None)),)
    key = files.digest_of(outlines, "_draw_labelme", 0, None)
    assert read_back(tmp_path).splits["train"][0].label.key() == key


@pytest.mark.parametrize("shape_type", ["rectangle", "rotation", "quadrilateral"])
def test_four_corners_are_filled(shape_type, tmp_path):
    write(tmp_path, {**SOUND, "shape_type": shape_type, "direction": 0})
    data, _ = prepared(tmp_path)
    np.testing.assert_array_equal(labels_of(data.train[0]), writers.ids([(1, 2, 2, 8, 10)]))


@pytest.mark.parametrize("angle", [0, 0.6, 2])
def test_an_ellipse_fills_its_turned_frame(angle, tmp_path):
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    frame = 50 + np.array([[-40, -20], [40, -20], [40, 20], [-40, 20]]) @ axes
    write(tmp_path, {**SOUND, "shape_type": "ellipse", "points": frame.tolist()}, size=(100, 100))
    inside = labels_of(prepared(tmp_path)[0].train[0]) == 1
    offsets = np.dstack(np.mgrid[:100, :100][::-1]) - 49.5
    distances = np.linalg.norm(offsets @ axes.T / [40, 20], axis=-1)
    assert inside[distances < 0.94].all() and not inside[distances > 1.06].any()


@pytest.mark.parametrize(
    ("fields", "is_void"),
    [
        ({"points": [[20, 3], [21, 3]]}, False),
        ({"points": []}, False),
        ({"points": None}, False),
        ({"points": [[20, 3]], "shape_type": "circle"}, False),
        ({"shape_type": "cuboid"}, True),
        ({"shape_type": "mask", "mask": "bm90IGEgcGljdHVyZQ=="}, True),
        ({"label": None}, True),
    ],
)
def test_one_odd_shape_is_a_warning(fields, is_void, tmp_path):
    write(tmp_path, SOUND, {"label": "odd", "points": [[0, 0], [15, 0], [15, 11]], **fields})
    data, findings = prepared(tmp_path)
    expected = writers.ids([(spec.VOID if is_void else 0, 0, 0, 12, 16), (1, 2, 2, 8, 10)])
    np.testing.assert_array_equal(labels_of(data.train[0]), expected)
    assert data.class_names == ["background", "leaf"]
    assert f"1 (shape 2 of {tmp_path / 'a.json'})" in findings.warnings[0]


def test_an_image_whose_shapes_are_all_left_out_is_not_background(tmp_path):
    write(tmp_path, {**SOUND, "points": CORNERS[:2]})
    with pytest.raises(errors.InputError, match="no shape that can be drawn"):
        read_back(tmp_path)
    write(tmp_path, SOUND, name="b")
    dataset = read_back(tmp_path)
    assert [sample.label is None for sample in dataset.splits["train"]] == [True, False]
    assert dataset.other_files == (tmp_path / "a.json",)


@pytest.mark.parametrize("points", [[1, 2, 3, 4, 5, 6], [[0, 0], [1e9, 0], [5, 5]]])
def test_an_object_that_may_be_anywhere_is_not_learnt_as_background(points, tmp_path):
    write(tmp_path, SOUND, {"label": "leaf", "points": points})
    data, findings = prepared(tmp_path)
    expected = writers.ids([(spec.VOID, 0, 0, 24, 32), (1, 2, 2, 8, 10)])
    np.testing.assert_array_equal(labels_of(data.train[0]), expected)
    assert f"1 (shape 2 of {tmp_path / 'a.json'})" in findings.warnings[0]


def test_such_objects_in_most_images_are_refused(tmp_path):
    for name in "abc":
        write(tmp_path, SOUND, {"label": "leaf", "points": [1, 2, 3]}, name=name)
    with pytest.raises(errors.InputError, match="3 of the 3 train labels.*dataset.uncovered"):
        read_back(tmp_path)


def numbered_files(root, image_paths, labels=".", images="."):
    for number, image_path in enumerate(image_paths):
        save(root / images / f"{number}.png", noise(number))
        content = {"shapes": [SOUND], "imagePath": image_path}
        writers.text(root / labels / f"{number}.json", [json.dumps(content)])


def images_of(root, split="train"):
    return [sample.image.relative_to(root).as_posix() for sample in read_back(root).splits[split]]


def test_copies_of_one_file_label_the_images_of_their_own_names(tmp_path):
    numbered_files(tmp_path, ["0.png"] * 3)
    assert images_of(tmp_path) == ["0.png", "1.png", "2.png"]


@pytest.mark.parametrize(("labels", "prefix"), [(".", ""), ("json", "../"), ("json", "")])
def test_renumbered_files_need_a_choice(labels, prefix, tmp_path):
    numbered_files(tmp_path, [f"{prefix}{number}.png" for number in (1, 2, 0)], labels)
    with pytest.raises(errors.InputError, match="imagePath.*dataset.labelme_images"):
        read_back(tmp_path)
    for setting, order in {"name": "012", "imagePath": "120"}.items():
        gin.parse_config(f"dataset.labelme_images = '{setting}'")
        assert "".join(name[-5] for name in images_of(tmp_path)) == order


@pytest.mark.parametrize(("labels", "images"), [("{}/json", "{}/images"), ("ann/{}", "img/{}")])
def test_files_that_were_sorted_into_folders_find_their_images(labels, images, tmp_path):
    for split in ("train", "val"):
        numbered_files(tmp_path, ["C:\\old\\0.png"], labels.format(split), images.format(split))
    assert images_of(tmp_path, "val") == [images.format("val") + "/0.png"]
