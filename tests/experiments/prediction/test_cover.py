"""Choosing frames by what they add."""

import tempfile

import numpy as np

from naive_student.experiments.prediction import cover

KINDS = np.random.RandomState(0).randn(4, 32)


def picks(choose, kinds, count, labeled=(), probabilities=None):
    random = np.random.RandomState(1)
    frames = (
        cover.Patches(
            KINDS[kind] + 0.01 * random.randn(300, 32),
            np.tile(probabilities[kind] if probabilities else [], (300, 1)),
        )
        for kind in [*kinds, *labeled]
    )
    with tempfile.TemporaryFile() as stream:
        written = cover.PatchFile(stream, frames)
        chosen = choose(written, len(kinds), count)
    assert len({pick.position for pick in chosen}) == min(count, len(kinds))
    return [kinds[pick.position] for pick in chosen], [pick.share for pick in chosen]


def test_each_kind_is_picked_before_any_is_picked_again():
    kinds, shares = picks(cover.of_variety, [0, 0, 1, 1, 2, 2, 3, 3] * 2, 5)
    assert sorted(kinds[:4]) == [0, 1, 2, 3] and shares[3] > 0.99 > shares[4]


def test_what_is_labelled_counts_as_covered():
    assert picks(cover.of_variety, [0, 0, 1, 1, 1], 1, labeled=[0])[0] == [1]
    assert picks(cover.of_doubt, [0, 0, 0, 1], 1, [0], [(0.5, 0.5)] * 2)[0] == [1]


def test_doubt_decides_between_equals_and_a_repeat_comes_last():
    probabilities = [(0.9, 0.1), (0.5, 0.5), (0.2, 0.8)]
    assert picks(cover.of_doubt, [0, 1, 1, 2], 9, (), probabilities)[0] == [1, 2, 0, 1]


def test_doubt_about_a_rare_class_counts_for_more():
    probabilities = [(0.6, 0.4, 0), (0.6, 0, 0.4), (0.01, 0.99, 0)]
    assert picks(cover.of_doubt, [0, 1, 2, 2, 2], 1, (), probabilities)[0] == [1]
