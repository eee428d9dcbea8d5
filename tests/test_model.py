"""Networks, metrics, updates and hooks, on real graphs and Estimators."""

import os
import subprocess

import numpy as np
import pytest
from helpers import TESTS, events, plain_data, prepared, random_resnet_file, save

from naive_student import errors
from naive_student.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators import model_fn
from naive_student.estimators.metrics import metric_values, semantic_metrics
from naive_student.estimators.networks import (
    convolution,
    decoders,
    hub,
    layers,
    network,
    resnet,
    tiny,
)
from naive_student.estimators.tasks.base import Domain
from naive_student.estimators.tasks.model import Model
from naive_student.estimators.tasks.semantic import Semantic
from naive_student.estimators.training import checkpoints, pretrained, updates, warm_start
from naive_student.estimators.training.target_copy import TargetCopy
from naive_student.hooks import image_summaries, nan_guard, progress, saver
from naive_student.input_fns.loading import pipeline


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.Session() as opened:
        yield opened


def test_metrics_by_hand():
    truth, predicted = np.uint8([0, 0, 0, 1, 1, 255]), np.int32([0, 0, 1, 1, 2, 0])
    found = semantic_metrics.from_confusion(
        semantic_metrics.confusion(predicted, truth, 3), ["a", "b/c", "absent"]
    )
    assert found == {
        "miou": 0.5,
        "accuracy": 0.6,
        "iou": {"a": 2 / 3, "b/c": 1 / 3, "absent": None},
    }
    assert (
        metric_values.nest(
            {name: value or np.nan for name, value in metric_values.flatten(found).items()}
        )
        == found
    )
    assert semantic_metrics.from_confusion(np.zeros((2, 2)), "ab")["miou"] is None
    ones = np.ones(2**24 + 1, np.uint8)
    assert semantic_metrics.confusion(ones, ones, 2)[1, 1] == 2**24 + 1


def test_the_graphs_resize_is_centred_and_commutes_with_a_flip(session):
    ramp = np.arange(8, dtype=np.float32).reshape(1, 1, 8, 1)
    assert session.run(layers.resize(ramp, (1, 2))).ravel().tolist() == [1.5, 5.5]
    straight, mirrored = session.run([layers.resize(x, (1, 19)) for x in (ramp, ramp[:, :, ::-1])])
    np.testing.assert_allclose(straight, mirrored[:, :, ::-1], atol=1e-5)


@pytest.mark.parametrize(("side", "channels"), [(3, 5), (5, 2), (3, 130)])
def test_the_faster_gradients_equal_the_stock_ones(side, channels, session):
    random = np.random.RandomState(0)
    shapes = (2, 6, 7, channels), (side, side, channels, 4), (2, 6, 7, 4)
    x, kernel, back = (tf.constant(random.normal(size=shape), tf.float32) for shape in shapes)
    both = convolution.with_forward_gradients(x, kernel), tf.nn.conv2d(x, kernel, [1] * 4, "SAME")
    for ours, stock in zip(*session.run([tf.gradients(y, [x, kernel], back) for y in both])):
        np.testing.assert_allclose(ours, stock, atol=1e-4)


@pytest.mark.parametrize("width", [0, 1, 3])
def test_padding_by_rows_matches_the_stock_op(session, width):
    x = tf.constant(np.random.RandomState(0).normal(size=(2, 1, 2, 3)), tf.float32)
    both = convolution.pad(x, width), tf.pad(x, [[0, 0], [width] * 2, [width] * 2, [0, 0]])
    assert both[0].shape == both[1].shape
    for ours, stock in zip(*session.run([[y, *tf.gradients(y * y, x)] for y in both])):
        np.testing.assert_array_equal(ours, stock)


