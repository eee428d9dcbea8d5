"""Mistakes in a command exit with 2 and one message, and --help answers at once."""

import subprocess
import sys

import pytest
from helpers import cli, plain_data

from naive_student.base import gpu_trial
from naive_student.experiments.cli import main  # noqa: F401


@pytest.mark.parametrize("words", [["--help"], ["train", "--help"], ["train", "--no_such_flag"]])
def test_help_does_not_import_tensorflow(words):
    program = (
        "import sys; from naive_student.experiments.cli import main; "
        "main.main(sys.argv[1:]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program, *words], text=True).split()
    assert "absl.flags" in modules
    assert "tensorflow" not in modules


def test_only_a_command_that_may_run_a_model_tries_the_gpu(awkward, tmp_path, monkeypatch):
    trials = []
    monkeypatch.setattr(gpu_trial, "run_once", lambda: trials.append("tried"))
    cli("runs", str(tmp_path)).ok()
    cli("report", f"--run_dir={awkward.path}", f"--output_dir={tmp_path}").ok()
    assert trials == []
    cli("evaluate", f"--model={tmp_path}").refused("neither a run nor an export")
    assert trials == ["tried"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train --run_dir=r --data_dri=data", "Did you mean '--data_dir'?"),
        ("train --run_dir=r --data_dir=dtaa/set", "Did you mean 'data/set'?"),
        ("train --run_dir=r --data_dir=data/set --unlabeled=data/sett", "Did you mean 'data/set'?"),
        ("train --run_dir=r --gin_file=camvd.gin", "Did you mean 'camvid.gin'?"),
        ("train --run_dir=r --gin_file=data/mien.gin", "Did you mean 'data/mine.gin'?"),
        ("train --run_dir=r --gin_file=data/mine.gin", "include 'default.gin'"),
        ("train --run_dir=r", "--data_dir is missing"),
        ("train --data_dir=data/set", "--run_dir is missing"),
        ("train data/set --run_dir=r", "belongs to no flag"),
        ("train --run_dir=r --data_dir=data/set", "--gin_file=supervised.gin"),
        ("train --run_dir=data/set/r --data_dir=data/set", "lies inside the data"),
        ("train --run_dir=data/mine.gin/r --data_dir=data/set", "is not a folder"),
        ("train --run_dir=r[1] --data_dir=data/set", "without [ ]"),
        ("train --run_dir=data --data_dir=data/set", "holds other things"),
        ("predict --model=data --input=data --output_dir=r", "neither a run nor an export"),
        ("predict --model=data --input=data --output_dir=r --fps=0", "above 0"),
        ("evaluate --model=data --split=tset", "Did you mean 'test'?"),
    ],
)
def test_a_bad_command_gets_one_message(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain_data(tmp_path / "data" / "set")
    (tmp_path / "data" / "mine.gin").write_text("Round.steps = 3\n")
    before = sorted(tmp_path.rglob("*"))
    assert cli(*words.split()).refused(message).count("\n") == 1
    assert sorted(tmp_path.rglob("*")) == before
