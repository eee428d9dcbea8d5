"""Tracks and counts on generated scenes, whose answers are known."""

import collections

import numpy as np
import pytest

from naive_student.base import errors
from naive_student.experiments.prediction import counting, tracking

SIZE, MIDDLE = (120, 200), "100,0,100,120"


def follow(boxes_at, frames, line=MIDDLE, hidden=np.s_[:0], as_instances=False):
    """Returns the counts and each id's left edges. A box is left, top, width and height."""
    tracker, counter, lines = tracking.Tracker(), counting.Counter(), [counting.Line.parse(line)]
    crossings, lefts = [], collections.defaultdict(list)
    for frame in range(frames):
        numbers = np.zeros(SIZE, np.int32)
        for number, (left, top, width, height) in enumerate(boxes_at(frame), 1):
            numbers[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)] = (
                number
            )
        numbers[hidden] = 0
        prediction = {
            "labels": np.uint8(numbers > 0),
            **({"instances": numbers} if as_instances else {}),
        }
        seen, ended = tracker.step(tracking.find_regions(prediction, SIZE, [1]), frame, frame / 10)
        for one in seen:
            crossings += counter.see(one, lines, SIZE)
            lefts[one.id].append(one.sighting.left)
        crossings += [each for track_id in ended for each in counter.end(track_id, lines)]
    crossings += [each for track_id in list(counter.paths) for each in counter.end(track_id, lines)]
    return dict(collections.Counter(one.direction for one in crossings)), dict(lefts)


@pytest.mark.parametrize("offset", [0, 6])
def test_ids_last_through_a_passing(offset):
    counts, lefts = follow(
        lambda t: [(10 + 4 * t, 50, 20, 20), (170 - 4 * t, 50 + offset, 20, 20)], 40
    )
    assert counts == {"left": 1, "right": 1}
    assert sorted((own[0], own[-1]) for own in lefts.values()) == [(10, 166), (170, 14)]


def test_ids_last_through_an_overtaking():
    counts, lefts = follow(lambda t: [(5 * t, 50, 20, 20), (40 + 2 * t, 54, 24, 16)], 35)
    assert counts == {"right": 2}
    assert sorted((own[0], own[-1]) for own in lefts.values()) == [(0, 170), (40, 108)]


def test_ids_last_through_missed_frames_and_behind_a_pole():
    counts, lefts = follow(lambda t: [] if 18 <= t < 23 else [(4 * t, 50, 20, 20)], 40)
    assert counts == {"right": 1} and len(lefts) == 1
    counts, lefts = follow(lambda t: [(2 * t, 50, 40, 20)], 75, hidden=np.s_[:, 97:103])
    assert counts == {"right": 1} and len(lefts) == 1


def test_specks_and_blips_get_no_id():
    assert follow(lambda t: [(4 * t, 5, 2, 2), *[(80 + 5 * t, 50, 15, 15)] * (t < 3)], 40) == (
        {},
        {},
    )


def test_an_object_that_trembles_on_the_line_counts_once_and_one_that_turns_back_twice():
    def trembling(t):
        return [(min(4 * t, 90) + (-1) ** t * 4 + 4 * max(t - 60, 0), 50, 20, 20)]

    assert follow(trembling, 75)[0] == {"right": 1}
    assert follow(lambda t: [(150 - 4 * abs(t - 30), 50, 20, 20)], 60)[0] == {"left": 1, "right": 1}


def test_only_the_segment_counts():
    counts, _ = follow(
        lambda t: [(20, 4 * t, 20, 20), (120, 100 - 4 * t, 20, 20)], 25, "100,60,200,50"
    )
    assert counts == {"up": 1}


@pytest.mark.parametrize("x", [0, 3, 197, 200])
def test_a_line_at_the_edge_works(x):
    counts, _ = follow(
        lambda t: [(17 * t - 45, 20, 30, 20), (215 - 17 * t, 80, 30, 20)], 20, f"{x},0,{x},120"
    )
    assert counts == {"left": 1, "right": 1}


def test_a_stream_of_objects_and_instances_that_touch():
    def convoy(t):
        return [(5 * t - 50 * n - 30, 50, 30, 20) for n in range(7)]

    assert follow(convoy, 110)[0] == {"right": 7}
    abreast = follow(lambda t: [(4 * t, 30, 20, 20), (4 * t, 50, 20, 20)], 40, as_instances=True)
    assert abreast[0] == {"right": 2}


@pytest.mark.parametrize("text", ["1,2,3", "1,2,1,2", "a,b,c,d", "nan,0,1,1", 5])
def test_a_line_takes_two_points(text):
    with pytest.raises(errors.InputError, match="--line"):
        counting.Line.parse(text)


def test_an_object_that_joins_a_small_one_keeps_its_id_beside_a_speck():
    def regions(*spans):
        return [
            tracking.Region(
                1, np.array([left, 100.0, right, bottom]), (right - left) * (bottom - 100)
            )
            for left, right, bottom in spans
        ]

    tracker = tracking.Tracker()
    for frame in range(6):
        tracker.step(regions((20, 220, 180), (270, 310, 120)), frame, frame / 25)
    seen, _ = tracker.step(regions((50, 320, 180), (0, 29, 110)), 6, 6 / 25)
    assert {one.id: one.sighting.width for one in seen} == {1: 200, 2: 40}
