"""Fold models' scores choose between rounds only where they clearly differ."""

import numpy as np
import pytest

from naive_student.base import serialization
from naive_student.experiments.planning import config, planner, rounds
from naive_student.experiments.runs.model_selection import ModelSelection
from naive_student.experiments.store import eval_artifacts, stage_records
from naive_student.experiments.store.run_dir import RoundDir


def finished(folder, score, images, seed):
    resampled = (score + np.random.RandomState(seed).normal(0, 0.01, 400)).tolist()
    summary = eval_artifacts.SplitSummary(images, "miou", resampled, None)
    serialization.write(
        folder.eval_artifacts / "details.json", eval_artifacts.Artifacts([], [], summary)
    )
    trained = stage_records.TrainResult(1, [1], 1, {"miou": 0.99}, 0, "")
    folder.write_record(stage_records.TrainRecord({"Round.steps": 1}, trained))
    folder.write_record(
        stage_records.FoldModelsRecord({}, stage_records.FoldModelsResult(["a", "b"]))
    )
    scored = stage_records.ScoreResult({"val": {"miou": score}}, 1.0, "")
    folder.write_record(stage_records.ScoreRecord({}, scored))
    return folder


@pytest.mark.parametrize(
    ("score", "images", "preferred", "expected"),
    [
        (0.4, (20, 20), True, ("first", "score")),
        (0.6, (20, 20), False, ("second", "score")),
        (0.49, (20, 20), True, ("second", "recipe")),
        (0.51, (20, 20), False, ("first", "recipe")),
        (0.4, (8, 8), True, ("second", "recipe")),
        (0.6, (20, 12), False, ("first", "recipe")),
    ],
)
def test_thin_evidence_follows_the_recipe(tmp_path, score, images, preferred, expected):
    config.load([], ["experiment.rounds = ['first', 'second']", f"Round.preferred = {preferred}"])
    selection = ModelSelection(rounds.Experiment())
    plans = planner.plans(planner.DatasetFacts(20, 0, folds=2, has_val=False))
    for seed, (plan, value) in enumerate(zip(plans, (0.5, score))):
        result = selection.add(
            plan, finished(RoundDir(tmp_path / plan.name), value, images[seed], seed)
        )
    assert (selection.best.name, result.decided_by) == expected


def test_a_round_without_scores_is_promoted_only_if_it_is_the_first(tmp_path):
    config.load([], ["experiment.rounds = ['first', 'second']"])
    selection = ModelSelection(rounds.Experiment())
    for plan in planner.plans(planner.DatasetFacts(20, 0, folds=2, has_val=False)):
        folder = finished(RoundDir(tmp_path / plan.name), 0.5, 20, 0)
        result = selection.add(plan, folder, is_scored=False)
        assert (result.metrics, result.val_interval) == ({}, None)
        assert result.scored_by.method == "pending"
    assert selection.best.name == "first"


@pytest.mark.parametrize(
    ("images", "by_fold_models", "expected"),
    [(20, False, (0.4671, 0.5329)), (20, True, (0.4671, 0.6179)), (9, True, None)],
)
def test_the_range_of_fold_models_reaches_further_up(images, by_fold_models, expected):
    summary = eval_artifacts.SplitSummary(images, "miou", [0.48, 0.52, None], None)
    assert summary.interval("miou", 0.5, by_fold_models) == expected
    assert summary.interval("loss", 0.5, by_fold_models) is None


def test_a_perfect_score_on_few_images_has_a_range():
    summary = eval_artifacts.SplitSummary(10, "accuracy", [1.0] * 400, None)
    assert summary.interval("accuracy", 1.0, by_fold_models=False) == (0.8355, 1.0)
