"""The fast engine gives TensorFlow's answers, and runs only in a precision that was checked."""

import concurrent.futures
import contextlib
import dataclasses
import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
from helpers import cli, noise, random_dinov2_folder, save

import naive_student as ns
from naive_student.base.compat import tf
from naive_student.estimators.inference import engines, export, openvino_graph, precisions
from naive_student.estimators.inference.feature_cache import BackboneRunner
from naive_student.estimators.inference.precisions import OpenVinoEngine
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.networks import decoders, dinov2, resnet, tiny
from naive_student.estimators.tasks.base import Domain
from naive_student.estimators.tasks.model import Model
from naive_student.estimators.tasks.panoptic import Panoptic

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="OpenVINO is installed only on x86-64"
)
CONFIG = tf.ConfigProto(intra_op_parallelism_threads=1)
CLASSES = [ns.Class("a", (0, 0, 0)), ns.Class("b", (9, 9, 9), True), ns.Class("c", (99, 0, 0))]
DATASET = {"exif": "apply"}


@dataclasses.dataclass(frozen=True)
class WithUnknownOp(ns.Backbone):
    def __call__(self, images, training):
        return [tf.lgamma(3 + tf.abs(ns.conv(images, "conv", 4)))]


def exported(folder, backbone, decoder, task=None):
    domain = Domain(CLASSES, [1, 1, 1], 40, 40, 50.0)
    model = Model(ns.Network(backbone, decoder), task or ns.Semantic(), domain)
    with tf.Graph().as_default(), tf.Session() as session:
        model.outputs(tf.zeros([1, 40, 40, 3]), training=False)
        session.run(tf.global_variables_initializer())
        weights = session.run({variable.op.name: variable for variable in tf.global_variables()})
    export.write(folder, model, weights, DATASET, for_fast_engine=True)
    precisions.check(folder, [noise(0, (40, 56))], CONFIG)
    return model, weights


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    root = tmp_path_factory.mktemp("frozen")
    backbone = dinov2.DINOv2(str(random_dinov2_folder(root / "dino")), stride=8)
    return (root / "export", *exported(root / "export", backbone, decoders.Fine(16)))


def with_checks(source, folder, **checks):
    shutil.copytree(source, folder)
    dataclasses.replace(export.Metadata.load(folder), precisions=checks).save(folder)
    return folder


def load(folder, precision):
    lines = []
    return precisions.load(folder, precision, CONFIG, lines.append), lines


def in_float32(folder):
    return Predictor(export.Metadata.load(folder), OpenVinoEngine(folder, "fp32", CONFIG))


def test_the_export_records_a_check_of_each_precision_that_the_processor_has(frozen):
    checks = export.Metadata.load(frozen[0]).precisions
    assert list(checks) == openvino_graph.precisions()
    assert checks["fp32"].passed
    assert all(check.agreement > 0.9 for check in checks.values())


def test_any_size_and_scale_gives_tensorflows_scores_from_one_compilation(frozen):
    fast, exact = in_float32(frozen[0]).engine, load(frozen[0], "fp32")[0].engine
    for size, scale in (((40, 56), 1), ((40, 56), 1), ((33, 71), 1.3), ((130, 90), 1), ((1, 1), 1)):
        inputs = {"image": np.stack([noise(1, size), noise(2, size)]), "scale": scale}
        actual, expected = (engine.run("scores", inputs) for engine in (fast, exact))
        np.testing.assert_allclose(actual["probabilities"], expected["probabilities"], atol=2e-3)
    assert len(fast._compiled) == 2  # The backbone and the head.


