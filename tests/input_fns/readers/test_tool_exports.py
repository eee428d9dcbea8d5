"""The own formats of CVAT, Label Studio, Supervisely, VIA, QuPath and Darwin."""

import base64
import io
import itertools
import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import noise, save
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from writers import corners, text

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import registry

SIZE = HEIGHT, WIDTH = 24, 32


def read(root):
    """Returns each sample's map of class names, or None, by split and name."""
    findings = Findings()
    dataset = registry.read(root, DatasetOptions(), findings)
    findings.raise_problems()
    names = np.array([*(entry.name for entry in dataset.classes), "void"])
    maps = {
        f"{split}/{sample.name}": sample.label and names[sample.label.load(SIZE).classes]
        for split, samples in dataset.splits.items()
        for sample in samples
    }
    return maps, dataset, findings


def rectangle(top, left, bottom, right):
    inside = np.zeros(SIZE, bool)
    inside[top:bottom, left:right] = True
    return inside


def cropped(inside):
    rows, columns = np.nonzero(inside)
    top, left = int(rows.min()), int(columns.min())
    return top, left, inside[top : rows.max() + 1, left : columns.max() + 1]


def cvat(root, body, images=("a.png",), meta=""):
    for number, name in enumerate(images):
        save(root / "images" / name, noise(number))
    text = f"<annotations>\n <version>1.1</version><meta>{meta}</meta>{body}</annotations>"
    (root / "annotations.xml").write_text(f'<?xml version="1.0" encoding="utf-8"?>\n{text}')
    return root


def cvat_image(shapes, name="a.png", extra=""):
    return f'<image id="0" name="{name}" width="{WIDTH}" height="{HEIGHT}" {extra}>{shapes}</image>'


def cvat_square(label="leaf", start=4, extra=""):
    stop = start + 8
    points = f"{start},{start};{stop},{start};{stop},{stop};{start},{stop}"
    return f'<polygon label="{label}" points="{points}" {extra}/>'


def cvat_mask(root, inside):
    top, left, box = cropped(inside)
    runs = [len(list(run)) for _, run in itertools.groupby([False, *box.ravel()])]
    runs[0] -= 1
    place = f'left="{left}" top="{top}" width="{box.shape[1]}" height="{box.shape[0]}"'
    return cvat(root, cvat_image(f'<mask label="leaf" rle="{str(runs)[1:-1]}" {place}/>'))


def result(kind, identifier=None, **value):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return {"id": identifier, "type": kind, **size, "value": value}


def percent_square(start=4):
    corners = (0, 0), (8, 0), (8, 8), (0, 8)
    return [[(start + x) / WIDTH * 100, (start + y) / HEIGHT * 100] for x, y in corners]


def square_result(start=4):
    return result("polygonlabels", points=percent_square(start), polygonlabels=["leaf"])


def task(*results, url="/data/upload/1/0a1b2c3d-a.png"):
    return {"id": 1, "annotations": [{"result": list(results)}], "data": {"image": url}}


def label_studio(root, tasks, images=("a.png",)):
    for number, name in enumerate(images):
        save(root / "images" / name, noise(number))
    (root / "project-1.json").write_text(json.dumps(tasks))
    return root


def label_studio_brush(root, inside):
    rgba = (inside[..., None] * np.array([30, 30, 200, 255])).ravel().tolist()
    bits = f"{len(rgba):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    # Values are written one by one up to an uneven place, and as repeats after it.
    bits += f"010{100:08b}" + "".join(f"{value:08b}" for value in rgba[:101])
    for value, run in itertools.groupby(rgba[101:]):
        bits += f"111{len(list(run)) - 1:016b}{value:08b}"
    code = [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]
    return label_studio(root, [task(result("brushlabels", rle=code, brushlabels=["leaf"]))])


def png_of(inside):
    image, stream = Image.fromarray(inside.astype(np.uint8)), io.BytesIO()
    image.putpalette([0, 0, 0, 255, 255, 255])
    image.save(stream, "PNG", transparency=0)
    return stream.getvalue()


def label_studio_bitmask(root, inside):
    url = "data:image/png;base64," + base64.b64encode(png_of(inside)).decode()
    region = result("bitmasklabels", imageDataURL=url, bitmasklabels=["leaf"])
    return label_studio(root, [task(region)])


