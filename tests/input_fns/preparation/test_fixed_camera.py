"""A fixed camera's frames are no repeats, and copies of them still are."""

import numpy as np
import pytest
from helpers import noise, plain_data, prepared, save

from naive_student.input_fns.media import encoding, images
from naive_student.input_fns.preparation import near_duplicates

SIZE = (120, 160)


def photo(seed, left=70, color=(90, 90, 90), hole=0):
    """A bright belt with a small part on it, and the sensor's noise."""
    scene = noise(0, SIZE) / 16
    scene[20:100] += 160
    part = scene[50:58, left : left + 8]
    part[:] = color
    part[2 : 2 + hole, 2 : 2 + hole] = 168
    return (scene + np.random.RandomState(seed).normal(0, 2, scene.shape)).clip(0, 255).astype("B")


@pytest.mark.parametrize("change", [{"left": 20}, {"color": (170, 50, 70)}, {"hole": 4}])
def test_a_part_that_has_moved_or_is_another_makes_a_new_picture(change):
    first, second = map(near_duplicates.thumbnail, (photo(1), photo(2, **change)))
    assert near_duplicates.same_scene(first, second, 0.3)
    assert not near_duplicates.alike(first, second, 0.3)


def test_each_copy_is_traced_to_its_own_frame_among_many(tmp_path):
    frames = [photo(left, left) for left in range(0, 150, 3)]
    gallery = near_duplicates.Gallery(list(map(near_duplicates.thumbnail, frames)), 0.2)
    for index in range(0, 50, 7):
        copies = [
            images.resize(frames[index], (60, 80)),
            images.resize(frames[index], (300, 400)),
            images.read(save(tmp_path / "copy.jpg", frames[index], quality=40)),
            (frames[index] * 1.1 + 8).astype(np.uint8),
        ]
        assert [gallery.find(near_duplicates.thumbnail(copy)) for copy in copies] == [index] * 4


def test_a_video_keeps_a_frame_for_each_place_of_the_part(tmp_path):
    with encoding.writing(tmp_path / "belt.mp4", SIZE, 2) as add_frame:
        for seed, left in enumerate([10, 10, 10, 40, 70, 70, 100]):
            add_frame(photo(seed, left, color=(135, 135, 135)))
    root = plain_data(tmp_path / "data", mask=np.zeros(SIZE, np.uint8))
    data, _ = prepared(root, tmp_path / "belt.mp4")
    assert [int(record.name[-6:]) for record in data.unlabeled] == [0, 3, 4, 6]
