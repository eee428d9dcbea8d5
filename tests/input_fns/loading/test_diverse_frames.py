"""The labelling budget goes to frames that differ."""

import numpy as np
from helpers import noise

from naive_student.input_fns.loading import diverse_frames


def test_a_long_still_scene_does_not_crowd_out_the_short_ones():
    scenes = [0] * 40 + [1, 2] + [3] * 20 + [4]
    frames = [noise(scene) // 2 + np.uint8(number % 3) for number, scene in enumerate(scenes)]
    assert [scenes[index] for index in diverse_frames.choose(frames, 5)] == [0, 1, 2, 3, 4]


def test_identical_frames_are_each_picked_once():
    assert diverse_frames.choose([noise(0)] * 4, 3) == [0, 1, 2]
