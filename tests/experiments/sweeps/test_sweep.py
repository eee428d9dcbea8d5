"""Mistakes in a sweep's settings."""

import pytest
from helpers import cli


def sweep(run, *bindings):
    return ["sweep", *run.words("Round.steps = 4", *bindings)[1:]]


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("sweep.trials = 3", "nothing to sweep"),
        (
            "sweep.space = {'optimizer.learning_rat': [1]}",
            "Did you mean 'optimizer.learning_rate'?",
        ),
        ("sweep.space = {'Round.steps': [1, -1]}", "Round.steps = -1"),
        ("sweep.space = {'Round.steps': (1, 9)}", "a [list] of choices"),
        ("sweep.seeds = [1, 1]", "without repeats"),
        ("sweep.folds = 5", "at most the 4 train labels"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_trial(binding, message, run):
    cli(*sweep(run, binding)).refused(message)
    assert not run.path.exists()
