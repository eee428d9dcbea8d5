"""A run says which settings did nothing, and which classes its model never predicts."""

import pytest


@pytest.mark.slow
def test_train_names_an_unused_binding_and_missed_classes(run):
    out = run.train(
        "experiment.rounds = ['first', 'second']",
        "first/Round.steps = 2",
        "second/Round.steps = 2",
        "second/Round.teacher = 'first'",
        "labeling.threshold = 0.01",
        "MeanTeacher.weight = 3",
    ).ok()
    assert "MeanTeacher.weight (--gin_param) has no effect" in out
    assert "labeling.threshold (--gin_param) has no effect" not in out
    assert "never predicts on val" in out
