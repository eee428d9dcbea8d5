"""A student is not trained on pseudo-labels that are all void."""

import pytest


@pytest.mark.slow
def test_a_threshold_that_keeps_nothing_stops_the_run_until_it_is_lowered(run):
    run.bindings = "experiment.rounds = ['first', 'second']", "second/Round.teacher = 'first'"
    run.bindings += ("Round.steps = 2",)
    for _ in range(2):
        run.train("labeling.threshold = 0.9999999").refused("labeling.threshold", "keeps no pixel")
    assert run.results()["exported_round"] == "first"
    assert "labelling afresh" in run.train("labeling.threshold = 0.1").ok()
