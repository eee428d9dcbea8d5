import csv
import os
import signal
import statistics

import gin
import psutil
import pytest
from helpers import cli, finish, noise, plain_data, prepared, read_json, save, start, wait_until

from naive_student.experiments.planning import config, controls
from naive_student.experiments.sweeps import space, study


def sweep(run, *bindings):
    return ["sweep", *run.words("Round.steps = 4", *bindings)[1:]]


def drawn(folder, *bindings, score=lambda point: 0.0):
    """Draws every trial, opening the storage anew for each as a restart would."""
    text, options = config.load(["demo.gin"], bindings).text, space.Sweep()
    searched = space.Space(text, options)
    for _ in range(searched.trials):
        book = study.Ledger(folder, searched, options)
        trial = book.draw()
        book.finish(trial, score(trial.point))
    return [trial.point for trial in book.trials]


def test_a_grid_has_each_point_once_and_keeps_references(tmp_path):
    grid = "{'Network.backbone': [@Tiny(), @ResNet()], 'augment.scales': [(1, 1), (1, 2)]}"
    assert [
        list(point.values()) for point in drawn(tmp_path / "odd?name#", f"sweep.space = {grid}")
    ] == [
        [network, scales] for network in ("@Tiny()", "@ResNet()") for scales in ("(1, 1)", "(1, 2)")
    ]


@pytest.mark.slow
def test_tpe_closes_in_where_random_search_does_not(tmp_path):
    def miss(point):
        return abs(float(point["optimizer.warmup"]) - 0.8)

    late = {}
    for method in ("random", "tpe"):
        bindings = f"sweep.method = '{method}'", "sweep.space = {'optimizer.warmup': (0.0, 1.0)}"
        points = drawn(tmp_path / method, *bindings, score=lambda point: -miss(point))
        assert len({point["optimizer.warmup"] for point in points}) > 17
        late[method] = statistics.median(map(miss, points[10:]))
    assert late["tpe"] < late["random"]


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


@pytest.mark.parametrize("clips", [{"a_": 4, "b1_": 3, "b2_": 2, "c/": 2}, {"frame": 11}])
def test_folds_hold_each_image_once_and_keep_clips_together(clips, tmp_path):
    root = plain_data(tmp_path, train=0)
    names = [f"{clip}{number}" for clip, count in clips.items() for number in range(count)]
    for seed, name in enumerate(names):
        save(root / f"train/images/{name}.png", noise(seed))
        save(root / f"train/labels/{name}.png", noise(seed)[..., 0] % 3)
    held = []
    for fold in range(3):
        gin.parse_config(["dataset.folds = 3", f"dataset.fold = {fold}"])
        data, _ = prepared(root)
        held.append([record.name for record in data.val])
        assert sorted(held[-1] + [record.name for record in data.train]) == sorted(names)
    assert held == [names[:4], names[4:7], names[7:]] if len(clips) > 1 else sum(held, []) == names


@pytest.mark.slow
def test_a_killed_sweep_resumes_and_a_crashed_trial_is_recorded(run):
    words = sweep(
        run,
        "sweep.space = {'loss_factor.value': [1.0, 1e39, 0.0]}",
        "sweep.seeds = [0, 1]",
        "rollback.max_tries = 0",
    )
    process = start(*words)
    wait_until(lambda: (run.path / "trial_001_seed_0/run.json").exists(), 400)
    children = psutil.Process(process.pid).children(recursive=True)
    os.kill(process.pid, signal.SIGKILL)
    finish(process)
    assert psutil.wait_procs(children, 15)[1] == [] or all(
        c.status() == "zombie" for c in children if c.is_running()
    )
    first_log = (run.path / "logs/trial_000_seed_1.txt").read_text()
    out = cli(*words, *["--parallel=2"] * (len(os.sched_getaffinity(0)) > 1)).ok()
    assert "Resuming, with 1 trials over" in out
    assert (run.path / "logs/trial_000_seed_1.txt").read_text() == first_log
    with open(run.path / "results.csv", newline="", encoding="utf-8") as stream:
        rows = {row["trial"]: row for row in csv.DictReader(stream)}
    assert "diverged" in rows["trial_001"]["failure"]
    scores = [
        read_json(run.path / f"trial_000_seed_{seed}/results.json")["rounds"][0]["metrics"]["val"][
            "miou"
        ]
        for seed in (0, 1)
    ]
    found = [float(rows["trial_000"][f"val_miou_{kind}"]) for kind in ("mean", "std")]
    assert found == pytest.approx([statistics.mean(scores), statistics.stdev(scores)])
    assert list(rows) == ["trial_000", "trial_002", "trial_001"]
    assert "loss_factor.value = 1.0\n" in config.load([str(run.path / "best.gin")]).text
    assert controls.all_plans()[0].steps == 4
    cli("report", f"--run_dir={run.path}").ok()
    assert "loss_factor.value" in (run.path / "report.html").read_text(encoding="utf-8")
    cli(*words, "--gin_param=Tiny.width = 5").refused("other values of Tiny.width")
