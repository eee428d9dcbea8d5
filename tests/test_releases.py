"""What an earlier release has stored opens here. Each is taken from the checkout's history."""

import os
import shutil
import subprocess

import pytest
from helpers import COMMAND, ROOT, cli, params, read_json

RELEASES = ["341030d"]


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES)
def test_a_released_run_resumes_reports_and_exports(commit, scenes, tmp_path):
    packed = subprocess.run(
        ["git", "-C", ROOT, "archive", "--prefix=naive_student/", commit], capture_output=True
    )
    if packed.returncode:
        pytest.skip(f"the history has no commit {commit}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=packed.stdout, check=True)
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
    subprocess.check_call(
        [*COMMAND, *words], cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)}
    )
    assert not (run / "report.html").exists()
    before = read_json(run / "results.json")
    cli("report", f"--run_dir={run}").ok()
    cli("export", f"--model={run}", f"--output_dir={tmp_path}/out", "--format=onnx").ok()
    assert cli(*words).ok().count("already done") == 3
    assert read_json(run / "results.json") == before
    # The student trains again, from the pseudo-labels that the release wrote.
    (run / "rounds/student/train.json").unlink()
    shutil.rmtree(run / "rounds/finetune")
    assert "labelling" not in cli(*words).ok()
    again = read_json(run / "results.json")["rounds"][1]["metrics"]["val"]["loss"]
    assert again == pytest.approx(before["rounds"][1]["metrics"]["val"]["loss"], rel=1e-3)
