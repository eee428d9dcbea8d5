"""A run that starts from a file of pretrained weights."""

import numpy as np
import pytest
from helpers import random_resnet_file

from naive_student.estimators.networks import (
    resnet,
)
from naive_student.estimators.training import checkpoints, warm_start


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
        warm_start.read(resnet.ResNet(), path),
    )
    assert len(expected) == 100
    np.testing.assert_equal({name: start[name] for name in expected}, expected)
    times = [
        file.stat().st_mtime_ns
        for file in checkpoints.files_of(warm_start.as_checkpoint(resnet.ResNet(), path))
    ]
    assert max(times) < (run.round() / "warm_start.json").stat().st_mtime_ns
    path.write_bytes(b"junk")
    run.plan(*bindings).refused(path, "cannot be read as weights")
