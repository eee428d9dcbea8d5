import json
import os
import subprocess

import numpy as np
import psutil
import pytest
from helpers import TESTS, Run, cli, finish, noise, prepared, random_dinov2_folder, wait_until

from naive_student import files
from naive_student.compat import tf
from naive_student.estimators.inference import feature_cache
from naive_student.estimators.networks import dinov2, hub, layers, network
from naive_student.estimators.tasks.semantic import Semantic
from naive_student.estimators.training import checkpoints, pretrained
from naive_student.experiments.planning import config, cost_estimate, planner
from naive_student.experiments.planning.runtime import Runtime
from naive_student.input_fns.loading import augment, cached_features


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["small", "swiglu"])
def test_features_match_the_reference_implementation(kind, tmp_path):
    if "TORCH_PYTHON" not in os.environ:
        pytest.skip("TORCH_PYTHON does not name a Python with PyTorch; `make test-all` sets one up")
    source = "facebook/dinov2-small" if kind == "small" else str(tmp_path / "model")
    script = [os.environ["TORCH_PYTHON"], TESTS / "dinov2_reference.py"]
    subprocess.check_call([*script, source, tmp_path / "reference.npz"])
    reference, backbone = np.load(tmp_path / "reference.npz"), dinov2.DINOv2(source, stride=14)
    weights = pretrained.read(backbone, hub.find(source))
    with tf.Graph().as_default(), tf.Session() as session, layers.as_constants(weights):
        for size, shape in (("square", [None, 112, 112, 3]), ("wide", [None, None, None, 3])):
            images = tf.placeholder(tf.float32, shape)
            with tf.variable_scope(network.BACKBONE):
                ours = session.run(backbone(images, False)[-1], {images: reference[size]})
            theirs = reference[f"{size}_features"]
            assert ours.shape == theirs.shape
            assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()


@pytest.fixture
def dino(run, tmp_path):
    folder = random_dinov2_folder(tmp_path / "dino")
    run.bindings = "Network.backbone = @DINOv2()", "Network.decoder = @Detail()", "Detail.width = 8"
    run.bindings += f"DINOv2.weights = '{folder}'", "augment.frozen_scales = (1.0, 0.5)"
    return run


def changed_scopes(run, tmp_path):
    before = pretrained.read(dinov2.DINOv2(), tmp_path / "dino/model.safetensors")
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
    for name, value in computed.items():
        np.testing.assert_allclose(cached[name], value, atol=1e-6)
    out = cli(
        "export", f"--model={dino.path}", f"--output_dir={tmp_path}/out", "--format=onnx"
    ).ok()
    assert "The ONNX model agrees with the checkpoint" in out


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
    wanted, pause = 16 * os.cpu_count() + 32, inject("first.pause_train.1")
    process = dino.start(f"runtime.threads = {wanted}", "Round.steps = 2")
    wait_until(pause.with_name("paused").exists)
    (stage,) = psutil.Process(process.pid).children()
    threads = stage.num_threads()
    pause.unlink()
    finish(process).ok()
    assert threads >= wanted


@pytest.mark.slow
def test_only_the_last_blocks_train(dino, tmp_path):
    dino.train("DINOv2.trained_blocks = 1", "optimizer.backbone_rate = 0.1").ok()
    assert changed_scopes(dino, tmp_path) == {"block1", "layernorm"}


def test_a_folder_without_a_fitting_config_is_refused(dino, tmp_path):
    (tmp_path / "dino/config.json").write_text("{}")
    dino.plan().refused("config.json does not describe a DINOv2")


def test_a_torn_cache_entry_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path))
    calls = []
    store = feature_cache.FeatureCache(
        "key", lambda image, scale: calls.append(scale) or np.float16(image)
    )
    for scale in (1, 1.0, 2.0):
        np.testing.assert_array_equal(store(noise(0), scale), noise(0))
    for path in tmp_path.rglob("*.npy"):
        path.write_bytes(path.read_bytes()[:200])
    np.testing.assert_array_equal(store(noise(0)), noise(0))
    assert calls == [1, 2, 1]


@pytest.mark.parametrize(
    "view", [augment.View(), augment.View(1.5, True), augment.View(0.25, True)]
)
def test_a_crops_features_pixels_and_labels_line_up(view):
    labels = np.arange(6 * 8, dtype=np.uint8).reshape(6, 8).repeat(16, 0).repeat(16, 1)
    example = {"image": np.dstack([labels] * 3), "labels": labels}

    def centres(image, zoom):
        cell = 4 / zoom
        rows, columns = (np.arange(cell / 2, side, cell).astype(int) for side in image.shape[:2])
        return image[np.ix_(rows, columns)].astype(np.float16)

    random, features = np.random.default_rng(0), cached_features.FeatureSource(4, centres)
    first, second = (
        cached_features.crop(example, random, 32, view, features, (40, 100)) for _ in range(2)
    )
    assert labels[40, 100] in first["labels"]
    for crop in (first, augment.cutmix(first, second, random)):
        known = crop["labels"][2::4, 2::4] != 255
        assert known.mean() == (0.75 if view.zoom < 1 else 1)
        for seen in (crop["encoded"][..., 0], crop["image"][2::4, 2::4, 0]):
            assert np.mean(seen[known] == crop["labels"][2::4, 2::4][known]) > 0.95


def test_the_default_recipe_and_a_network_chosen_after_it():
    def networks(*added, bindings=()):
        config.load(["default.gin", *added], bindings)
        return [type(plan.round.network.backbone).__name__ for plan in planner.plans()]

    assert networks() == ["DINOv2", "ResNet", "ResNet"]
    assert [plan.steps for plan in planner.plans(planner.DatasetSize(23, 344))] == [1100, 2200, 100]
    assert planner.plans()[-1].name == "small"
    assert networks("tiny.gin") == ["Tiny"] * 3
    assert networks(bindings=["Network.decoder = @DeepLabV3Plus()"]) == ["ResNet"] * 3
    assert "has no effect" in config.load(["default.gin"], ["finetune/Round.steps = 5"]).warnings[0]


def test_an_earlier_edition_keeps_its_loss_unless_the_user_asks(tmp_path):
    def weight(edition, *added):
        config.load(["camvid.gin", *added], edition=edition)
        return planner.plans()[0].round.task.overlap_weight

    (tmp_path / "default.gin").write_text("teacher/Semantic.overlap_weight = 2.0")
    assert [weight(edition) for edition in (1, 2, 3)] == [0, 0, 1]
    assert weight(2, str(tmp_path / "default.gin")) == 2


def test_the_estimate_counts_shared_features_once(scenes):
    data = prepared(scenes)[0]
    config.load(["supervised.gin", "dinov2.gin"])
    plan, counted = planner.plan("teacher"), set()
    outline = plan.model(data).summary()
    first, second = (cost_estimate.of_round(plan, outline, [], data, 0, counted) for _ in range(2))
    assert first.cached_bytes > second.cached_bytes == 0
    assert first.seconds > second.seconds
