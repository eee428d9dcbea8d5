"""A shape that is drawn in its own box has the pixels that the tools give on the whole image."""

import math
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from naive_student.input_fns.labels import drawing, shapes
from naive_student.input_fns.readers import labelme


def whole(patch, size):
    inside = np.zeros(size, bool)
    inside[patch.box] = patch.inside
    return inside


def random_points(random, size, count):
    """Points around a place in or just outside the image: whole, halves or any fractions."""
    centre = random.uniform(-0.1, 1.1, 2) * size[::-1]
    points = centre + random.normal(0, random.choice([1, 6, 40]), (count, 2))
    step = random.choice([1, 0.5, 1e-9])
    return (points / step).round() * step


def random_size(random):
    # Far to the right, 32-bit floats round differently.
    return int(random.randint(1, 70)), int(random.choice([1, 9, 64, 3000]))


def by_pycocotools(outlines, size):
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(outlines, *size))) > 0


def test_polygons_have_the_pixels_of_pycocotools():
    random = np.random.RandomState(0)
    for _ in range(500):
        size = random_size(random)
        outlines = [
            random_points(random, size, random.randint(3, 9)).ravel().tolist()
            for _ in range(random.randint(1, 4))
        ]
        assert (
            whole(drawing.polygons(outlines, size), size) == by_pycocotools(outlines, size)
        ).all()


def test_run_lengths_survive_a_round_trip():
    random = np.random.RandomState(1)
    for _ in range(300):
        size = tuple(random.randint(1, 50, 2))
        inside = random.uniform(size=size) < random.choice([0, 0.002, 0.5, 0.99, 1])
        text = coco_mask.encode(np.asfortranarray(inside, np.uint8))["counts"]
        assert (whole(drawing.runs(drawing.decompress_runs(text), size), size) == inside).all()


@pytest.mark.parametrize("text", [b"", b"0 1", b"1o", b"oooooooooooooo0", b"1z"])
def test_garbled_run_lengths_are_refused(text):
    with pytest.raises(ValueError, match="garbled"):
        drawing.decompress_runs(text)


def by_labelme(shape_type, points, size):
    canvas = Image.new("1", size[::-1])
    pen, (x, y) = ImageDraw.Draw(canvas), points[0]
    if shape_type == "polygon":
        pen.polygon(points, fill=1, outline=1)
    elif shape_type == "rectangle":
        pen.rectangle([*np.min(points, axis=0), *np.max(points, axis=0)], fill=1, outline=1)
    elif shape_type == "linestrip":
        pen.line(points, fill=1, width=10)
    else:
        radius = 5 if shape_type == "point" else math.hypot(points[1][0] - x, points[1][1] - y)
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], fill=1, outline=1)
    return np.asarray(canvas.convert("L")) > 0


@pytest.mark.parametrize(
    ("shape_type", "count"),
    [
        ("polygon", 3),
        ("polygon", 8),
        ("rectangle", 2),
        ("linestrip", 4),
        ("circle", 2),
        ("point", 1),
    ],
)
def test_labelme_shapes_have_the_pixels_of_a_whole_canvas(shape_type, count):
    random = np.random.RandomState(count)
    for _ in range(250):
        size = random_size(random)
        points = [tuple(point) for point in random_points(random, size, count).tolist()]
        patch = labelme.draw_shape((shape_type, points, None), size)
        assert (whole(patch, size) == by_labelme(shape_type, points, size)).all(), (size, points)


def test_a_bitmap_is_cut_to_the_image():
    random = np.random.RandomState(2)
    for _ in range(200):
        inside, (top, left) = random.uniform(size=(5, 7)) < 0.5, random.randint(-9, 12, 2).tolist()
        expected = Image.new("1", (9, 4))
        expected.paste(1, (left, top), Image.fromarray(inside))
        assert (
            whole(drawing.bitmap(inside, top, left, (4, 9)), (4, 9)) == np.array(expected)
        ).all()


@pytest.mark.parametrize("kept_pixels", [0, 2000, 1 << 25])
def test_smaller_shapes_cover_larger_ones(kept_pixels, monkeypatch):
    monkeypatch.setattr(shapes, "_MAX_KEPT_PIXELS", kept_pixels)
    random, size = np.random.RandomState(3), (40, 60)
    outlines = [
        shapes.Shape(number - 2, number, [random_points(random, size, 5).ravel().tolist()])
        for number in range(1, 301)
    ]
    classes, instances = np.full(size, 7), np.zeros(size, int)
    for shape in sorted(outlines, key=lambda shape: -by_pycocotools(shape.geometry, size).sum()):
        inside = by_pycocotools(shape.geometry, size)
        classes[inside], instances[inside] = shape.class_index, shape.instance
    label = shapes.Shapes(Path(), tuple(outlines), drawing.polygons, 7, largest_first=True)
    np.testing.assert_array_equal(label.load(size), (classes, instances))


def test_a_label_takes_three_bytes_a_pixel_and_little_more():
    squares = tuple(
        shapes.Shape(1, x, [[x, x, x + 9, x, x + 9, x + 9, x, x + 9]]) for x in range(10, 1010, 10)
    )
    tracemalloc.start()
    label = shapes.Shapes(Path(), squares, drawing.polygons, 0, largest_first=True).load(
        (2000, 3000)
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert label.classes.sum() == 100 * 81
    assert peak < 3.2 * 2000 * 3000
