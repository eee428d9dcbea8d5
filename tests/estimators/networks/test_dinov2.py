"""DINOv2 gives the features of Hugging Face's implementation, and checks its config."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import random_dinov2_folder

from naive_student import errors
from naive_student.compat import tf
from naive_student.estimators.networks import dinov2, hub, layers, network
from naive_student.estimators.training import pretrained


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["small", "with-registers-small", "swiglu"])
def test_features_match_the_reference_implementation(kind, tmp_path):
    if "TORCH_PYTHON" not in os.environ:
        pytest.skip("TORCH_PYTHON does not name a Python with PyTorch; `make test-all` sets one up")
    source = str(tmp_path / "model") if kind == "swiglu" else f"facebook/dinov2-{kind}"
    script = [os.environ["TORCH_PYTHON"], Path(__file__).with_name("dinov2_reference.py")]
    subprocess.check_call([*script, source, tmp_path / "reference.npz"])
    reference, backbone = np.load(tmp_path / "reference.npz"), dinov2.DINOv2(source, stride=14)
    weights = pretrained.read(backbone, hub.find(source))
    with tf.Graph().as_default(), tf.Session() as session, layers.as_constants(weights):
        for size, shape in (
            ("square", [None, 112, 112, 3]),
            ("square", [None] * 3 + [3]),
            ("wide", [2, None, None, 3]),
        ):
            images = tf.placeholder(tf.float32, shape)
            with tf.variable_scope(network.BACKBONE):
                actual = session.run(backbone(images, False)[-1], {images: reference[size]})
            expected = reference[f"{size}_features"]
            assert actual.shape == expected.shape
            assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


def test_a_folder_without_a_fitting_config_is_refused(tmp_path):
    folder = random_dinov2_folder(tmp_path / "dino")
    (folder / "config.json").write_text("{}")
    with pytest.raises(errors.InputError, match="config.json does not describe a DINOv2"):
        dinov2.DINOv2(str(folder)).frozen_stride()
