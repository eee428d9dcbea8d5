"""The ResNet-18 and ResNet-50 backbones, laid out so that timm's and torchvision's weights fit."""

import dataclasses
import re
from typing import Dict, List, Mapping, Optional

import gin
import numpy as np

from naive_student.base import settings
from naive_student.base.compat import tf
from naive_student.estimators.networks import base, layers

_BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


@gin.configurable
@dataclasses.dataclass(frozen=True)
class ResNet(settings.Settings, base.Backbone):
    """A residual network, which gives feature maps at strides 4, 8, 16 and `output_stride`.

    Attributes:
      depth: 18 or 50.
      output_stride: 32, or 16 to dilate the last stage.
      weights: A .safetensors file with timm's or torchvision's names, or a Hugging Face model, as
        for `DINOv2.weights`. None is timm/resnet18.a1_in1k or timm/resnet50.a1_in1k.
      frozen_stages: How many of the five stages, from the stem on, keep their weights.
    """

    depth: int = 18
    output_stride: int = 32
    weights: Optional[str] = dataclasses.field(default=None, metadata=settings.NOT_FINGERPRINTED)
    frozen_stages: int = 0

    def check(self) -> None:
        self.require("depth", self.depth in _BLOCKS_PER_STAGE, "18 or 50")
        self.require("output_stride", self.output_stride in (16, 32), "16 or 32")
        self.require("frozen_stages", 0 <= self.frozen_stages <= 5, "from 0 to 5")

    def fitted(self, side: int, has_weights: bool) -> "ResNet":
        return self if has_weights else dataclasses.replace(self, frozen_stages=0)

    def __call__(self, images: tf.Tensor, training: bool) -> List[tf.Tensor]:
        trained = not self.frozen_stages
        with layers.trained_if(trained):
            x = layers.conv_norm(images, "conv1", 64, training and trained, side=7, stride=2)
        x = layers.max_pool(tf.nn.relu(x))
        features = []
        for stage, blocks in enumerate(_BLOCKS_PER_STAGE[self.depth]):
            dilated = stage == 3 and self.output_stride == 16
            trained = stage + 1 >= self.frozen_stages
            for block in range(blocks):
                stride = 2 if stage and not block and not dilated else 1
                with tf.variable_scope(f"layer{stage + 1}/{block}"), layers.trained_if(trained):
                    dilation = 2 if dilated and block else 1
                    x = self._block(x, 64 << stage, stride, dilation, training and trained)
            features.append(x)
        return features

    def _block(
        self, x: tf.Tensor, width: int, stride: int, dilation: int, training: bool
    ) -> tf.Tensor:
        """A residual block: the basic one at depth 18, and the bottleneck at 50."""
        # Filters, kernel side and stride of each convolution.
        if self.depth == 18:
            shapes = [(width, 3, stride), (width, 3, 1)]
        else:
            shapes = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        y = x
        for number, (filters, side, conv_stride) in enumerate(shapes, 1):
            y = tf.nn.relu(y) if number > 1 else y
            rate = dilation if side > 1 else 1
            y = layers.conv_norm(y, f"conv{number}", filters, training, side, conv_stride, rate)
        if stride > 1 or int(x.shape[-1]) != filters:
            x = layers.conv_norm(x, "downsample", filters, training, side=1, stride=stride)
        return tf.nn.relu(x + y)

    def pretrained(self) -> str:
        return self.weights or f"timm/resnet{self.depth}.a1_in1k"

    def convert(self, tensors: Mapping[str, np.ndarray]) -> Dict[str, np.ndarray]:
        converted = {}
        for key, value in tensors.items():
            layer, _, kind = key.rpartition(".")
            if layer == "fc" or kind not in layers.NORM_NAMES:
                continue
            # Here a convolution and its norm share a scope.
            layer = re.sub(r"(downsample)\.\d", r"\1", layer)
            scope = layer.replace("bn", "conv").replace(".", "/")
            if value.ndim == 4:
                converted[f"{scope}/kernel"] = value.transpose(2, 3, 1, 0)
            else:
                converted[f"{scope}/{layers.NORM_NAMES[kind]}"] = value
        return converted
