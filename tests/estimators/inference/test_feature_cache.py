"""The feature cache never gives stale or damaged features."""

import concurrent.futures
import dataclasses
import json
import shutil

import gin
import numpy as np
import pytest
from helpers import noise, random_dinov2_folder

import naive_student as ns
from naive_student.base.compat import tf
from naive_student.estimators.inference import engines, export, feature_cache
from naive_student.estimators.inference.feature_cache import BackboneRunner
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.networks import decoders, dinov2
from naive_student.estimators.tasks.base import Domain
from naive_student.estimators.tasks.model import Model
from naive_student.estimators.training import warm_start

CLASSES = [ns.Class(name, (0, 0, 0)) for name in "ab"]


@gin.configurable
def frozen_output_gain(value=1.0):
    return value


@dataclasses.dataclass(frozen=True)
class FrozenPlugIn(ns.Backbone):
    slope: float = 0.1
    path: str = "here"

    def frozen_stride(self):
        return 1

    def __call__(self, images, training):
        x = tf.nn.leaky_relu(ns.conv(images, "conv", 2, side=3), self.slope)
        return [frozen_output_gain() * x]


def model_of(backbone, working_size=None, decoder_width=2):
    network = ns.Network(backbone, decoders.FPN(decoder_width))
    return Model(network, ns.Semantic(), Domain(CLASSES, [1, 1], working_size, 8))


@pytest.fixture(scope="module")
def weights():
    random, shapes = np.random.RandomState(0), model_of(FrozenPlugIn()).summary().shapes
    return {name: np.float32(random.uniform(size=shape)) for name, shape in shapes.items()}


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_key_changes_with_all_that_shapes_the_features_and_with_nothing_else(weights):
    def key(backbone=FrozenPlugIn(), changed_weight=None, **options):  # noqa: B008
        changed = {changed_weight: weights[changed_weight] + 1} if changed_weight else {}
        return feature_cache.cache_key(model_of(backbone, **options), {**weights, **changed})

    original = key()
    assert key(FrozenPlugIn(path="there"), "heads/classes/bias", decoder_width=4) == original
    keys = [key(FrozenPlugIn(slope=0.2)), key(working_size=6)]
    keys.append(key(changed_weight="backbone/conv/bias"))
    gin.parse_config("frozen_output_gain.value = 2.0")
    assert len({original, *keys, key()}) == 5
    assert key(dinov2.DINOv2(trained_blocks=1)) is None


def test_a_dinov2s_key_follows_its_stride_and_config_and_not_its_folder(tmp_path):
    def key(folder, stride=4):
        backbone = dinov2.DINOv2(str(folder), stride)
        weights = warm_start.read(backbone, folder / "model.safetensors")
        return feature_cache.cache_key(model_of(backbone), weights)

    folder = random_dinov2_folder(tmp_path / "dino")
    original = key(folder)
    assert key(shutil.copytree(folder, tmp_path / "moved")) == original
    assert key(folder, stride=2) != original
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "num_attention_heads": 4}))
    assert key(folder) != original


def test_an_export_shares_the_trainings_features_and_an_earlier_key_still_works(
    weights, tmp_path, cache_dir
):
    model, image = model_of(FrozenPlugIn()), noise(0)
    runner = BackboneRunner(model, weights, tf.ConfigProto())
    feature_cache.FeatureCache(feature_cache.cache_key(model, weights), runner)(image)
    export.write(tmp_path / "export", model, weights, {})
    metadata = export.Metadata.load(tmp_path / "export")
    engine = engines.TensorFlowEngine(tmp_path / "export")
    for key, entries in ((metadata.features, 1), ("of an earlier release", 2)):
        predictor = Predictor(dataclasses.replace(metadata, features=key), engine)
        np.testing.assert_allclose(
            predictor.predict_from_views(image, model.task)["confidence"],
            predictor.predict(image)["confidence"],
            atol=1e-6,
        )
        assert len(list(cache_dir.rglob("*.npy"))) == entries


def test_an_input_thread_builds_the_backbone_in_the_rounds_gin_scope(weights):
    gin.parse_config("muted/frozen_output_gain.value = 0.0")
    with gin.config_scope("muted"):
        runner = BackboneRunner(model_of(FrozenPlugIn()), weights, tf.ConfigProto())
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert not pool.submit(runner, noise(0), 1.0).result().any()


DAMAGE = {
    "cut short": lambda content: content[:200],
    "empty": lambda content: b"",
    "all zeros": lambda content: bytes(len(content)),
    "zeros after the header": lambda content: content[:128].ljust(len(content), b"\0"),
    "zeros in the middle": lambda content: content[:1024] + bytes(512) + content[1536:],
    "garbled header": lambda content: content.replace(b")", b"(", 1),
    "no checksum, as from an earlier release": lambda content: content[:-4],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again_once(damage, cache_dir):
    computed_scales = []

    def compute(image, scale):
        computed_scales.append(scale)
        return np.float16(image)

    def run(*scales):
        cache = feature_cache.FeatureCache("key", compute)
        for scale in scales:
            np.testing.assert_array_equal(cache(noise(0), scale), noise(0))

    run(1, 1.0, 2.0)
    for path in cache_dir.rglob("*.npy"):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    run(1)
    run(1)
    assert computed_scales == [1, 2, 1]
