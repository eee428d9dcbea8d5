"""A plain convolutional backbone, small enough for tests and the demo."""

import dataclasses
from typing import List

import gin

from naive_student.base import settings
from naive_student.base.compat import tf
from naive_student.estimators.networks import base, layers


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Tiny(settings.Settings, base.Backbone):
    """A few strided convolutions, with no pretrained weights.

    Attributes:
      width: The channels of the first stage. Stage n has n times as many.
      stages: How many times the resolution is halved.
      depth: The convolutions in each stage.
    """

    width: int = 16
    stages: int = 4
    depth: int = 1

    def check(self) -> None:
        self.at_least(1, "width", "stages", "depth")

    def __call__(self, images: tf.Tensor, training: bool) -> List[tf.Tensor]:
        x, features = images, []
        for stage in range(1, self.stages + 1):
            width = stage * self.width
            x = tf.nn.relu(layers.conv_norm(x, f"conv{stage}", width, training, stride=2))
            for extra in range(1, self.depth):
                x = tf.nn.relu(layers.conv_norm(x, f"conv{stage}_{extra}", width, training))
            features.append(x)
        return features
