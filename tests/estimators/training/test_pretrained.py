"""Converted weights are reused, unless they are stale or damaged."""

import dataclasses

import numpy as np
import pytest
import safetensors.numpy

import naive_student as ns
from naive_student.base import files
from naive_student.estimators.training import checkpoints, warm_start

KERNEL = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


@dataclasses.dataclass(frozen=True)
class Scaling(ns.Backbone):
    gain: float = 1.0

    def __call__(self, images, training):
        return [images]

    def convert(self, tensors):
        return {name: self.gain * value for name, value in tensors.items()}


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "cache"))
    safetensors.numpy.save_file({"kernel": KERNEL}, str(tmp_path / "mine.safetensors"))
    return tmp_path / "mine.safetensors"


def assert_converts_to(expected, backbone, source, name="backbone/kernel"):
    converted = checkpoints.read(warm_start.as_checkpoint(backbone, source))
    np.testing.assert_equal(converted, {name: expected})


def test_the_checkpoint_is_written_once(source):
    def inodes():
        prefix = warm_start.as_checkpoint(Scaling(), source)
        return [path.stat().st_ino for path in checkpoints.files_of(prefix)]

    assert inodes() == inodes()


def test_a_changed_field_converter_or_source_is_noticed(source, monkeypatch):
    assert_converts_to(KERNEL, Scaling(), source)
    assert_converts_to(2 * KERNEL, Scaling(gain=2.0), source)
    safetensors.numpy.save_file({"kernel": -KERNEL}, str(source))
    assert_converts_to(-KERNEL, Scaling(), source)
    # The same bytes under another name, and in another shape.
    monkeypatch.setattr(Scaling, "convert", lambda _, tensors: {"w": tensors["kernel"]})
    assert_converts_to(-KERNEL, Scaling(), source, "backbone/w")
    monkeypatch.setattr(Scaling, "convert", lambda _, tensors: {"w": tensors["kernel"].ravel()})
    assert_converts_to(-KERNEL.ravel(), Scaling(), source, "backbone/w")


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "empty": lambda path: path.write_bytes(b""),
    "all zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "starts with zeros": lambda path: path.write_bytes(bytes(16) + path.read_bytes()[16:]),
    "missing": files.remove,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
def test_a_damaged_checkpoint_is_made_again(damage, suffix, source):
    DAMAGE[damage](warm_start.as_checkpoint(Scaling(), source).with_suffix(suffix))
    assert_converts_to(KERNEL, Scaling(), source)
