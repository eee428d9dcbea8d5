"""The range of values that is measured on deep images."""

import numpy as np
import pytest

from naive_student.input_fns.decoding import FULL_16_BITS
from naive_student.input_fns.media import rendering


def ramp(low, high, dtype):
    return np.linspace(low, high, 2000).astype(dtype)


def chosen(*arrays, nodata=None):
    return rendering.choose_range([rendering.spread_of(values, nodata) for values in arrays])


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(0, 4000, "u2"), (0, 16000, "u2"), (29000, 31000, "u2"), (-1000, 150, "i2"), (0, 0.9, "f4")],
)
def test_clean_data_gets_its_own_range(low, high, dtype):
    assert chosen(ramp(low, high, dtype)) == (low, high)


@pytest.mark.parametrize(("low", "high"), [(0, 65535), (5000, 30000), (700, 700)])
def test_16_bits_with_contrast_in_the_high_byte_or_with_none_at_all_keep_it(low, high):
    assert chosen(ramp(low, high, "u2")) == FULL_16_BITS


def test_hot_pixels_and_an_odd_image_cost_little_contrast():
    clean = ramp(0, 4000, "u2")
    assert chosen(np.append(clean, [50000, 60000]))[1] <= 5000
    assert chosen(*[clean] * 10, ramp(0, 60000, "u2"))[1] <= 5000


@pytest.mark.parametrize(
    ("fill", "dtype", "nodata"),
    [(np.nan, "f4", None), (-np.inf, "f4", None), (-3.4e38, "f4", None), (-9999, "i2", None)]
    + [(65535, "u2", None), (0, "u2", 0), (0.1, "f4", 0.1)],
)
def test_missing_pixels_do_not_count(fill, dtype, nodata):
    values = np.append(ramp(100, 900, dtype), np.full(3000, fill, dtype))
    assert chosen(values, nodata=nodata) == (100, 900)


def test_an_image_of_missing_pixels_has_no_spread():
    assert rendering.spread_of(np.full(9, np.nan)) is None
