"""A sweep that is killed, resumed and reported."""

import csv
import os
import signal
import statistics

import psutil
import pytest
from helpers import cli, finish, read_json, start, wait_until

from naive_student.experiments.planning import config, planner


def sweep(run, *bindings):
    return ["sweep", *run.words("Round.steps = 4", *bindings)[1:]]


@pytest.mark.slow
def test_a_killed_sweep_resumes_and_a_crashed_trial_is_recorded(run, chromium):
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
    figures = [float(rows["trial_000"][f"val_miou_{kind}"]) for kind in ("mean", "std")]
    assert figures == pytest.approx([statistics.mean(scores), statistics.stdev(scores)])
    assert list(rows) == ["trial_000", "trial_002", "trial_001"]
    assert "loss_factor.value = 1.0\n" in config.load([str(run.path / "best.gin")]).text
    assert planner.all_plans()[0].steps == 4
    cli("report", f"--run_dir={run.path}").ok()
    shown = chromium.read_whole(run.path / "report.html")
    assert "loss_factor.value" in shown and "The best on validation: trial_000" in shown
    cli(*words, "--gin_param=Tiny.width = 5").refused("other values of Tiny.width")
