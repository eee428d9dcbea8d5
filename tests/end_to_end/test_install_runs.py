"""The package works away from the checkout, with no pins but its own."""

import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, read_json

from naive_student.experiments.planning import gin_parser


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(source, tmp_path):
    """Both ways take the last commit, and not the working tree."""
    requirement = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.check_call(["git", "clone", "--quiet", ROOT, tmp_path / "clone"])
        subprocess.check_call(
            [sys.executable, "-m", "build", "--outdir", tmp_path, tmp_path / "clone"]
        )
        (requirement,) = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(requirement).namelist()
        assert {name.rpartition("/")[2] for name in names if name.endswith(".gin")} == set(
            gin_parser.shipped()
        )
        assert all(name.startswith("naive_student") and "/tests/" not in name for name in names)
    subprocess.check_call([sys.executable, "-m", "venv", tmp_path / "venv"])
    subprocess.check_call([tmp_path / "venv/bin/pip", "install", "--quiet", requirement])
    demo = [
        "train",
        "--gin_file=demo.gin",
        "--run_dir=run",
        "--gin_param=experiment.step_scale=0.2",
    ]
    subprocess.check_call([tmp_path / "venv/bin/naive-student", *demo], cwd=tmp_path)
    rounds = read_json(tmp_path / "run/results.json")["rounds"]
    assert len(rounds) == 4
    assert rounds[-1]["metrics"]["test"]["miou"] > 0.4
