"""Telling near-duplicates from new images."""

import numpy as np
import pytest
from helpers import noise, save

from naive_student.input_fns.media import encoding, images, video
from naive_student.input_fns.options import UnlabeledOptions
from naive_student.input_fns.preparation import near_duplicates


@pytest.mark.slow
def test_real_frames_are_known_again_after_rescaling_and_compression(real_data, tmp_path):
    scored = [images.read(path) for path in sorted((real_data / "camvid/test").iterdir())[::8]]
    gallery = near_duplicates.Gallery(
        [near_duplicates.thumbnail(image) for image in scored], UnlabeledOptions().leak_threshold
    )
    with encoding.writing(tmp_path / "clip.mp4", (720, 960), 2) as add_frame:
        for image in scored:
            add_frame(images.resize(image, (720, 960)))
    filmed = list(video.frames(tmp_path / "clip.mp4", video.probe(tmp_path / "clip.mp4")))
    for index, image in enumerate(scored):
        small = images.read(
            save(tmp_path / "small.jpg", images.resize(image, (180, 240)), quality=60)
        )
        brighter = (image * 1.05 + 3).clip(0, 255).astype(np.uint8)
        assert [
            gallery.find(near_duplicates.thumbnail(copy))
            for copy in (small, filmed[index], brighter)
        ] == [index] * 3


def test_a_person_before_a_fixed_camera_is_a_new_picture():
    scene = noise(0, (360, 480))
    entered = scene.copy()
    entered[100:140, 200:215] = 255 * (scene[120, 207].mean() < 128)
    assert not near_duplicates.alike(
        near_duplicates.thumbnail(scene), near_duplicates.thumbnail(entered), 0.2
    )
