"""The MobileNetV3-Large backbone (Howard et al. 2019), laid out so that timm's weights fit."""

import dataclasses
import re
from typing import Dict, List, Mapping, NamedTuple, Optional

import gin
import numpy as np

from naive_student.base import settings
from naive_student.base.compat import tf
from naive_student.estimators.networks import base, layers


class _Block(NamedTuple):
    """An inverted residual block, by its place in timm's model and the sizes of its layers."""

    name: str
    expanded: int
    filters: int
    side: int = 3
    stride: int = 1
    squeezed: int = 0


# Each stage ends in a feature map. The first also has the stem.
_STAGES = (
    (_Block("0/0", 16, 16), _Block("1/0", 64, 24, stride=2), _Block("1/1", 72, 24)),
    (
        _Block("2/0", 72, 40, 5, stride=2, squeezed=24),
        _Block("2/1", 120, 40, 5, squeezed=32),
        _Block("2/2", 120, 40, 5, squeezed=32),
    ),
    (
        _Block("3/0", 240, 80, stride=2),
        _Block("3/1", 200, 80),
        _Block("3/2", 184, 80),
        _Block("3/3", 184, 80),
        _Block("4/0", 480, 112, squeezed=120),
        _Block("4/1", 672, 112, squeezed=168),
    ),
    (
        _Block("5/0", 672, 160, 5, stride=2, squeezed=168),
        _Block("5/1", 960, 160, 5, squeezed=240),
        _Block("5/2", 960, 160, 5, squeezed=240),
    ),
)
_STAGES_WITH_RELU = 2
# From timm's layers to this backbone's scopes, in order. A convolution and its norm share one.
_RENAMES = (
    (r"^(conv_stem|bn1)$", "stem"),
    (r"^(blocks\.0\.0)\.bn1", r"\1.depthwise"),
    (r"^(blocks\.0\.0)\.(conv_pw|bn2)", r"\1.project"),
    (r"conv_pwl|bn3", "project"),
    (r"conv_pw|bn1", "expand"),
    (r"conv_dw|bn2", "depthwise"),
    (r"se\.conv_reduce", "squeeze"),
    (r"se\.conv_expand", "excite"),
    (r"\.", "/"),
)
_CLASSIFIER = "blocks.6.", "conv_head.", "classifier."


@gin.configurable
@dataclasses.dataclass(frozen=True)
class MobileNetV3(settings.Settings, base.Backbone):
    """A light convolutional network, which gives feature maps at strides 4, 8, 16 and 32.

    Attributes:
      weights: A .safetensors file with timm's names, or a Hugging Face model, as for
        `DINOv2.weights`. None is timm/mobilenetv3_large_100.ra_in1k.
      frozen_stages: How many of the four stages, from the finest on, keep their weights.
      keep_statistics: Whether batch norm keeps the statistics that were loaded. That trains faster,
        and better on small batches.
    """

    NEEDS_FAST_ENGINE = True

    weights: Optional[str] = dataclasses.field(default=None, metadata=settings.NOT_FINGERPRINTED)
    frozen_stages: int = 2
    keep_statistics: bool = True

    def check(self) -> None:
        self.require("frozen_stages", 0 <= self.frozen_stages <= len(_STAGES), "from 0 to 4")

    def fitted(self, side: int, has_weights: bool) -> "MobileNetV3":
        if has_weights:
            return self
        return dataclasses.replace(self, frozen_stages=0, keep_statistics=False)

    def __call__(self, images: tf.Tensor, training: bool) -> List[tf.Tensor]:
        x, features = images, []
        for stage, blocks in enumerate(_STAGES):
            trained = stage >= self.frozen_stages
            uses_batch = training and trained and not self.keep_statistics
            with layers.trained_if(trained):
                if not stage:
                    x = _hard_swish(layers.conv_norm(x, "stem", 16, uses_batch, stride=2))
                for block in blocks:
                    with tf.variable_scope(f"blocks/{block.name}"):
                        x = _inverted_residual(x, block, stage < _STAGES_WITH_RELU, uses_batch)
            features.append(x)
        return features

    def pretrained(self) -> str:
        return self.weights or "timm/mobilenetv3_large_100.ra_in1k"

    def convert(self, tensors: Mapping[str, np.ndarray]) -> Dict[str, np.ndarray]:
        converted = {}
        for key, value in tensors.items():
            layer, _, kind = key.rpartition(".")
            if key.startswith(_CLASSIFIER) or kind not in layers.NORM_NAMES:
                continue
            if value.ndim == 4:
                kind, value = "kernel", value.transpose(2, 3, 1, 0)
            elif ".se." not in layer:
                kind = layers.NORM_NAMES[kind]
            for pattern, replacement in _RENAMES:
                layer = re.sub(pattern, replacement, layer)
            converted[f"{layer}/{kind}"] = value
        return converted


def _hard_sigmoid(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu6(x + 3.0) * (1 / 6)


def _hard_swish(x: tf.Tensor) -> tf.Tensor:
    return x * _hard_sigmoid(x)


def _inverted_residual(x: tf.Tensor, block: _Block, with_relu: bool, training: bool) -> tf.Tensor:
    activation, channels, y = tf.nn.relu if with_relu else _hard_swish, int(x.shape[-1]), x
    if block.expanded != channels:
        y = activation(layers.conv_norm(y, "expand", block.expanded, training, side=1))
    y = activation(layers.depthwise_norm(y, "depthwise", training, block.side, block.stride))
    if block.squeezed:
        squeezed = layers.conv(tf.reduce_mean(y, [1, 2], keepdims=True), "squeeze", block.squeezed)
        y *= _hard_sigmoid(layers.conv(tf.nn.relu(squeezed), "excite", block.expanded))
    y = layers.conv_norm(y, "project", block.filters, training, side=1)
    return x + y if block.stride == 1 and channels == block.filters else y
