"""The examples of a user's own Estimator, run as they are shipped."""

import csv

import numpy as np
import pytest
from helpers import ROOT, events, finish, params, read_json, start

pytestmark = pytest.mark.slow


def run_example(name, folder):
    command = {"lstm": ["sweep"], "actor_critic": ["train", "--workers=2"]}.get(name, ["train"])
    places = f"--gin_file={ROOT}/examples/{name}.gin", f"--run_dir={folder}"
    finish(start(*command, *places, *params("runtime.threads = 1"))).ok()


def scores_on_test(run):
    rounds = read_json(run / "results.json")["rounds"]
    return {row["name"]: row["metrics"]["test"] for row in rounds}


def first_and_last_pace(run):
    """Returns a step's time in the first and the last quarter. Lower quartiles leave out saves."""
    logged = events(run / "rounds/main")
    losses = [one for one in logged if any(value.tag == "loss" for value in one.summary.value)]
    steps, seconds = np.diff(sorted((one.step, one.wall_time) for one in losses), axis=0).T
    quarters = np.array_split(seconds[steps > 0] / steps[steps > 0], 4)
    return np.percentile(quarters[0], 25), np.percentile(quarters[-1], 25)


def test_each_distilled_student_beats_its_control(tmp_path):
    run_example("distillation", tmp_path)
    scores = scores_on_test(tmp_path)
    for name in ("assistant", "student"):
        assert scores[name]["accuracy"] > scores[f"{name}_control"]["accuracy"]


def test_the_gan_covers_all_eight_modes(tmp_path):
    run_example("gan", tmp_path)
    scores = scores_on_test(tmp_path)["main"]
    assert scores["modes"] == 8 and scores["on_a_mode"] > 0.6


@pytest.mark.parametrize("name", ["q_network", "actor_critic"])
def test_the_agent_solves_cartpole_at_a_steady_pace(name, isolated, tmp_path):
    run_example(name, tmp_path)
    assert scores_on_test(tmp_path)["main"]["episode_steps"] >= 195
    first, last = first_and_last_pace(tmp_path)
    assert last < 2 * first  # Other tests may come to share the core meanwhile.
    worker_steps = read_json(tmp_path / "results.json")["rounds"][0]["worker_steps"]
    assert len(worker_steps) == (2 if name == "actor_critic" else 1) and min(worker_steps) > 100


def test_the_search_finds_an_lstm_that_beats_the_last_value(tmp_path):
    run_example("lstm", tmp_path)
    best, *others = csv.DictReader((tmp_path / "results.csv").read_text("utf-8-sig").splitlines())
    assert len(others) == 3 and float(best["val_rmse_std"]) > 0
    scores = scores_on_test(tmp_path / f"{best['trial']}_fold_1")["main"]
    assert scores["rmse"] < scores["last_value_rmse"] / 2


@pytest.mark.parametrize("name, metric", [("digits", "accuracy"), ("ink", "miou")])
def test_the_third_student_beats_its_control(name, metric, tmp_path):
    run_example(name, tmp_path)
    scores = scores_on_test(tmp_path)
    assert scores["student_3"][metric] > scores["student_3_control"][metric] + 0.01
    assert ("<img" in (tmp_path / "report.html").read_text()) == (name == "ink")