def test_void_pixels_add_nothing_to_the_loss(session):
    logits = tf.zeros([2, 2, 2, 3])
    labels = tf.constant([[[0, 1], [255, 255]], [[255, 255], [255, 255]]])
    loss = Semantic(class_weights=False).losses(
        {"classes": logits}, labels, Domain([], [5, 5, 0], None, 2)
    )["cross_entropy"]
    values, (gradient,) = session.run([loss, tf.gradients(loss, logits)])
    np.testing.assert_allclose(values, [np.log(3) / 2, 0], rtol=1e-6)
    assert gradient[0, 0].all()
    assert not gradient[0, 1].any()


@pytest.mark.parametrize(
    ("labels", "missed"),
    [
        # A third each, on 3 pixels: class 0 shares 2/3 of 10/3, and class 1 shares 1/3 of 8/3.
        ([[[0, 0]], [[1, 255]]], 1 - (1 / 5 + 1 / 8) / 2),
        ([[[255, 255]], [[255, 255]]], 0),
    ],
)
def test_the_overlap_term_pools_the_batch_and_skips_void_and_absent_classes(
    session, labels, missed
):
    logits, domain = tf.zeros([2, 1, 2, 3]), Domain([], [5, 5, 5], None, 2)
    terms = Semantic(overlap_weight=2.0).losses({"classes": logits}, tf.constant(labels), domain)
    values, (gradient,) = session.run([terms["overlap"], tf.gradients(terms["overlap"], logits)])
    np.testing.assert_allclose(values, [2 * missed] * 2, rtol=1e-6)
    np.testing.assert_array_equal(gradient.any(3), np.not_equal(labels, 255))


def test_batch_norm_learns_its_statistics_and_folds_to_the_same_function(session):
    x = tf.constant(np.random.RandomState(0).normal(3, 2, (16, 32, 32, 2)), tf.float32)
    with tf.variable_scope("", reuse=tf.AUTO_REUSE):
        trained, folded = (layers.conv_norm(x, "layer", 4, training) for training in (True, False))
    session.run(tf.global_variables_initializer())
    assert np.abs(session.run(trained - folded)).max() > 1
    for _ in range(120):
        session.run(tf.get_collection(tf.GraphKeys.UPDATE_OPS))
    np.testing.assert_allclose(*session.run([trained, folded]), atol=2e-3)


def test_deeplabs_pooled_branch_counts_in_a_batch_of_one(session):
    model = network.Network(tiny.Tiny(4, 2), decoders.DeepLabV3Plus(8, (2,)))
    logits = model(
        tf.random_uniform([1, 21, 30, 3], 0, 255, seed=0),
        {"classes": network.Head(3)},
        training=True,
    )["classes"]
    (kernel,) = tf.trainable_variables("decoder/pooled/kernel")
    session.run(tf.global_variables_initializer())
    assert session.run(logits).shape == (1, 11, 15, 3)
    assert session.run(tf.gradients(tf.square(logits), kernel))[0].any()


def run_updates(session, count, **options):
    """Minimises 3a + 4b from 1, 1 with plain gradient descent, and returns all variables."""
    tf.train.create_global_step()
    a, b = (tf.get_variable(name, initializer=[[1.0]]) for name in ("backbone/a", "b"))
    plain = {
        "kind": "momentum",
        "momentum": 0,
        "learning_rate": 0.1,
        "warmup": 0,
        "decay_power": 0,
        "weight_decay": 0,
    }
    optimizer = updates.Optimizer(**{**plain, **options})
    target = TargetCopy(optimizer.average_decay, None) if optimizer.has_target else None
    update = updates.build(
        [updates.Update(lambda: {"sum": 3 * a + 4 * b})], optimizer, 4, (), target
    )
    session.run(tf.global_variables_initializer())
    session.run(target.start if target else [])
    for _ in range(count):
        session.run(update.op)
    return {variable.op.name: session.run(variable).item() for variable in tf.global_variables()}


