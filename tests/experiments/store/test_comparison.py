"""The table that sweeps and reports share."""

import pytest

from naive_student.estimators.metrics.metric_values import Objective
from naive_student.experiments.store import comparison
from naive_student.experiments.store.results import Results, RoundResult

ACCURACY = Objective("accuracy", True)


def results(teacher, student):
    rounds = [
        RoundResult(name, None, None, 1, [1], 1, False, 0, [], 0, None, True, None, metrics)
        for name, score in (("teacher", teacher), ("student", student))
        for metrics in [{"val": {"accuracy": score}}]
    ]
    return Results("student" if student > teacher else "teacher", rounds, [])


def test_no_mean_mixes_rounds_and_differences_are_paired_by_seed():
    settings = {
        # The best of each run would give it 0.9, and the first place.
        "uneven": {0: results(0.9, 0.5), 1: results(0.4, 0.9)},
        "steady": {1: results(0.7, 0.85), 0: results(0.6, 0.75)},
    }
    rows = comparison.table(settings, ACCURACY)
    assert [(row.setting, row.round) for row in rows if row.is_chosen] == [
        ("steady", "student"),
        ("uneven", "student"),
    ]
    assert comparison.score(settings["uneven"], ACCURACY) == pytest.approx(0.7)
    assert rows[1].baseline == "teacher" and rows[1].gains[0] == pytest.approx((0.15, 0))
    assert rows[3].differences[0] == pytest.approx((-0.1, 0.3 / 2**0.5))
    assert rows[3].differences[1] == (None, None)
