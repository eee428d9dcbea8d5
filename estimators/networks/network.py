"""The Network, which joins a backbone, decoders and 1×1 heads, from RGB images to named outputs."""

import dataclasses
from typing import Dict, List, Mapping, NamedTuple, Optional

import gin
import numpy as np

from naive_student.base import settings
from naive_student.base.compat import tf
from naive_student.estimators import strokes
from naive_student.estimators.networks import base, decoders, layers, resnet

# Variable scopes.
BACKBONE = "backbone"
HEADS = "heads"
SOLVED = "solved"
# The key of a frozen backbone's features among the outputs.
ENCODED = "encoded"
_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_DEVIATION = (58.395, 57.12, 57.375)


class Head(NamedTuple):
    """One output that a task needs of the network: a 1×1 convolution on a decoder's map.

    Attributes:
      channels: The number of output channels.
      decoder: The variable scope of its decoder. Heads that name the same scope share one.
      gain: Scales the variance of its initial weights.
      plain: Whether it stays a 1×1 convolution on a decoder that has finer heads of its own.
      solved: Whether a linear layer on frozen features is added to it. That does not train, but is
        set from a `StrokeModel`.
    """

    channels: int
    decoder: str = "decoder"
    gain: float = 0.1
    plain: bool = False
    solved: bool = False


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Network(settings.Settings):
    """A backbone and a decoder, on which the task puts its heads.

    Its variables lie under backbone/, each decoder's scope, and heads/.

    Attributes:
      backbone: @ResNet(), @DINOv2(), @MobileNetV3(), @Tiny(), or a Backbone of your own.
      decoder: @FPN(), @DeepLabV3Plus(), @Detail(), @Fine(), @Light(), @Pool(), or a Decoder of
        your own.
    """

    backbone: base.Backbone = dataclasses.field(default_factory=resnet.ResNet)
    decoder: base.Decoder = dataclasses.field(default_factory=decoders.FPN)

    def _features(self, images: tf.Tensor, training: bool) -> List[tf.Tensor]:
        with tf.variable_scope(BACKBONE):
            return self.backbone(_normalized(images), training)

    def _placeholder_for_features(self, images: tf.Tensor) -> tf.Tensor:
        stride, (count, *size, _) = self.backbone.frozen_stride(), images.shape.as_list()
        grid = [side and max(int(side / stride + 0.5), 1) for side in size]
        return tf.placeholder(tf.float16, [count, *grid, self.backbone.frozen_channels()])

    def encode(self, images: tf.Tensor) -> tf.Tensor:
        """Returns a frozen backbone's last map as it is cached, float16 [N, rows, columns, C]."""
        return tf.cast(self._features(images, training=False)[-1], tf.float16)

    def __call__(
        self,
        images: tf.Tensor,
        heads: Mapping[str, Head],
        training: bool,
        encoded: Optional[tf.Tensor] = None,
        without_backbone: bool = False,
    ) -> Dict[str, tf.Tensor]:
        """Builds the network.

        Args:
          images: float32 RGB [N, H, W, 3], from 0 to 255.
          heads: The outputs to give, by name.
          training: Whether batch norm uses the batch's statistics, and dropout is on.
          encoded: What `encode` gave for these images, which spares running a frozen backbone.
          without_backbone: Whether to leave that backbone unbuilt. Unless `encoded` is given, a
            placeholder stands for its map.

        Returns:
          float32 [N, h, w, channels] for each head, at its decoder's resolution. A frozen
          backbone's map is under ENCODED, if it was computed here.
        """
        if without_backbone:
            features = [_normalized(images), self._placeholder_for_features(images)]
        else:
            features = self._features(images, training)
        extra_outputs = {}
        if self.backbone.frozen_stride():
            # Rounded like the cache's, so that an export gives exactly what was scored.
            if encoded is None:
                encoded = extra_outputs[ENCODED] = tf.cast(features[-1], tf.float16)
            encoded.set_shape(features[-1].shape)
            features[-1] = tf.cast(encoded, tf.float32)
        decoded = {}
        for scope in dict.fromkeys(head.decoder for head in heads.values()):
            with tf.variable_scope(scope):
                decoded[scope] = self.decoder(features, training)
        with tf.variable_scope(HEADS):
            outputs = {
                name: self._head(decoded[head.decoder], name, head, layers.size_of(images))
                for name, head in heads.items()
            }
        for name in self.solved_heads(heads):
            logits = _solved_layer(features[-1], name, heads[name])
            outputs[name] += layers.resize(logits, layers.size_of(outputs[name]))
        return {**outputs, **extra_outputs}

    def solved_heads(self, heads: Mapping[str, Head]) -> List[str]:
        """Names the heads that have the variables HEADS/name/SOLVED/kernel and bias."""
        return [name for name in heads if heads[name].solved and self.backbone.frozen_stride()]

    def _head(self, decoded: tf.Tensor, name: str, head: Head, size: layers.Size) -> tf.Tensor:
        if head.plain:
            return layers.conv(decoded, name, head.channels, gain=head.gain)
        return self.decoder.head(decoded, name, head.channels, head.gain, size)


def _solved_layer(features: tf.Tensor, name: str, head: Head) -> tf.Tensor:
    tokens = features[..., strokes.first_channel(int(features.shape[3])) :]
    tokens *= tf.rsqrt(tf.reduce_sum(tf.square(tokens), 3, keepdims=True) + 1e-12)
    with tf.variable_scope(f"{HEADS}/{name}"), layers.trained_if(False):
        return layers.conv(tokens, SOLVED, head.channels)


def _normalized(images: tf.Tensor) -> tf.Tensor:
    if not images.shape.is_fully_defined():
        return (images - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
    # Training crops go by whole rows, as TensorFlow is slow to broadcast along a short last axis.
    width = int(images.shape[2])
    rows = tf.reshape(images, [-1, 3 * width])
    rows = (rows - np.tile(_IMAGENET_MEAN, width)) / np.tile(_IMAGENET_DEVIATION, width)
    return tf.reshape(rows, images.shape)