@pytest.mark.parametrize(
    ("count", "options", "expected"),
    [
        (2, {}, {"backbone/a": 0.4, "b": 0.2, "global_step": 2}),
        (1, {"clip_norm": 1}, {"backbone/a": 0.94, "b": 0.92}),
        (1, {"backbone_rate": 0.1}, {"backbone/a": 0.97, "b": 0.6}),
        (1, {"weight_decay": 1}, {"b": 0.54}),
        (2, {"warmup": 0.5, "decay_power": 1}, {"b": 1 - 0.4 * (0.5 + 0.75)}),
        (1, {"average_decay": 0.999}, {"b": 0.6, "b/average": 0.64}),
    ],
)
def test_updates_by_hand(count, options, expected, session):
    found = run_updates(session, count, **options)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_a_warm_start_plan_names_what_does_not_fit():
    ours = {"backbone/w": (3,), "heads/w": (5,)}
    with pytest.raises(
        errors.InputError, match=r"heads/w is \[5\] here, and is \[7\] there.*skip = \['heads'\]"
    ):
        warm_start.WarmStart().plan(ours, {"backbone/w": (3,), "heads/w": (7,)}, "old")
    options = warm_start.WarmStart(skip=["heads"], rename={"backbone": "net"})
    assert options.plan(ours, {"net/w": (3,)}, "old") == {"backbone/w": "net/w"}
    with pytest.raises(errors.InputError, match="one source"):
        warm_start.WarmStart(rename={"a": "b"}).plan({"a": (), "b": ()}, {"b": ()}, "old")


@pytest.mark.slow
def test_pretrained_weights_from_a_file_are_checked_converted_once_and_loaded(
    run, tmp_path, inject
):
    path = random_resnet_file(tmp_path / "mine.safetensors", 18)
    bindings = "Network.backbone = @ResNet()", f"ResNet.weights = '{path}'"
    run.plan(*bindings, "ResNet.depth = 50").refused(path, "does not fit")
    run.plan(*bindings, f"ResNet.weights = '{tmp_path}/mien.safetensors'").refused(
        f"Did you mean '{path}'?"
    )
    inject("first.kill_train.1")
    run.train(*bindings).refused("killed", status=1)
    start, expected = (
        checkpoints.read(run.round() / "model.ckpt-0"),
        pretrained.read(resnet.ResNet(), path),
    )
    assert len(expected) == 100
    np.testing.assert_equal({name: start[name] for name in expected}, expected)
    times = [
        file.stat().st_mtime_ns
        for file in checkpoints.files_of(pretrained.as_checkpoint(resnet.ResNet(), path))
    ]
    assert max(times) < (run.round() / "warm_start.json").stat().st_mtime_ns
    path.write_bytes(b"junk")
    run.plan(*bindings).refused(path, "cannot be read as weights")


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "output_stride"), [(18, 32), (50, 32), (50, 16)])
def test_imported_resnets_match_pytorch(depth, output_stride, session, tmp_path):
    if "TORCH_PYTHON" not in os.environ:
        pytest.skip("TORCH_PYTHON does not name a Python with timm; `make test-all` sets one up")
    backbone = resnet.ResNet(depth, output_stride)
    path = hub.download(backbone.pretrained())
    script = [os.environ["TORCH_PYTHON"], TESTS / "torch_reference.py"]
    subprocess.check_call(
        [*script, f"resnet{depth}", str(output_stride), path, tmp_path / "reference.npz"]
    )
    reference = np.load(tmp_path / "reference.npz")
    images = tf.placeholder(tf.float32, [None, None, None, 3])
    with tf.variable_scope(network.BACKBONE):
        features = backbone(images, training=False)
    tf.train.Saver().restore(session, str(pretrained.as_checkpoint(backbone, path)))
    for size in ("even", "odd"):
        for level, ours in enumerate(session.run(features, {images: reference[size]})):
            theirs = reference[f"{size}{level}"]
            assert ours.shape == theirs.shape
            assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()


