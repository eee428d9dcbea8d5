"""The two TensorFlow runtimes, and what a machine with a GPU is told."""

import os
import subprocess

import numpy as np
import pytest
from helpers import COMMAND, ROOT, Outcome, Run, cli

from naive_student.base import compat
from naive_student.base.compat import tf
from naive_student.estimators.training import checkpoints

without_gpu = pytest.mark.skipif(compat.has_gpu(), reason="there is a GPU")


def test_a_run_begun_on_tf_1_resumes_on_tf_2(run, inject):
    if "TF1_PYTHON" not in os.environ or tf.__version__.startswith("1."):
        pytest.skip("`make test-tf2` runs this")
    bindings = "experiment.rounds = ['first', 'second']", "second/Round.teacher = 'first'"
    bindings += "second/Round.warm_start_from = 'first'", "optimizer.average_decay = 0.9"
    inject("second.kill_train.18")
    began = subprocess.run(
        [os.environ["TF1_PYTHON"], *COMMAND[1:], *run.words(*bindings)],
        capture_output=True,
        text=True,
    )
    Outcome(began.returncode, began.stdout, began.stderr).refused("killed", status=1)
    taught, earlier = run.digest(), run.batches("second")
    out = run.train(*bindings).ok()
    assert "first: already done" in out and "resuming at step 15" in out and "labelling" not in out
    assert run.digest() == taught
    later = run.batches("second")[len(earlier) :]
    assert [step for step, _ in later] == [16, 17, 18, 19, 20] and later[:3] == earlier[-3:]
    losses = [metrics["loss"] for metrics in run.evaluations("second").values()]
    assert losses[1] < losses[0]


def test_shapes_that_the_runtimes_draw_differently_are_the_same_data(real_data, tmp_path):
    if "TF1_PYTHON" not in os.environ or tf.__version__.startswith("1."):
        pytest.skip("`make test-tf2` runs this")
    run = Run(tmp_path / "run", real_data / "formats/labelme/semantic_segmentation")
    words = run.words("Round.steps = 1", "dataset.working_size = 48")
    subprocess.run(
        [os.environ["TF1_PYTHON"], *COMMAND[1:], *words],
        env={**os.environ, "NAIVE_STUDENT_CACHE": str(tmp_path / "elsewhere")},
        check=True,
    )
    assert "first: already done" in cli(*words).ok()


@without_gpu
@pytest.mark.slow
def test_the_loss_scale_of_mixed_precision_is_undone(run, undisturbed):
    assert "no effect without a GPU" in run.train("optimizer.mixed_precision = True").ok()
    assert "auto_mixed_precision: ON" in (run.round() / "log.txt").read_text()
    ours, theirs = (checkpoints.read(one.round() / "best.ckpt") for one in (run, undisturbed))
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5, err_msg=name)


def test_set_up_takes_tf_2_where_tf_1_has_no_wheel(tmp_path):
    if not (ROOT / "tools/setup").exists():
        pytest.skip("it needs a checkout")
    programs = {"uname": "echo aarch64", "python3.11": '[ "$1" = -c ] || { echo "$0"; exit 7; }'}
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    ended = subprocess.run(
        [ROOT / "tools/setup", "", tmp_path / "venv"],
        env={**os.environ, "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert "no wheel for aarch64, so this sets up TensorFlow 2.15" in ended.stdout
    assert ended.returncode == 7 and "python3.11" in ended.stdout.splitlines()[-1]


@pytest.mark.skipif(tf.__version__.startswith("1."), reason="TensorFlow 1.15 has no TF32")
def test_float32_is_never_cut_to_tf32():
    assert not tf.config.experimental.tensor_float_32_execution_enabled()
