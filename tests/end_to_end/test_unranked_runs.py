"""Runs whose validation images hold too little for the metric to tell models apart."""

import numpy as np
import pytest
from helpers import Run, cli, plain_data, save


@pytest.fixture
def only_ground_in_val(tmp_path):
    root = plain_data(tmp_path / "data")
    for path in root.glob("val/labels/*"):
        save(path, np.zeros((24, 32), np.uint8))
    return Run(tmp_path / "run", root, "dataset.unannotated = 'as_saved'")


def test_a_sweep_is_refused_before_it_trains(only_ground_in_val):
    words = only_ground_in_val.words("sweep.space = {'Round.steps': [2, 3]}")[1:]
    cli("sweep", *words).refused("hold only ground", "sweep.folds")
    assert not only_ground_in_val.path.exists()


@pytest.mark.slow
def test_the_last_step_and_the_recipes_round_are_kept(only_ground_in_val):
    run = only_ground_in_val
    run.train(
        "experiment.rounds = ['first', 'second', 'third']",
        "third/Round.preferred = False",
        "evaluation.every = 2",
        "evaluation.patience = 1",
    ).ok()
    results = run.results()
    assert [row["best_step"] for row in results["rounds"]] == [20, 20, 20]
    assert results["exported_round"] == "second"
