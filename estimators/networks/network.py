"""A network: images and head shapes in, named tensors out."""

import dataclasses
from typing import Dict, Mapping, NamedTuple

import gin

from naive_student import settings
from naive_student.compat import tf
from naive_student.estimators.networks import base, decoders, layers, resnet

BACKBONE = "backbone"
HEADS = "heads"
_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_DEVIATION = (58.395, 57.12, 57.375)


class Head(NamedTuple):
    """One output.

    Attributes:
      channels: How many it has.
      decoder: The scope of its decoder, which the heads that name it share.
      gain: Scales the variance of its first weights.
    """

    channels: int
    decoder: str = "decoder"
    gain: float = 0.1


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Network(settings.Settings):
    """Its variables lie under backbone/, each decoder's scope, and heads/.

    Attributes:
      backbone: @ResNet(), @Tiny(), or a Backbone of your own.
      decoder: @FPN(), @DeepLabV3Plus(), or a Decoder of your own.
    """

    backbone: base.Backbone = dataclasses.field(default_factory=resnet.ResNet)
    decoder: base.Decoder = dataclasses.field(default_factory=decoders.FPN)

    def __call__(
        self, images: tf.Tensor, heads: Mapping[str, Head], training: bool
    ) -> Dict[str, tf.Tensor]:
        """Takes float RGB from 0 to 255. Returns [N, h, w, channels] for each head."""
        with tf.variable_scope(BACKBONE):
            features = self.backbone((images - _IMAGENET_MEAN) / _IMAGENET_DEVIATION, training)
        merged = {}
        for scope in dict.fromkeys(head.decoder for head in heads.values()):
            with tf.variable_scope(scope):
                merged[scope] = self.decoder(features, training)
        with tf.variable_scope(HEADS):
            return {
                name: layers.conv(merged[head.decoder], name, head.channels, gain=head.gain)
                for name, head in heads.items()
            }
