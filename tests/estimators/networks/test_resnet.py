"""The ResNets freeze stages, and give timm's features from timm's weights."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from naive_student.base.compat import tf
from naive_student.estimators.networks import (
    hub,
    network,
    resnet,
)
from naive_student.estimators.training import warm_start


@pytest.mark.parametrize(("has_weights", "first"), [(True, "layer2"), (False, "conv1")])
def test_frozen_stages_keep_their_weights_and_statistics(has_weights, first, session):
    resnet.ResNet(frozen_stages=2).fitted(64, has_weights)(tf.zeros([2, 64, 64, 3]), training=True)
    for changing in (tf.trainable_variables(), tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        assert changing[0].name.startswith(first)


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "output_stride"), [(18, 32), (50, 32), (50, 16)])
def test_imported_resnets_match_pytorch(depth, output_stride, session, tmp_path):
    if "TORCH_PYTHON" not in os.environ:
        pytest.skip("TORCH_PYTHON does not name a Python with timm; `make test-all` sets one up")
    backbone = resnet.ResNet(depth, output_stride)
    path = hub.download(backbone.pretrained())
    script = [os.environ["TORCH_PYTHON"], Path(__file__).with_name("torch_reference.py")]
    subprocess.check_call(
        [*script, f"resnet{depth}", str(output_stride), path, tmp_path / "reference.npz"]
    )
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
