"""Any labels, saved in any of the usual ways, read back the same or are refused."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mask_writers import (
    COLORS,
    SIZE,
    adaptive,
    blurred,
    encoded,
    in_alpha,
    paletted,
    read_all,
    tiff,
)

from naive_student.input_fns import spec


def levels(labels, class_count):
    return np.uint8(labels.astype(int) * 255 // (class_count - 1))


IDS = {
    "grey": lambda labels: labels,
    "16-bit": lambda labels: labels.astype(np.uint16),
    "int64": lambda labels: tiff(labels.astype(np.int64)),
    "float32": lambda labels: tiff(labels.astype(np.float32)),
    "float64": lambda labels: tiff(labels.astype(np.float64)),
    "big-endian": lambda labels: tiff(np.float32(labels), byteorder=">", compression="zlib"),
    "white is zero": lambda labels: tiff(labels, photometric="miniswhite"),
    "rgb": lambda labels: np.dstack([labels] * 3),
    "palette": lambda labels: paletted(labels, COLORS),
}
# Each takes labels and the number of classes.
OTHERS = {
    "gif": lambda labels, count: encoded(labels, "GIF", optimize=True),
    "from 1": lambda labels, count: labels + 1,
    "levels": levels,
    "16-bit levels": lambda labels, count: levels(labels, count).astype(np.uint16) * 257,
    "levels in a gif": lambda labels, count: encoded(levels(labels, count), "GIF", optimize=True),
    "levels in a palette": lambda labels, count: adaptive(np.dstack([levels(labels, count)] * 3)),
    "levels from 0 to 1": lambda labels, count: tiff(np.float32(labels / (count - 1))),
    "alpha": lambda labels, count: in_alpha(levels(labels, count), (255, 255, 255)),
}
BINARY = {
    "0 and 1": lambda labels: labels,
    "0 and 255": lambda labels: labels * 255,
    "0 and 65535": lambda labels: labels.astype(np.uint16) * 65535,
    "boolean": lambda labels: tiff(labels > 0),
    "floats": lambda labels: tiff(np.float32(labels)),
    "rgb": lambda labels: np.dstack([labels * 255] * 3),
    "alpha": lambda labels: in_alpha(labels * 255),
    "jpeg": lambda labels: encoded(labels * 255, "JPEG", quality=85),
}
INEXACT = {
    "soft": lambda pixels: blurred(pixels),
    "jpeg": lambda pixels: encoded(pixels, "JPEG", quality=80),
    "soft jpeg": lambda pixels: encoded(blurred(pixels), "JPEG", quality=90),
}


@st.composite
def data_sets(draw, most_classes=4):
    """Returns a number of classes, and labels with a box in some of each image's quarters."""
    count, all_labels = draw(st.integers(2, most_classes)), []
    for _ in range(draw(st.integers(1, 4))):
        labels = np.zeros(SIZE, np.uint8)
        for top, left in ((0, 0), (0, 32), (24, 0), (24, 32)):
            top, left = top + draw(st.integers(0, 6)), left + draw(st.integers(0, 10))
            height, width = draw(st.integers(6, 18)), draw(st.integers(6, 22))
            labels[top : top + height, left : left + width] = draw(st.integers(0, count - 1))
        all_labels.append(labels)
    return count, all_labels


def read_back(contents, count, colors=None):
    with tempfile.TemporaryDirectory() as folder:
        return read_all(Path(folder), contents, count, colors)


def is_usual(data_set):
    """Whether every class occurs, and the first is the commonest in every image."""
    count, all_labels = data_set
    commonest = {np.bincount(labels.ravel()).argmax() for labels in all_labels}
    return len(np.unique(all_labels)) == count and commonest == {0}


@settings(max_examples=13)
@given(data_sets(), st.lists(st.sampled_from(list(IDS)), min_size=4, max_size=4))
def test_ids_in_any_mix_of_types_are_read_without_a_word(data_set, ways):
    count, all_labels = data_set
    read, findings = read_back([IDS[way](labels) for way, labels in zip(ways, all_labels)], count)
    np.testing.assert_array_equal(read, all_labels)
    assert findings.problems + findings.warnings + findings.notes == []


@pytest.mark.parametrize("way", OTHERS)
@settings(max_examples=4)
@given(data_set=data_sets().filter(is_usual))
def test_one_way_for_all_masks_is_read_or_refused(way, data_set):
    count, all_labels = data_set
    read, findings = read_back([OTHERS[way](labels, count) for labels in all_labels], count)
    if not findings.problems:
        np.testing.assert_array_equal(read, all_labels)


@settings(max_examples=20)
@given(data_sets(most_classes=2), st.lists(st.sampled_from(list(BINARY)), min_size=4, max_size=4))
def test_black_and_white_in_any_mix_is_read_or_refused(data_set, ways):
    _, all_labels = data_set
    read, findings = read_back([BINARY[way](labels) for way, labels in zip(ways, all_labels)], 2)
    if not findings.problems:
        np.testing.assert_array_equal(read, all_labels)


@settings(max_examples=13)
@given(data_sets(), st.sampled_from(list(INEXACT)), st.booleans())
def test_inexact_masks_differ_only_on_edges_or_are_refused(data_set, way, has_colors):
    count, all_labels = data_set
    drawn = [COLORS[labels] if has_colors else levels(labels, count) for labels in all_labels]
    read, findings = read_back(
        list(map(INEXACT[way], drawn)), count, COLORS if has_colors else None
    )
    for classes, labels in zip([] if findings.problems else read, all_labels):
        is_inside = blurred(levels(labels, count), 1) == levels(labels, count)
        assert not ((classes != labels) & (classes != spec.NO_CLASS))[is_inside].any()
        assert (classes == labels).mean() > 0.6


@settings(max_examples=10)
@given(data_sets())
def test_palettes_in_any_order_follow_the_listed_colours(data_set):
    count, all_labels = data_set
    read, _ = read_back([adaptive(COLORS[labels]) for labels in all_labels], count, COLORS)
    np.testing.assert_array_equal(read, all_labels)


@settings(max_examples=10)
@given(data_sets(), st.integers(1, 40))
def test_void_beside_the_classes_stays_void(data_set, void_rows):
    count, all_labels = data_set
    for labels in all_labels:
        labels[-void_rows:] = 255
    all_labels[0][:4, :32] = all_labels[-1][:4, :32] = 1
    read, findings = read_back(all_labels, count)
    if not findings.problems:
        np.testing.assert_array_equal(read, np.int8(all_labels))