def supervisely(root, objects, dataset="ds0"):
    save(root / dataset / "img/a.png", noise(0))
    (root / dataset / "ann").mkdir()
    content = {"size": {"height": HEIGHT, "width": WIDTH}, "objects": objects}
    (root / dataset / "ann/a.png.json").write_text(json.dumps(content))
    classes = [{"title": "leaf", "shape": "any"}, {"title": "vein", "shape": "line"}]
    (root / "meta.json").write_text(json.dumps({"classes": classes}))
    return root


def supervisely_bitmap(root, inside):
    top, left, box = cropped(inside)
    bitmap = {"origin": [left, top], "data": base64.b64encode(zlib.compress(png_of(box))).decode()}
    return supervisely(root, [{"classTitle": "leaf", "geometryType": "bitmap", "bitmap": bitmap}])


def darwin(root, annotations):
    save(root / "images/a.png", noise(0))
    slot = {"type": "image", "slot_name": "0", "width": WIDTH, "height": HEIGHT}
    item = {"name": "a.png", "path": "/", "slots": [slot]}
    text(
        root / "releases/v1/annotations/a.json",
        [json.dumps({"item": item, "annotations": annotations})],
    )
    return root


def darwin_mask(root, inside):
    runs = itertools.groupby(np.where(inside, 2, 0).ravel().tolist())
    layer = {
        "dense_rle": [number for value, run in runs for number in (value, len(list(run)))],
        "mask_annotation_ids_mapping": {"x": 2},
    }
    mask = {"id": "x", "name": "leaf", "mask": {}}
    return darwin(root, [mask, {"name": "__raster_layer__", "raster_layer": layer}])


@pytest.mark.parametrize(
    "write", [cvat_mask, darwin_mask, label_studio_brush, label_studio_bitmask, supervisely_bitmap]
)
@settings(max_examples=10, derandomize=True, deadline=None)
@given(seed=st.integers(0, 999), top=st.integers(0, 15), left=st.integers(0, 20))
def test_any_painted_mask_reads_back(write, seed, top, left):
    inside = rectangle(top, left, top + 9, left + 12) & (
        np.random.RandomState(seed).rand(*SIZE) < 0.6
    )
    with tempfile.TemporaryDirectory() as folder:
        maps, _, findings = read(write(Path(folder), inside))
    np.testing.assert_array_equal(maps["train/a"], np.where(inside, "leaf", "background"))
    assert not findings.warnings


def test_cvat_layers_groups_and_odd_shapes(tmp_path):
    shapes = cvat_square("stem", 8, 'z_order="1"') + cvat_square("leaf", 4, 'group_id="3"')
    shapes += cvat_square("leaf", 16, 'group_id="3"') + '<tag label="sunny"/>'
    shapes += '<box label="leaf" xtl="0" ytl="0" xbr="6" ybr="6"/>'
    shapes += '<polyline label="leaf" points="0,0;9,9"/><polygon label="leaf" points="1,1;2,2"/>'
    types = {"stem": "polygon", "sunny": "tag", "leaf": "any"}
    labels = "".join(f"<label><name>{n}</name><type>{t}</type></label>" for n, t in types.items())
    maps, dataset, findings = read(
        cvat(tmp_path, cvat_image(shapes), meta=f"<job><labels>{labels}</labels></job>")
    )
    expected = np.full(SIZE, "background")
    expected[:9, :9] = "void"  # The box, and the line, which may be an open outline.
    expected[4:12, 4:12] = expected[16:24, 16:24] = "leaf"
    expected[8:16, 8:16] = "stem"
    np.testing.assert_array_equal(maps["train/a"], expected)
    assert [entry.name for entry in dataset.classes] == ["background", "stem", "leaf"]
    assert dataset.splits["train"][0].label.load(SIZE).instances.max() == 2
    assert "become void: 1" in findings.warnings[0] and "cannot be read: 2" in findings.warnings[1]


def test_a_cvat_projects_subsets_may_share_file_names(tmp_path):
    body = cvat_image(cvat_square(), extra='subset="Train"')
    body += cvat_image(cvat_square(start=10), extra='subset="Validation"')
    maps, _, _ = read(cvat(tmp_path, body, ["Train/a.png", "Validation/a.png"]))
    np.testing.assert_array_equal(maps["train/a"] == "leaf", rectangle(4, 4, 12, 12))
    np.testing.assert_array_equal(maps["val/a"] == "leaf", rectangle(10, 10, 18, 18))


