"""areas.csv and overlays."""

import csv
import io

import numpy as np
import prelabeled
from helpers import noise

from naive_student.estimators.tasks import output_types
from naive_student.experiments.prediction import output_layout
from naive_student.input_fns.labels import segments
from naive_student.input_fns.media import images, tiles


def test_the_table_counts_pixels_and_instances_and_keeps_names_as_text():
    classes, scene = prelabeled.classes("image", "=ring", "box"), prelabeled.scene()
    pixels = np.zeros((*prelabeled.SIZE, 3), np.uint8)
    rows = [
        output_layout.measure_areas("=1.png", prelabeled.predicted(pixels, scene), classes),
        output_layout.measure_areas(
            "v.mp4/1", prelabeled.predicted(pixels, scene, seconds=0.5), classes
        ),
    ]
    header, photo, frame = csv.reader(io.StringIO(output_layout.areas_as_csv(rows, classes)))
    assert header == ["image", "seconds", "image (class)", "'=ring", "box", "box instances"]
    assert photo == ["'=1.png", "", *map(str, np.bincount(scene["labels"].ravel())), "3"]
    assert frame[:2] == ["v.mp4/1", "0.5"]


def test_an_overlay_leaves_the_background_clear_and_a_hairline_visible():
    classes, scene = prelabeled.classes("background", "ring", "box"), prelabeled.scene()
    scene["labels"][92, 10:50], scene["instances"][92, 10:50] = 2, 4
    ids = segments.pack(scene, classes)
    dark, light = (
        segments.overlay(np.full((*ids.shape, 3), level, np.uint8), ids, classes)
        for level in (0, 255)
    )
    assert not dark[ids == 0].any() and (light[ids == 0] == 255).all()
    assert (light[ids > 0].astype(int) - dark[ids > 0] > 150).all()
    assert (dark[92, 10:50] == dark[15, 92]).all()  # Its class's tint, and no outline.
    assert (dark[5, 90] == 96).all()


def test_a_large_overlay_is_drawn_in_strips_that_do_not_show():
    classes, scene = prelabeled.classes("background", "ring", "box"), prelabeled.scene()
    image = noise(0, (1900, 2400))
    assert image[..., 0].size > tiles.MAX_PIXELS
    ids = images.resize_labels(segments.pack(scene, classes), image.shape[:2])
    drawn = output_types.InstanceMask().overlay(image, scene, classes)
    assert np.array_equal(drawn, segments.overlay(image, ids, classes))
