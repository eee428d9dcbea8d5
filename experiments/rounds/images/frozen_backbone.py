"""Finds a frozen backbone's weights for a round's training, and gives its cached features."""

from pathlib import Path
from typing import Callable, Dict, Mapping, NamedTuple, Optional, Tuple

import numpy as np

from naive_student.estimators.inference import backbone_runner, feature_cache, openvino_graph
from naive_student.estimators.networks.network import BACKBONE
from naive_student.estimators.tasks.model import ModelSummary
from naive_student.estimators.training import checkpoints
from naive_student.experiments.rounds.context import Context
from naive_student.experiments.rounds.peers import Topic
from naive_student.input_fns import records
from naive_student.input_fns.loading.cached_features import FeatureSource
from naive_student.input_fns.media import cache

# A checkpoint, and its name for each variable to load.
WeightsSource = Tuple[Path, Dict[str, str]]
Weights = Mapping[str, np.ndarray]

_WRITTEN: Topic[bool] = Topic("frozen_weights_written", bool)


class FrozenBackbone(NamedTuple):
    """A backbone's weights by name, and its features, from the cache where that has them."""

    weights: Weights
    features: FeatureSource


def load(
    context: Context,
    data: records.Data,
    summary: ModelSummary,
    warm_start_source: Callable[[], WeightsSource],
) -> Optional[FrozenBackbone]:
    """Returns a round's backbone, which is its fold models' too, or None if it is not frozen."""
    model = context.plan.model(data)
    stride = model.network.backbone.frozen_stride()
    if not stride:
        return None
    weights = _weights(context, warm_start_source)
    runtime, key = context.plan.runtime, str(feature_cache.cache_key(model, weights))
    runner = backbone_runner.BackboneRunner(model, weights, runtime.session_config())
    cost = summary.multiply_adds_of_image(data.typical_side)
    if runtime.suits_fast_engine(cost) and not runtime.prefers_tensorflow:
        try:
            runner.use_fast_engine(key, cache.read_image(Path(data.train[0].image), data.decoding))
        except openvino_graph.Unavailable as reason:
            if context.role.is_chief and not context.plan.is_fold_model:
                context.reporter.say(f"TensorFlow runs the backbone in float32, as {reason}.")
    cached = feature_cache.FeatureCache(key, runner, runner.arithmetic)
    return FrozenBackbone(weights, FeatureSource(stride, cached))


def _weights(context: Context, warm_start_source: Callable[[], WeightsSource]) -> Weights:
    """Returns the backbone's weights by name.

    They never change, so they are written once and not with each checkpoint. A round that has
    started then needs its source no longer.
    """
    if context.plan.is_fold_model:
        return _read(context.folder.of_round.weights)
    prefix = context.folder.frozen_weights
    if not context.role.is_chief:
        context.rendezvous.from_chief(_WRITTEN)
        return _read(prefix)
    latest = checkpoints.recover(context.folder.path, context.reporter.warn)
    frozen: Weights = {}
    if latest is not None:
        # A checkpoint has them if its graph had the backbone.
        frozen = _read_if_intact(prefix) or _read(
            checkpoints.prefix_at_step(context.folder.path, latest)
        )
    if not frozen:
        source, stored_names = warm_start_source()
        stored = checkpoints.read(source)
        frozen = _of_backbone({name: stored[stored_names[name]] for name in stored_names})
    checkpoints.write(prefix, frozen)
    context.rendezvous.post(_WRITTEN, True)
    return frozen


def _of_backbone(tensors: Weights) -> Weights:
    return {name: value for name, value in tensors.items() if name.startswith(f"{BACKBONE}/")}


def _read(prefix: Path) -> Weights:
    return _of_backbone(checkpoints.read(prefix))


def _read_if_intact(prefix: Path) -> Weights:
    try:
        return _read(prefix)
    except checkpoints.DamagedCheckpoint:
        return {}
