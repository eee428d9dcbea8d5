"""Polygons from masks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from naive_student.input_fns.labels import drawing
from naive_student.input_fns.writers import polygons


def drawn(regions, size):
    ids = np.full(size, -1)
    for region in regions:
        patch = drawing.polygons([polygons.joined(region.rings).ravel().tolist()], size)
        np.copyto(ids[patch.box], region.panoptic_id, where=patch.inside)
    return ids


@given(
    arrays.arrays(
        np.int32,
        arrays.array_shapes(min_dims=2, max_dims=2, max_side=9),
        elements=st.sampled_from([0, 1, 257]),
    )
)
def test_fine_polygons_give_every_pixel_back(ids):
    assert (drawn(polygons.trace(ids, 0.05, 0), ids.shape) == ids).all()


def test_a_ring_has_a_hole_and_few_points():
    radius = np.hypot(*np.mgrid[-50:50, -50:50])
    ids = ((radius > 20) & (radius < 40)).astype(np.int32)
    outside, ring, inside = polygons.trace(ids, 1.0, 4)
    assert [len(region.rings) for region in (outside, ring, inside)] == [2, 2, 1]
    assert len(ring.rings[0].points) < 25 and ring.rings[1].area == -inside.rings[0].area


def test_neighbours_share_their_border_however_coarse():
    rows, columns = np.mgrid[:60, :80]
    ids = np.int32(columns > 30 + 9 * np.sin(rows / 5)) + 2 * (rows > 25 + 7 * np.cos(columns / 6))
    regions = [region.scaled(np.array([2, 2])) for region in polygons.trace(ids, 3.0, 4)]
    assert sum(ring.area for region in regions for ring in region.rings) == 120 * 160


def test_specks_and_void_go_to_their_neighbour_but_a_small_instance_stays():
    ids = np.zeros((20, 20), np.int32)
    ids[3, 3], ids[8, 8:10], ids[12:, :] = 1, 257, 255
    assert [region.panoptic_id for region in polygons.trace(ids, 1.0, 9)] == [0, 257]
