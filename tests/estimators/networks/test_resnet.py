"""The ResNets and MobileNetV3 freeze stages, and give timm's features from timm's weights."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from naive_student.base.compat import tf
from naive_student.estimators.networks import (
    hub,
    mobilenet,
    network,
    resnet,
)
from naive_student.estimators.training import warm_start


@pytest.mark.parametrize(("has_weights", "first"), [(True, "layer2"), (False, "conv1")])
def test_frozen_stages_keep_their_weights_and_statistics(has_weights, first, session):
    resnet.ResNet(frozen_stages=2).fitted(64, has_weights)(tf.zeros([2, 64, 64, 3]), training=True)
    for changing in (tf.trainable_variables(), tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        assert changing[0].name.startswith(first)


@pytest.mark.parametrize(("has_weights", "first"), [(True, "blocks/3/0"), (False, "stem")])
def test_mobilenet_keeps_what_it_has_loaded_and_else_trains_all(has_weights, first, session):
    mobilenet.MobileNetV3().fitted(64, has_weights)(tf.zeros([2, 64, 64, 3]), training=True)
    assert tf.trainable_variables()[0].name.startswith(first)
    assert bool(tf.get_collection(tf.GraphKeys.UPDATE_OPS)) != has_weights


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "output_stride", "backbone"),
    [
        ("resnet18", 32, resnet.ResNet(18)),
        ("resnet50", 32, resnet.ResNet(50)),
        ("resnet50", 16, resnet.ResNet(50, 16)),
        ("mobilenetv3_large_100", 32, mobilenet.MobileNetV3()),
    ],
)
def test_imported_backbones_match_pytorch(name, output_stride, backbone, session, tmp_path):
    if "TORCH_PYTHON" not in os.environ:
        pytest.skip("TORCH_PYTHON does not name a Python with timm; `make test-all` sets one up")
    path = hub.download(backbone.pretrained())
    script = [os.environ["TORCH_PYTHON"], Path(__file__).with_name("torch_reference.py")]
    subprocess.check_call([*script, name, str(output_stride), path, tmp_path / "reference.npz"])
    reference = np.load(tmp_path / "reference.npz")
    images = tf.placeholder(tf.float32, [None, None, None, 3])
    with tf.variable_scope(network.BACKBONE):
        features = backbone(images, training=False)
    tf.train.Saver().restore(session, str(warm_start.as_checkpoint(backbone, path)))
    for size in ("even", "odd"):
        for level, actual in enumerate(session.run(features, {images: reference[size]})):
            expected = reference[f"{size}{level}"]
            assert actual.shape == expected.shape
            assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()