def test_cvat_tracks_label_the_frames_that_they_are_in(tmp_path):
    shapes = cvat_square(extra='frame="0"') + cvat_square(start=6, extra='frame="1"')
    shapes += cvat_square(extra='frame="2" outside="1"')
    frames = [f"frame_00000{number}.PNG" for number in range(3)]
    maps, _, _ = read(cvat(tmp_path, f'<track id="0" label="car">{shapes}</track>', frames))
    np.testing.assert_array_equal(maps["train/frame_000001"] == "car", rectangle(6, 6, 14, 14))
    assert maps.get("train/frame_000002") is None


def test_ellipses_turn_clockwise_in_both_tools(tmp_path):
    shape = '<ellipse label="leaf" cx="16" cy="12" rx="10" ry="3" rotation="45"/>'
    radii = {"radiusX": 10 / WIDTH * 100, "radiusY": 3 / HEIGHT * 100}
    region = result("ellipselabels", x=50, y=50, rotation=45, ellipselabels=["leaf"], **radii)
    for root in (
        cvat(tmp_path / "a", cvat_image(shape)),
        label_studio(tmp_path / "b", [task(region)]),
    ):
        inside = read(root)[0]["train/a"] == "leaf"
        assert inside[17, 21] and not inside[6, 21]
        assert inside.sum() == pytest.approx(np.pi * 30, rel=0.1)


@pytest.mark.parametrize(
    "body, message",
    [
        (cvat_image('<box label="a" xtl="0" ytl="0" xbr="6" ybr="6"/>'), "only boxes"),
        (cvat_image('<mask label="a" rle="1,2" left="0" top="0" width="4" height="4"/>'), "runs"),
        (cvat_image(cvat_square(), name="gone.png"), "gone.png.*Save images"),
        (cvat_image(cvat_square()) + cvat_image(cvat_square(start=9)), "two different labels"),
        ("<image>", "not valid XML"),
    ],
)
def test_cvat_faults_are_named(body, message, tmp_path):
    with pytest.raises(errors.InputError, match=message):
        read(cvat(tmp_path, body))


@pytest.mark.parametrize(
    "url",
    [
        "/data/upload/3/0a1b2c3d-my_leaf_1.png",
        "/data/local-files/?d=photos%2Fmy%20leaf%20%281%29.png",
        "s3://bucket/my leaf (1).png",
        "https://example.org/my%20leaf%20(1).png?signature=1",
    ],
)
def test_label_studio_finds_an_image_by_any_kind_of_url(url, tmp_path):
    maps, _, _ = read(label_studio(tmp_path, [task(square_result(), url=url)], ["my leaf (1).png"]))
    np.testing.assert_array_equal(maps["train/my leaf (1)"] == "leaf", rectangle(4, 4, 12, 12))


def test_label_studio_takes_the_newest_submitted_annotation_and_no_prediction(tmp_path):
    annotations = [
        {"result": [square_result(10)], "updated_at": "2024-02-01"},
        {"result": [square_result(4)], "updated_at": "2024-01-01"},
        {"result": [], "updated_at": "2024-03-01", "was_cancelled": True},
    ]
    unopened = {**task(url="b.png"), "annotations": [], "predictions": annotations[:1]}
    tasks = [{**task(), "annotations": annotations}, unopened, task(url="c.png")]
    maps, _, findings = read(label_studio(tmp_path, tasks, ["a.png", "b.png", "c.png"]))
    np.testing.assert_array_equal(maps["train/a"] == "leaf", rectangle(10, 10, 18, 18))
    assert maps["train/b"] is None and (maps["train/c"] == "background").all()
    assert any("several annotations" in note for note in findings.notes)


def test_label_studios_separate_class_tool_and_its_short_export(tmp_path):
    points = percent_square()
    pair = (
        result("polygon", "x", points=points),
        result("labels", "x", points=points, labels=["leaf"]),
    )
    region = {**square_result()["value"], "original_width": WIDTH, "original_height": HEIGHT}
    short = {"image": "/data/upload/1/a.png", "annotation_id": 1, "label": [region]}
    for name, row in {"full": task(*pair), "short": short}.items():
        maps, dataset, findings = read(label_studio(tmp_path / name, [row]))
        np.testing.assert_array_equal(maps["train/a"] == "leaf", rectangle(4, 4, 12, 12))
        assert dataset.format == "label_studio" and not findings.warnings


