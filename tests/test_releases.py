"""What an earlier release has stored opens here. Each is taken from the checkout's history."""

import os
import shutil
import subprocess

import pytest
from helpers import COMMAND, ROOT, Run, cli, params, read_json

RELEASES = ["341030d", "74eba10"]


def run_release(commit, folder, words):
    """Returns the exit status of a command, as that release runs it."""
    packed = subprocess.run(
        ["git", "-C", ROOT, "archive", "--prefix=naive_student/", commit], capture_output=True
    )
    if packed.returncode:
        pytest.skip(f"the history has no commit {commit}")
    subprocess.run(["tar", "-x", "-C", folder], input=packed.stdout, check=True)
    paths = os.pathsep.join([str(folder), f"{folder}/naive_student/tests"])
    return subprocess.call([*COMMAND, *words], cwd=folder, env={**os.environ, "PYTHONPATH": paths})


@pytest.mark.slow
def test_a_released_round_with_alternating_updates_carries_on(run, inject, tmp_path, scenes):
    bindings = "Round.method = @Adversarial()", "Adversarial.period = 3", "optimizer.copy_every = 4"
    inject("first.kill_train.13")
    assert run_release("74eba10", tmp_path, run.words(*bindings)) == 1
    assert "resuming at step 10" in run.train(*bindings).ok()
    fresh = Run(tmp_path / "fresh", scenes)
    fresh.train(*bindings).ok()
    assert run.evaluations()[20]["loss"] == pytest.approx(fresh.evaluations()[20]["loss"], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES)
def test_a_released_run_resumes_reports_and_exports(commit, scenes, tmp_path):
    run = tmp_path / "run"
    words = [
        "train",
        "--gin_file=default.gin",
        "--gin_file=tiny.gin",
        f"--data_dir={scenes}",
        f"--run_dir={run}",
    ]
    words += params("experiment.step_scale = 0.01", "evaluation.every = 1000", "Tiny.stages = 1")
    words += params("optimizer.average_decay = 0.9", "runtime.threads = 1")
    assert run_release(commit, tmp_path, words) == 0
    before = read_json(run / "results.json")
    for row in before["rounds"]:
        row["worker_steps"] = [row["steps"]]
    cli("report", f"--run_dir={run}").ok()
    cli("export", f"--model={run}", f"--output_dir={tmp_path}/out", "--format=onnx").ok()
    assert cli(*words).ok().count("already done") == 3
    assert read_json(run / "results.json") == before
    # The student trains again, from the pseudo-labels that the release wrote.
    (run / "rounds/student/train.json").unlink()
    shutil.rmtree(run / "rounds" / before["rounds"][2]["name"])
    assert "labelling" not in cli(*words).ok()
    again = read_json(run / "results.json")["rounds"][1]["metrics"]["val"]["loss"]
    assert again == pytest.approx(before["rounds"][1]["metrics"]["val"]["loss"], rel=1e-3)
