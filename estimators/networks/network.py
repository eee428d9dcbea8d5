"""A network: images and head shapes in, named tensors out."""

import dataclasses
from typing import Dict, Mapping

import gin

from naive_student import settings
from naive_student.compat import tf
from naive_student.estimators.networks import base, decoders, layers, resnet

BACKBONE = "backbone"
HEADS = "heads"
_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_DEVIATION = (58.395, 57.12, 57.375)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Network(settings.Settings):
    """Its variables lie under backbone/, decoder/ and heads/.

    Attributes:
      backbone: @ResNet(), @Tiny(), or a Backbone of your own.
      decoder: @FPN(), @DeepLabV3Plus(), or a Decoder of your own.
    """

    backbone: base.Backbone = dataclasses.field(default_factory=resnet.ResNet)
    decoder: base.Decoder = dataclasses.field(default_factory=decoders.FPN)

    def __call__(
        self, images: tf.Tensor, heads: Mapping[str, int], training: bool
    ) -> Dict[str, tf.Tensor]:
        """Takes float RGB from 0 to 255 and each head's channels. Returns [N, h, w, channels]."""
        with tf.variable_scope(BACKBONE):
            features = self.backbone((images - _IMAGENET_MEAN) / _IMAGENET_DEVIATION, training)
        with tf.variable_scope("decoder"):
            merged = self.decoder(features, training)
        with tf.variable_scope(HEADS):
            return {
                name: layers.conv(merged, name, channels, gain=0.1)
                for name, channels in heads.items()
            }