@pytest.mark.slow
def test_memory_stays_flat_when_many_sizes_come_again(frozen):
    predictor, resident = load(frozen[0], "auto")[0], []
    for _ in range(3):
        resident.append(psutil.Process().memory_info().rss)
        for number in range(500):
            predictor.predict(noise(0, (39 - number % 30, 200 - number // 4)))
    growth = np.diff([*resident, psutil.Process().memory_info().rss])
    assert growth[0] < 400e6  # The kernels for each size.
    assert growth[1:].sum() < 15e6


@pytest.mark.slow
@pytest.mark.parametrize("task", [ns.Semantic, Panoptic])
def test_a_resnet_gives_tensorflows_predictions(tmp_path, task):
    exported(tmp_path / "export", resnet.ResNet(), decoders.FPN(8), task())
    image = noise(3, (47, 61))
    actual = in_float32(tmp_path / "export").predict(image)
    expected = load(tmp_path / "export", "fp32")[0].predict(image)
    assert set(actual) == set(expected)
    for name in expected:
        assert np.isclose(actual[name], expected[name], atol=1e-3).mean() > 0.995


def test_auto_takes_the_fastest_precision_that_has_passed(frozen, tmp_path):
    passed, failed = export.PrecisionCheck(True, 1.0), export.PrecisionCheck(False, 0.5)
    both = with_checks(frozen[0], tmp_path / "both", bf16=passed, fp32=passed)
    one = with_checks(frozen[0], tmp_path / "one", bf16=failed, fp32=passed)
    for folder, precision in ((both, openvino_graph.precisions()[0]), (one, "fp32")):
        predictor, lines = load(folder, "auto")
        assert (predictor.engine.arithmetic, lines) == (openvino_graph.arithmetic(precision), [])
    assert load(both, "fp32")[0].engine.arithmetic == engines.TENSORFLOW


@pytest.mark.parametrize(
    ("checks", "precision", "reason"),
    [
        ({}, "auto", "has not been checked"),
        ({}, "bf16", "bf16"),
        ({"fp32": export.PrecisionCheck(False, 0.5)}, "auto", "50.0% of labels agreed"),
    ],
)
def test_tensorflow_stands_in_with_one_line(frozen, tmp_path, checks, precision, reason):
    predictor, (line,) = load(with_checks(frozen[0], tmp_path / "export", **checks), precision)
    assert predictor.engine.arithmetic == engines.TENSORFLOW
    assert line.startswith("TensorFlow runs") and reason in line


@pytest.mark.parametrize(
    ("rare_pixels", "lost", "changed"),
    [(40, 40, ["b"]), (4, 4, ["b"]), (1, 1, ["b"]), (900, 200, ["b"]), (40, 6, []), (900, 60, [])],
)
def test_each_class_is_compared_by_itself(rare_pixels, lost, changed):
    expected = np.zeros(100_000, np.int32)
    expected[:rare_pixels], expected[-9:] = 1, 255
    actual = expected.copy()
    actual[:lost] = 0
    assert np.mean(actual == expected) > 0.99
    assert precisions.changed_classes(expected, actual, CLASSES) == changed
    assert precisions.changed_classes(actual, expected, CLASSES) == changed


@dataclasses.dataclass(frozen=True)
class Faint(ns.Backbone):
    """Finds red pixels, by a difference of large numbers that bfloat16 rounds away."""

    def __call__(self, images, training):
        is_red = tf.nn.relu(images[..., :1] - images[..., 1:2] - 3)
        raised = tf.nn.conv2d(is_red, np.float32([[[[1, 0]]]]), [1] * 4, "SAME") + 4096
        return [tf.nn.conv2d(tf.nn.relu(raised), np.float32([[[[1], [-1]]]]), [1] * 4, "SAME")]


@dataclasses.dataclass(frozen=True)
class AsSecondClass(ns.Decoder):
    def __call__(self, features, training):
        return features[0]

    def head(self, decoded, name, channels, gain, size):
        return decoded * np.float32([0, 1, 0]) + tf.get_variable(name, initializer=[0.1, 0, 0])


def test_bfloat16_is_not_used_if_it_loses_a_rare_class(tmp_path):
    if "bf16" not in openvino_graph.precisions():
        pytest.skip("this processor has no bfloat16")
    folder, image = tmp_path / "export", np.zeros((40, 56, 3), np.uint8)
    image[9:12, 9:12, 0] = 255
    exported(folder, Faint(), AsSecondClass())
    precisions.check(folder, [image], CONFIG)
    check = export.Metadata.load(folder).precisions["bf16"]
    assert check.agreement > 0.99 and not check.passed and check.failure.endswith("check on b")
    assert load(folder, "auto")[0].predict(image)["labels"].sum() == 9


def test_a_network_that_openvino_cannot_compile_fails_its_check(tmp_path):
    exported(tmp_path / "export", WithUnknownOp(), decoders.FPN(4))
    predictor, (line,) = load(tmp_path / "export", "auto")
    assert "cannot compile" in line
    assert predictor.predict(noise(0))["labels"].shape == (24, 32)


def test_a_check_folds_no_constants_as_that_copies_the_weights():
    def ops_run(config):
        with tf.Graph().as_default(), tf.Session(config=config) as session:
            options, metadata = tf.RunOptions(output_partition_graphs=True), tf.RunMetadata()
            session.run(tf.exp(tf.constant([1.0])) + 1, options=options, run_metadata=metadata)
        return {node.op for graph in metadata.partition_graphs for node in graph.node}

    assert "Exp" in ops_run(engines.without_rewrites(CONFIG))
    assert "Exp" not in ops_run(CONFIG)


def test_features_for_training_come_from_a_checked_precision(frozen):
    _, model, weights = frozen
    exact, fast = (BackboneRunner(model, weights, tf.ConfigProto()) for _ in range(2))
    fast.use_fast_engine("a key", noise(0))
    assert fast.arithmetic == openvino_graph.arithmetic(openvino_graph.precisions()[0])
    actual, expected = (np.float32(runner(noise(1, (50, 37)), 1.3)) for runner in (fast, exact))
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def test_predict_makes_its_outputs_again_in_another_precision(frozen, tmp_path):
    photo = save(tmp_path / "photo.png", noise(0))
    words = "predict", f"--model={frozen[0]}", f"--input={photo}", f"--output_dir={tmp_path}/out"
    outputs = [cli(*words, f"--precision={name}").ok() for name in ("auto", "fp32", "fp32")]
    assert ["skipped" in output for output in outputs] == [False, False, True]
    cli(*words, "--precision=fp16").refused("--precision")
    with pytest.raises(ns.InputError, match="precision cannot be"):
        ns.load(frozen[0], precision="int4")


@pytest.mark.parametrize(
    ("prelude", "expected"),
    [("pass", "OpenVINO"), ("sys.modules['openvino'] = None", "OpenVINO is not installed")],
)
def test_a_model_loads_without_telemetry_and_without_openvino(frozen, prelude, expected):
    code = (
        f"import sys, numpy; {prelude}; import naive_student as ns; model = ns.load(sys.argv[1]);"
        "model.predict(numpy.zeros((8, 8, 3), 'uint8')); print(model.predictor.engine.arithmetic);"
        "assert not any(name.startswith('openvino_telemetry') for name in sys.modules)"
    )
    command = [sys.executable, "-c", code, frozen[0]]
    assert expected in subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells a thread's cores")
def test_no_thread_is_pinned_to_a_core_that_another_process_may_want(frozen):
    predictor, own_cores, seen = load(frozen[0], "auto")[0], os.sched_getaffinity(0), []
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        calls = pool.submit(lambda: [predictor.predict(noise(0, (40, 900))) for _ in range(20)])
        while not calls.done():
            for thread in psutil.Process().threads():
                with contextlib.suppress(ProcessLookupError):
                    seen.append(os.sched_getaffinity(thread.id))
    assert len(calls.result()) == 20 and seen
    assert all(cores == own_cores for cores in seen)


def test_each_expected_size_is_compiled_once_and_agrees_with_the_saved_model(tmp_path):
    exported(tmp_path / "export", tiny.Tiny(width=4, stages=2), decoders.FPN(4))
    reference = engines.TensorFlowEngine(tmp_path / "export", CONFIG)
    engine, parts = OpenVinoEngine(tmp_path / "export", "fp32", CONFIG), set()
    for size in [(40, 56), (90, 70), (300, 200)] * 2:
        inputs = {"image": noise(0, size)[None]}
        engine.expect_many(size)
        expected, actual = (one.run("serving_default", inputs) for one in (reference, engine))
        assert np.mean(expected["labels"] == actual["labels"]) > 0.999
        np.testing.assert_allclose(expected["confidence"], actual["confidence"], atol=1e-4)
        parts.update(engine._compiled.values())
    assert len(parts) == 3


@pytest.mark.parametrize("signature", ["features", "batch_features"])
def test_features_come_as_float32_which_json_can_hold_and_lose_nothing(frozen, signature):
    inputs = {"image": noise(0, (40, 56))[None]}
    for engine in (
        engines.TensorFlowEngine(frozen[0], CONFIG),
        OpenVinoEngine(frozen[0], "fp32", CONFIG),
    ):
        assert engine.signatures[signature].outputs["features"].dtype == tf.float32.as_datatype_enum
        features = engine.run(signature, inputs)["features"]
        assert features.dtype == np.float32 and features.any()
        np.testing.assert_array_equal(features, features.astype(np.float16))
