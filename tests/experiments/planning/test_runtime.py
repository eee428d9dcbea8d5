"""How a run uses a machine's GPUs and cores, and what it says of a GPU that it cannot use."""

import ast
import os

import pytest
from helpers import ROOT

from naive_student.base import compat, cores
from naive_student.base.compat import tf
from naive_student.experiments import fork_server
from naive_student.experiments.launch import resources
from naive_student.experiments.planning import runtime

without_gpu = pytest.mark.skipif(compat.has_gpu(), reason="there is a GPU")


@without_gpu
def test_a_gpu_that_cannot_be_used_is_named_with_the_fix(run, tmp_path, monkeypatch):
    driver = tmp_path / "nvidia-smi"
    driver.write_text("#!/bin/sh\necho NVIDIA A10\necho NVIDIA A10\n")
    driver.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    notice, fix, *_ = run.plan().ok().splitlines()
    assert "has a GPU (NVIDIA A10)" in notice and "on the CPU" in notice
    assert ("make setup RUNTIME=tf2" if tf.__version__ < "2" else "tensorflow[and-cuda]") in fix
    driver.write_text("#!/bin/sh\necho No devices were found\nexit 6\n")
    assert "GPU" not in run.plan().ok()


def test_every_session_is_given_a_config():
    """The first session decides for its whole process whether a GPU's memory grows on demand."""
    for package in ("estimators", "experiments", "hooks", "input_fns"):
        for path in (ROOT / package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "Session":
                    assert "config" in [keyword.arg for keyword in node.keywords], path
    assert fork_server.stage_environment()["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


@without_gpu
def test_workers_share_the_cores_where_they_cannot_be_pinned(monkeypatch):
    count = cores.available()
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.setattr(os, "cpu_count", lambda: count)
    _, allocation = resources.divide(2, "--workers", may_share_cores=True)
    monkeypatch.setattr(os, "environ", {**os.environ, **allocation.environment})
    assert not allocation.cores and runtime.Runtime().thread_count == max(count // 2, 1)
