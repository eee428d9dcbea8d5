"""The plan that `train --dry_run` prints."""

from helpers import SMALL, cli

import naive_student as ns


def test_a_dry_run_prints_the_plan_and_writes_nothing(run):
    out = cli(*run.words(), "--dry_run").ok()
    assert "Device: " in out
    assert "Rough estimate" in out
    assert "first  Tiny + FPN" in out
    assert not run.path.exists()


def test_the_estimate_follows_the_steps_and_leaves_out_what_is_done(finished):
    bindings = [
        SMALL,
        "image_summaries.worst = 0",
        "experiment.rounds = ['first', 'long', 'longer']",
    ]
    bindings += ["long/Round.steps = 100_000", "longer/Round.steps = 100_000_000"]
    seconds = ns.train(
        finished.path,
        finished.data_dir,
        gin_files="supervised.gin",
        gin_params=bindings,
        dry_run=True,
    )["seconds"]
    assert list(seconds) == ["long", "longer"]
    assert seconds["longer"] > 20 * seconds["long"] > 200
