"""Choosing frames by what they add."""

import numpy as np

from naive_student.experiments.suggestion import cover

KINDS = np.random.RandomState(0).randn(4, 32)


def frames(kinds, doubts=None):
    random = np.random.RandomState(1)
    for kind, doubt in zip(kinds, doubts or [None] * len(kinds)):
        features = KINDS[kind] + 0.01 * random.randn(3000, 32)
        yield cover.Patches(features, doubt and np.full(3000, doubt))


def test_each_kind_is_picked_before_any_is_picked_again():
    kinds = [0, 0, 1, 1, 2, 2, 3, 3] * 2
    picks = cover.choose(cover.histograms(frames(kinds)), [], 5)
    assert sorted(kinds[pick.position] for pick in picks[:4]) == [0, 1, 2, 3]
    assert picks[3].new_share > 0.99 > picks[4].new_share
    assert len({pick.position for pick in picks}) == 5


def test_what_is_labelled_counts_as_covered():
    *candidates, labeled = cover.histograms(frames([0, 0, 1, 1, 1, 0]))
    assert cover.choose(candidates, [labeled], 1)[0].position >= 2


def test_doubt_decides_between_equals():
    histograms = cover.histograms(frames([0, 1, 2], doubts=[0.1, 0.5, 0.2]))
    assert [pick.position for pick in cover.choose(histograms, [], 9)] == [1, 2, 0]
