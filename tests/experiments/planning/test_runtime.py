"""What a machine with an unusable GPU is told."""

import os

import pytest

from naive_student import compat
from naive_student.compat import tf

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
