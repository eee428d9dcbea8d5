"""Runs on a DINOv2 backbone, frozen with cached features or partly trained."""

import json
import os

import numpy as np
import pytest
from helpers import Run, cli, finish, noise, random_dinov2_folder, stages_of, wait_until

from naive_student.base import files
from naive_student.estimators.inference import onnx_export
from naive_student.estimators.networks import dinov2
from naive_student.estimators.tasks.semantic import Semantic
from naive_student.estimators.training import checkpoints, warm_start
from naive_student.experiments.planning.runtime import Runtime


@pytest.fixture
def dino(run, tmp_path):
    folder = random_dinov2_folder(tmp_path / "dino")
    run.bindings = "Network.backbone = @DINOv2()", "Network.decoder = @Detail()", "Detail.width = 8"
    run.bindings += f"DINOv2.weights = '{folder}'", "augment.frozen_scales = (1.0, 0.5)"
    return run


def changed_scopes(run, tmp_path):
    before = warm_start.read(dinov2.DINOv2(), tmp_path / "dino/model.safetensors")
    after = checkpoints.read(run.round() / "best.ckpt")
    return {name.split("/")[1] for name, value in before.items() if (after[name] != value).any()}


def test_frozen_features_are_computed_once_and_the_export_gives_the_same(
    dino, tmp_path, monkeypatch
):
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "cache"))
    dino.train().ok()
    assert changed_scopes(dino, tmp_path) == set()
    # Four views of each labelled image. Evaluation and scoring share those of val.
    assert len(list(tmp_path.glob("cache/v1/features/*/*"))) == 4 * 4 + 10 + 10
    (row,) = dino.results()["rounds"]
    assert row["metrics"]["val"]["miou"] == pytest.approx(
        dino.evaluations()[row["best_step"]]["miou"]
    )
    without_cache = cli("evaluate", f"--model={dino.path}", f"--data_dir={dino.data_dir}", "--json")
    assert json.loads(without_cache.ok())["miou"] == pytest.approx(
        row["metrics"]["test"]["miou"], abs=1e-4
    )
    predictor, image = Runtime().load_model(dino.round() / "saved_model"), noise(0, (31, 57))
    cached, computed = predictor.predict_from_views(image, Semantic()), predictor.predict(image)
    np.testing.assert_array_equal(cached["labels"], computed["labels"])
    # Away from the borders, `predict` interpolates the confidence and not the logits.
    np.testing.assert_allclose(cached["confidence"], computed["confidence"], atol=0.05)
    out = cli(
        "export", f"--model={dino.path}", f"--output_dir={tmp_path}/out", "--format=onnx"
    ).ok()
    assert "The ONNX model agrees with the checkpoint" in out


@pytest.mark.slow
def test_the_default_head_converts_to_onnx_for_sides_that_its_blocks_do_not_divide(dino, tmp_path):
    dino.train("Network.decoder = @Fine()", "runtime.engine = 'openvino'").ok()
    image, model = noise(0, (37, 54)), f"--model={dino.path}"
    expected = Runtime().load_model(dino.round() / "saved_model", "fp32").predict(image)
    for flags in ([], ["--size=37x54"]):
        cli("export", model, f"--output_dir={tmp_path}/out", "--format=onnx", *flags).ok()
        converted = onnx_export.load(tmp_path / "out/model.onnx", threads=1)(image)
        np.testing.assert_allclose(converted["confidence"], expected["confidence"], atol=2e-3)


@pytest.mark.slow
def test_a_frozen_round_resumes_exactly_without_its_cache(dino, inject, tmp_path):
    calm = Run(tmp_path / "calm", dino.data_dir, *dino.bindings)
    calm.train().ok()
    inject("first.kill_train.13")
    dino.train().refused("killed", status=1)
    files.remove(files.cache_dir() / "v1/features")
    dino.train().ok()
    assert dino.digest() == calm.digest()


@pytest.mark.slow
def test_the_thread_count_holds_though_other_sessions_come_first(
    dino, inject, tmp_path, monkeypatch
):
    # With an empty cache, the first session only converts the weights.
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "cache"))
    configured, pause = 16 * os.cpu_count() + 32, inject("first.pause_train.1")
    process = dino.start(f"runtime.threads = {configured}", "Round.steps = 2")
    wait_until(pause.with_name("paused").exists)
    (stage,) = stages_of(process.pid)
    threads = stage.num_threads()
    pause.unlink()
    finish(process).ok()
    assert threads >= configured


@pytest.mark.slow
def test_only_the_last_blocks_train(dino, tmp_path):
    dino.train("DINOv2.trained_blocks = 1", "optimizer.backbone_rate = 0.1").ok()
    assert changed_scopes(dino, tmp_path) == {"block1", "layernorm"}
