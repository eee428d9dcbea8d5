"""The examples of a user's own Estimator, run as they are shipped."""

import csv
import importlib

import pytest
from helpers import ROOT, read_json

pytestmark = pytest.mark.slow


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(str(ROOT / "benchmarks"))
    return importlib.import_module("own_estimator")


def test_each_distilled_student_beats_its_control(benchmark, tmp_path):
    benchmark.run_example("distillation", tmp_path)
    scores = benchmark.scores_on_test(tmp_path)
    for name in ("assistant", "student"):
        assert scores[name]["accuracy"] > scores[f"{name}_control"]["accuracy"]


def test_the_gan_covers_all_eight_modes(benchmark, tmp_path):
    benchmark.run_example("gan", tmp_path)
    scores = benchmark.scores_on_test(tmp_path)["main"]
    assert scores["modes"] == 8 and scores["on_a_mode"] > 0.6


@pytest.mark.parametrize("name", ["q_network", "actor_critic"])
def test_the_agent_solves_cartpole_at_a_steady_pace(name, benchmark, isolated, tmp_path):
    benchmark.run_example(name, tmp_path)
    assert benchmark.scores_on_test(tmp_path)["main"]["episode_steps"] >= 195
    first, last = benchmark.step_milliseconds(tmp_path)
    assert last < 2 * first  # Other tests may come to share the core meanwhile.
    worker_steps = read_json(tmp_path / "results.json")["rounds"][0]["worker_steps"]
    assert len(worker_steps) == (2 if name == "actor_critic" else 1) and min(worker_steps) > 100


def test_the_search_finds_an_lstm_that_beats_the_last_value(benchmark, tmp_path):
    benchmark.run_example("lstm", tmp_path)
    best, *others = csv.DictReader((tmp_path / "results.csv").read_text("utf-8-sig").splitlines())
    assert len(others) == 3 and float(best["val_rmse_std"]) > 0
    scores = benchmark.scores_on_test(tmp_path / f"{best['trial']}_fold_1")["main"]
    assert scores["rmse"] < scores["last_value_rmse"] / 2