def test_supervisely_polygons_have_holes_and_include_their_edges(tmp_path):
    points = {
        "exterior": [[4, 4], [15, 4], [15, 15], [4, 15]],
        "interior": [[[8, 8], [10, 8], [10, 10], [8, 10]]],
    }
    objects = [
        {"classTitle": "leaf", "geometryType": "polygon", "points": points},
        {"classTitle": "vein", "geometryType": "line", "points": points},
    ]
    supervisely(tmp_path / "project", objects, "val")
    maps, dataset, findings = read(tmp_path)
    expected = rectangle(4, 4, 16, 16) & ~rectangle(8, 8, 11, 11)
    np.testing.assert_array_equal(maps["val/a"] == "leaf", expected)
    assert [entry.name for entry in dataset.classes] == ["background", "leaf"]
    assert len(findings.warnings) == 1 and "line in" in findings.warnings[0]
    assert dataset.splits["val"][0].label.load(SIZE).classes.min() > spec.NO_CLASS


def test_an_image_with_only_a_line_is_not_taken_for_background(tmp_path):
    line = '<polyline label="leaf" points="0,0;9,9"/>'
    body = cvat_image(cvat_square()) + cvat_image(line, name="b.png")
    assert read(cvat(tmp_path, body, ["a.png", "b.png"]))[0]["train/b"] is None


def test_a_cvat_mask_whose_box_is_one_pixel_short(tmp_path):
    mask = '<mask label="leaf" rle="0, 48" left="2" top="3" width="7" height="5"/>'
    maps, _, _ = read(cvat(tmp_path, cvat_image(mask)))
    np.testing.assert_array_equal(maps["train/a"] == "leaf", rectangle(3, 2, 9, 10))


@pytest.mark.parametrize(
    ("shape", "rest"),
    [
        ('<mask label="leaf" rle="1, 2" left="20" top="3" width="7" height="5"/>', "void"),
        ('<polygon label="leaf" points="1,1;x;5,5"/>', "void"),
        ('<cuboid label="leaf"/>', "void"),
        ('<cuboid label="crate"/>', "background"),
        ('<skeleton label="leaf"/>', "background"),
    ],
)
def test_an_unreadable_object_is_not_learnt_as_background(shape, rest, tmp_path):
    maps, _, _ = read(cvat(tmp_path, cvat_image(cvat_square() + shape)))
    np.testing.assert_array_equal(maps["train/a"], np.where(rectangle(4, 4, 12, 12), "leaf", rest))


def cvat_track(root, names, size):
    track = '<track id="0" label="car">' + cvat_square(extra='frame="1"') + "</track>"
    return cvat(root, track, names, f"<task><mode>annotation</mode><size>{size}</size></task>")


@pytest.mark.parametrize("names", [["a", "b", "c"], [f"frame_00000{n}" for n in (1, 2, 3)]])
def test_tracks_in_a_task_of_images_go_by_their_order(names, tmp_path):
    maps, _, _ = read(cvat_track(tmp_path, [f"{name}.png" for name in names], 3))
    assert list(maps) == [f"train/{names[1]}"]


@pytest.mark.parametrize("names", [["a.png", "b.png"], ["9.png", "10.png", "11.png"]])
def test_tracks_on_images_of_an_unclear_order_are_refused(names, tmp_path):
    with pytest.raises(errors.InputError, match="CVAT for images"):
        read(cvat_track(tmp_path, names, 3))


@pytest.mark.parametrize("names", [[" a.png"], [" a.png", "a.png"]])
def test_a_cvat_file_name_keeps_its_leading_space(names, tmp_path):
    _, dataset, _ = read(cvat(tmp_path, cvat_image(cvat_square(), " a.png"), names))
    assert [sample.image.name for sample in dataset.splits["train"]] == [" a.png"]


def via(root, regions, wrap=lambda entries: entries):
    save(root / "a.png", noise(0))
    entry = {"filename": "a.png", "size": 1, "regions": regions, "file_attributes": {}}
    text(root / "via.json", [json.dumps(wrap({"a.png1": entry}))])
    return root


