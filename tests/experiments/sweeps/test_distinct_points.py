"""A sweep trains no point twice."""

import pytest
from helpers import cli, params

from naive_student.experiments.planning import config
from naive_student.experiments.planning.rounds import Sweep
from naive_student.experiments.sweeps import space, study

optuna = pytest.importorskip("optuna")


def opened(folder, method, values, **options):
    bindings = f"sweep.method = '{method}'", f"sweep.space = {values}"
    text = config.load(["demo.gin"], bindings).text
    searched = space.Space(text, Sweep(), **options)
    return study.Study(folder, searched, Sweep()), searched


def draw_all(trial_store):
    for trial in iter(trial_store.draw, None):
        trial_store.finish(trial, 1 / (1 + trial.number))
    return [tuple(trial.point.values()) for trial in trial_store.trials]


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_a_search_of_a_small_space_takes_each_point_once_across_a_restart(method, tmp_path):
    values = "{'optimizer.kind': ['adam', 'momentum'], 'Tiny.depth': (1, 4)}"
    trial_store, searched = opened(tmp_path, method, values)
    assert searched.trial_count == 8
    for _ in range(3):
        trial_store.draw()
    assert sorted(draw_all(opened(tmp_path, method, values)[0])) == [
        (kind, depth) for kind in ("'adam'", "'momentum'") for depth in "1234"
    ]


def test_a_narrow_range_ends_when_its_rounded_values_run_out(tmp_path):
    trial_store, _ = opened(tmp_path, "random", "{'optimizer.decay_power': (1.0, 1.002)}")
    assert sorted(draw_all(trial_store)) == [("1.0",), ("1.001",), ("1.002",)]


def test_a_grid_takes_one_spelling_of_each_value(tmp_path):
    scales, decoders = "[(1, 2), [1.0, 2], (1, 1)]", "[@FPN(), @decoders.FPN()]"
    values = f"{{'augment.scales': {scales}, 'Network.decoder': {decoders}}}"
    trial_store, searched = opened(tmp_path, "grid", values)
    assert searched.trial_count == 2
    assert draw_all(trial_store) == [("(1, 2)", "@FPN()"), ("(1, 1)", "@FPN()")]


def test_points_that_differ_only_in_an_unused_setting_are_one(tmp_path):
    def unused_keys(point):
        return ["FPN.width"] if point["Network.decoder"] == "@Detail()" else []

    values = "{'Network.decoder': [@Detail(), @FPN()], 'FPN.width': [8, 16]}"
    trial_store, _ = opened(tmp_path, "grid", values, unused_keys=unused_keys)
    assert draw_all(trial_store) == [("@Detail()", "8"), ("@FPN()", "8"), ("@FPN()", "16")]


def test_a_study_that_already_holds_a_repeat_goes_on_to_the_remaining_points(tmp_path):
    choices = ["1", "1.0", "2"]
    earlier = optuna.create_study(
        storage=f"sqlite:///{tmp_path}/sweep.db", study_name="sweep", direction="maximize"
    )
    for choice in choices[:2]:
        earlier.enqueue_trial({"optimizer.decay_power": choice})
        trial = earlier.ask()
        value = trial.suggest_categorical("optimizer.decay_power", choices)
        trial.set_user_attr("point", {"optimizer.decay_power": value})
    trial_store, _ = opened(tmp_path, "grid", "{'optimizer.decay_power': [1, 1.0, 2]}")
    assert draw_all(trial_store) == [("1",), ("1.0",), ("2",)]


def test_a_sweep_reports_only_the_bindings_that_no_trial_uses(scenes, tmp_path):
    values = "{'Network.decoder': [@FPN(), @Detail()], 'MeanTeacher.weight': [1, 2]}"
    bindings = params(f"sweep.space = {values}", "Detail.width = 8", "sweep.trials = 9")
    places = f"--data_dir={scenes}", f"--run_dir={tmp_path}/run"
    out = cli("sweep", "--gin_file=demo.gin", *places, *bindings, "--dry_run").ok()
    assert [line.split()[1] for line in out.splitlines() if "no effect" in line] == [
        "MeanTeacher.weight"
    ]
    assert "sweep.trials is 9, but the space has no more points" in out
