"""DINOv2 gives the features of Hugging Face's implementation, and checks its config."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import random_dinov2_folder

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.networks import dinov2, hub, layers, network
from naive_student.estimators.training import warm_start


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["small", "with-registers-small", "swiglu"])
def test_features_match_the_reference_implementation(kind, tmp_path):
    if "TORCH_PYTHON" not in os.environ:
        pytest.skip("TORCH_PYTHON does not name a Python with PyTorch; `make test-all` sets one up")
    source = str(tmp_path / "model") if kind == "swiglu" else f"facebook/dinov2-{kind}"
    script = [os.environ["TORCH_PYTHON"], Path(__file__).with_name("dinov2_reference.py")]
    subprocess.check_call([*script, source, tmp_path / "reference.npz"])
    reference, backbone = np.load(tmp_path / "reference.npz"), dinov2.DINOv2(source, stride=14)
    weights = warm_start.read(backbone, hub.find(source))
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


@pytest.mark.parametrize("tokens", [2, 32, 45])
@pytest.mark.parametrize("spread", [0.02, 1.0])
def test_padded_attention_gives_what_plain_attention_does(tokens, spread):
    random = np.random.default_rng(0)
    values = random.normal(size=(1, tokens, 8)).astype(np.float32)
    with tf.Graph().as_default(), tf.Session() as session:
        unknown_count = tf.placeholder(tf.float32, [1, None, 8])
        with tf.variable_scope("block", reuse=tf.AUTO_REUSE):
            both = [
                dinov2.transformer_block(x, 2, 1, False)
                for x in (tf.constant(values), unknown_count)
            ]
        for variable in tf.global_variables():
            session.run(variable.assign(random.normal(0, spread, variable.shape.as_list())))
        plain, padded = session.run(both, {unknown_count: values})
    assert padded - values == pytest.approx(plain - values, rel=1e-3, abs=1e-4 * spread)


def test_a_folder_without_a_fitting_config_is_refused(tmp_path):
    folder = random_dinov2_folder(tmp_path / "dino")
    (folder / "config.json").write_text("{}")
    with pytest.raises(errors.InputError, match="config.json does not describe a DINOv2"):
        dinov2.DINOv2(str(folder)).frozen_stride()