def via_region(attributes, **shape):
    square = {"name": "polygon", "all_points_x": [4, 12, 12, 4], "all_points_y": [4, 4, 12, 12]}
    return {"shape_attributes": shape or square, "region_attributes": attributes}


@pytest.mark.parametrize(
    ("attributes", "name"),
    [
        ({"plant": "leaf", "notes": ""}, "leaf"),
        ({"quality": "good", "Class": "leaf"}, "leaf"),
        ({"plant": {"leaf": True, "stem": False}}, "leaf"),
        ({}, "object"),
    ],
)
def test_vias_class_is_in_an_attribute_of_any_name(attributes, name, tmp_path):
    region = via_region(attributes)
    for root in (
        via(tmp_path / "export", [region]),
        via(tmp_path / "version 1", {"0": region}),
        via(tmp_path / "project", [region], lambda entries: {"_via_img_metadata": entries}),
    ):
        expected = np.where(rectangle(4, 4, 12, 12), name, "background")
        np.testing.assert_array_equal(read(root)[0]["train/a"], expected)


def test_vias_other_shapes_and_unclear_attributes(tmp_path):
    leaf = {"name": "leaf"}
    regions = [
        via_region(leaf, name="ellipse", cx=16, cy=12, rx=10, ry=3, theta=np.pi / 4),
        via_region(leaf, name="rect", x=28, y=0, width=4, height=4),
        via_region({}, name="circle", cx=3, cy=20, r=2),
    ]
    names = read(via(tmp_path, regions))[0]["train/a"]
    assert names[[17, 6, 1, 20], [21, 21, 30, 3]].tolist() == ["leaf", "background", "void", "void"]
    with pytest.raises(errors.InputError, match="plant, quality.*'class'"):
        read(via(tmp_path, [via_region({"plant": "leaf", "quality": "good"})]))


OUTER, HOLE, INNER = (
    corners((0, *box)) for box in [(2, 2, 20, 20), (4, 4, 8, 8), (10, 10, 14, 14)]
)


def qupath(root, outlines_by_name, **geometry):
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": outlines, **geometry},
            "properties": {"objectType": "annotation", "classification": name and {"name": name}},
        }
        for name, outlines in outlines_by_name.items()
    ]
    save(root / "images/a.png", noise(0))
    text(
        root / "export/a.geojson", [json.dumps({"type": "FeatureCollection", "features": features})]
    )
    return root


def darwin_polygons(root, outlines_by_name):
    def polygon(outlines):
        return {"paths": [[{"x": x, "y": y} for x, y in outline] for outline in outlines]}

    annotations = [
        {"name": name, "polygon": polygon(outlines), "bounding_box": {}}
        for name, outlines in outlines_by_name.items()
    ]
    return darwin(root, [*annotations, {"name": "sunny", "tag": {}}])


@pytest.mark.parametrize("write", [qupath, darwin_polygons])
def test_polygons_have_holes_and_the_smaller_lies_on_top(write, tmp_path):
    save(tmp_path / "images/b.png", noise(1))
    maps, _, findings = read(write(tmp_path, {"spot": [INNER], "leaf": [OUTER, HOLE]}))
    expected = np.where(rectangle(2, 2, 20, 20) & ~rectangle(4, 4, 8, 8), "leaf", "background")
    expected[10:14, 10:14] = "spot"
    np.testing.assert_array_equal(maps["train/a"], expected)
    assert maps["train/b"] is None and not findings.warnings


@pytest.mark.parametrize(
    ("name", "fate"), [("Ignore*", "void"), (None, "void"), ("Region*", "background")]
)
def test_qupaths_special_objects_are_no_classes(name, fate, tmp_path):
    maps, dataset, _ = read(qupath(tmp_path, {name: [OUTER], "Tumor": [INNER]}))
    assert [class_.name for class_ in dataset.classes] == ["background", "Tumor"]
    assert maps["train/a"][[3, 11], [3, 11]].tolist() == [fate, "Tumor"]


def test_qupaths_objects_on_another_plane_are_refused(tmp_path):
    with pytest.raises(errors.InputError, match="later plane"):
        read(qupath(tmp_path, {"Tumor": [INNER]}, plane={"c": -1, "z": 2, "t": 0}))
