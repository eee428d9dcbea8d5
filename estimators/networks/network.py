"""A network: images and head shapes in, named tensors out."""

import dataclasses
from typing import Dict, List, Mapping, NamedTuple, Optional

import gin

from naive_student import settings
from naive_student.compat import tf
from naive_student.estimators.networks import base, decoders, layers, resnet

BACKBONE = "backbone"
HEADS = "heads"
ENCODED = "encoded"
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
      backbone: @ResNet(), @DINOv2(), @Tiny(), or a Backbone of your own.
      decoder: @FPN(), @DeepLabV3Plus(), @Detail(), @Pool(), or a Decoder of your own.
    """

    backbone: base.Backbone = dataclasses.field(default_factory=resnet.ResNet)
    decoder: base.Decoder = dataclasses.field(default_factory=decoders.FPN)

    def _features(self, images: tf.Tensor, training: bool) -> List[tf.Tensor]:
        with tf.variable_scope(BACKBONE):
            return self.backbone((images - _IMAGENET_MEAN) / _IMAGENET_DEVIATION, training)

    def encode(self, images: tf.Tensor) -> tf.Tensor:
        """Returns a frozen backbone's last map, as it is cached."""
        return tf.cast(self._features(images, training=False)[-1], tf.float16)

    def __call__(
        self,
        images: tf.Tensor,
        heads: Mapping[str, Head],
        training: bool,
        encoded: Optional[tf.Tensor] = None,
    ) -> Dict[str, tf.Tensor]:
        """Takes float RGB from 0 to 255, and perhaps what `encode` gave for it.

        Returns:
          [N, h, w, channels] for each head, and a frozen backbone's map if it was computed here.
        """
        *features, last = self._features(images, training)
        computed = {}
        if self.backbone.frozen_stride():
            # Rounded like the cache's, so that an export gives exactly what was scored.
            if encoded is None:
                encoded = computed[ENCODED] = tf.cast(last, tf.float16)
            encoded.set_shape(last.shape)
            last = tf.cast(encoded, tf.float32)
        features.append(last)
        merged = {}
        for scope in dict.fromkeys(head.decoder for head in heads.values()):
            with tf.variable_scope(scope):
                merged[scope] = self.decoder(features, training)
        with tf.variable_scope(HEADS):
            outputs = {
                name: layers.conv(merged[head.decoder], name, head.channels, gain=head.gain)
                for name, head in heads.items()
            }
        return {**outputs, **computed}
