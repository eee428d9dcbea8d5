"""Tiles of large images."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from naive_student.input_fns.media import tiles


@given(st.integers(1, 6000), st.integers(1, 6000))
def test_tiles_cover_each_pixel_once_and_are_bounded(height, width):
    cover = tiles.cover((height, width))
    assert (
        sum(np.prod([span.stop - span.start for span in tile.core]) for tile in cover)
        == height * width
    )
    for tile in cover:
        assert np.prod([span.stop - span.start for span in tile.window]) <= tiles.MAX_PIXELS
        for window, core, within, length in zip(*tile, (height, width)):
            assert range(length)[window][within] == range(length)[core]