@pytest.fixture
def evaluate(tmp_path):
    """Evaluates random weights on seven images whose brightness rises with their number."""
    plain_data(tmp_path / "data", val=7)
    for number in range(7):
        save(
            tmp_path / f"data/val/images/val{number}.png",
            np.full((24, 32, 3), 30 * number, np.uint8),
        )
        save(
            tmp_path / f"data/val/labels/val{number}.png",
            (np.arange(24 * 32) < 100 * number).reshape(24, 32),
        )
    data, _ = prepared(tmp_path / "data")
    model = Model(network.Network(tiny.Tiny(4, 1), decoders.FPN(4)), Semantic(), Domain.of(data))

    def run(batch_size, **choice):
        folder = tmp_path / f"model_{len(list(tmp_path.iterdir()))}"
        function = model_fn.ModelFn(model, updates.Optimizer(), 1, image_summaries.Choice(**choice))
        source = pipeline.eval_input(data, data.val, batch_size)
        result = estimators.build(function, folder, tf.ConfigProto()).evaluate(
            source, name=estimators.EVAL_NAME
        )
        values = [
            value
            for event in events(folder / estimators.EVAL_FOLDER)
            for value in event.summary.value
        ]
        return result, sorted(
            value.tag[len("samples/") :] for value in values if value.HasField("image")
        )

    return run


def test_scores_and_pictures_do_not_depend_on_the_batch_size(evaluate):
    seen = {}

    def is_bright(sample):
        seen[sample["name"]] = sample["score"]
        return 80 < sample["image"].mean() < 100

    alone, pictured = evaluate(1, samples=["val6"], predicate=is_bright)
    assert pictured == ["val3", "val6"]
    for batch_size in (3, 100):
        result, pictured = evaluate(batch_size, samples=["val6"], predicate=is_bright)
        assert pictured == ["val3", "val6"]
        assert result == pytest.approx(alone, rel=1e-5, nan_ok=True)
    assert evaluate(3)[1] == []
    assert evaluate(3, predicate=lambda sample: True, max_matches=2)[1] == ["val0", "val1"]
    evaluate(3, predicate=is_bright)
    assert evaluate(3, worst=2)[1] == sorted(sorted(seen, key=lambda name: (seen[name], name))[:2])


def test_the_hooks_work_on_a_plain_estimator(tmp_path):
    def plain_model_fn(features, mode):
        weight = tf.get_variable("weight", initializer=1.0)
        loss = weight / features
        hooks = [nan_guard.NanGuardHook({"loss": loss}), saver.SafeSaverHook(tmp_path, 2, 100, 100)]
        step = tf.train.GradientDescentOptimizer(0.1).minimize(loss, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(
            mode, loss=loss, train_op=step, training_chief_hooks=hooks
        )

    estimator = tf.estimator.Estimator(plain_model_fn, str(tmp_path))
    with pytest.raises(nan_guard.Diverged, match="loss is not finite at step 4"):
        estimator.train(lambda: tf.data.Dataset.from_tensor_slices([1.0, 1.0, 1.0, 0.0]))
    assert checkpoints.saved_steps(tmp_path) == [0, 2]
    before = (tmp_path / "model.ckpt-2.index").stat()
    estimator.train(lambda: tf.data.Dataset.from_tensor_slices([1.0, 1.0]))
    assert checkpoints.saved_steps(tmp_path) == [0, 2, 4]
    assert (tmp_path / "model.ckpt-2.index").stat().st_mtime_ns == before.st_mtime_ns


def test_creeping_step_time_is_reported_once(monkeypatch):
    clock, warnings = [0.0], []
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    hook = progress.StepTimeHook(warnings.append, window=5)
    for seconds in [0.1] * 7 + [9.0] + [0.1] * 2 + [0.3] * 10:
        hook.before_run(None)
        clock[0] += seconds
        hook.after_run(None, None)
    assert len(warnings) == 1
    assert "from 100 ms to 300 ms" in warnings[0]


@pytest.mark.parametrize(("has_weights", "first"), [(True, "layer2"), (False, "conv1")])
def test_frozen_stages_keep_their_weights_and_statistics(has_weights, first, session):
    resnet.ResNet(frozen_stages=2).fitted(64, has_weights)(tf.zeros([2, 64, 64, 3]), training=True)
    for changing in (tf.trainable_variables(), tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        assert changing[0].name.startswith(first)
