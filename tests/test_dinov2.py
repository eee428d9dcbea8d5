import os
import subprocess

import numpy as np
import pytest
from helpers import TESTS

from naive_student.compat import tf
from naive_student.estimators.networks import dinov2, hub, layers, network, pretrained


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
            print(kind, size, np.abs(ours - theirs).max() / np.abs(theirs).max())
            assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()
