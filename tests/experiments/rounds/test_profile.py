"""The verdict of `profile`."""

import pytest

from naive_student.experiments.planning import config, planner
from naive_student.experiments.rounds import profiling
from naive_student.experiments.rounds.images import timing


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        ((0.9, 0.3, 1.0), "the input limits this round, and costs 70%"),
        ((0.4, 0.6, 1.0), "the input takes 40%"),
        ((0.1, 1.0, 1.0), "most of all Conv2D"),
    ],
)
def test_the_verdict_names_what_limits(seconds, words):
    config.load(["demo.gin"])
    assert words in timing._verdict(
        profiling.Profile(*seconds, [("Conv2D", 1)], ""), planner.plans()[0]
    )
