"""The built-in decoders, which merge a backbone's feature maps for the heads.

They are two feature pyramids, DeepLabv3+ (Chen et al. 2018), two for vision transformers, and
global average pooling for classification.
"""

import dataclasses
from typing import Sequence, Union

import gin
import numpy as np

from naive_student.base import errors, settings
from naive_student.base.compat import tf
from naive_student.estimators.networks import base, layers

# Of the Fine and Light decoders.
_BLOCK_SIDE = 4
_MAX_CHANNELS_AT_FULL_SIZE = 4  # With more, the loss would take most of a training step.
_OWN_SHARE = 0.3
# Of the Pool decoder: a Gaussian's sigma, as a share of half the image's side.
_CENTER_SIGMA = 0.35


@gin.configurable
@dataclasses.dataclass(frozen=True)
class FPN(settings.Settings, base.Decoder):
    """A feature pyramid: adds each map to the upsampled coarser one, and convolves the sum.

    Attributes:
      width: The channels at every level.
    """

    width: int = 64

    def check(self) -> None:
        self.at_least(1, "width")

    def __call__(self, features: Sequence[tf.Tensor], training: bool) -> tf.Tensor:
        x = tf.nn.relu(layers.conv_norm(features[-1], "top", self.width, training, side=1))
        for level in reversed(range(len(features) - 1)):
            lateral = layers.conv_norm(
                features[level], f"lateral{level}", self.width, training, side=1
            )
            x = lateral + layers.resize(x, layers.size_of(lateral))
            x = tf.nn.relu(layers.conv_norm(x, f"smooth{level}", self.width, training))
        return x


@gin.configurable
@dataclasses.dataclass(frozen=True)
class DeepLabV3Plus(settings.Settings, base.Decoder):
    """Atrous spatial pyramid pooling on the coarsest map, refined with the finest.

    Attributes:
      width: The channels of each branch.
      rates: The dilation rates of the 3×3 branches.
    """

    width: int = 256
    rates: Sequence[int] = (6, 12, 18)

    def check(self) -> None:
        self.at_least(1, "width")
        self.require("rates", all(rate >= 1 for rate in self.rates), "a list of numbers from 1 up")

    def __call__(self, features: Sequence[tf.Tensor], training: bool) -> tf.Tensor:
        def conv_relu(
            x: tf.Tensor, name: str, side: int, dilation: int = 1, width: int = self.width
        ) -> tf.Tensor:
            return tf.nn.relu(layers.conv_norm(x, name, width, training, side, dilation=dilation))

        fine, coarse = features[0], features[-1]
        branches = [conv_relu(coarse, "point", 1)]
        branches += [conv_relu(coarse, f"dilated{n}", 3, rate) for n, rate in enumerate(self.rates)]
        # No batch norm here: on one pooled sample it would give zeros.
        pooled = layers.conv(tf.reduce_mean(coarse, [1, 2], keepdims=True), "pooled", self.width)
        branches.append(tf.nn.relu(pooled) + tf.zeros_like(branches[0]))
        context = layers.resize(
            conv_relu(tf.concat(branches, -1), "merge", 1), layers.size_of(fine)
        )
        x = tf.concat([context, conv_relu(fine, "detail", 1, width=48)], -1)
        return conv_relu(conv_relu(x, "refine1", 3), "refine2", 3)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Detail(settings.Settings, base.Decoder):
    """Sharpens one coarse map with detail from the image, for a backbone such as DINOv2.

    Attributes:
      width: The channels of the coarse path. The fine ones have about half as many.
      dropout: The share of the coarse map's channels that each crop loses in training.
      refinements: How many convolutions follow where the two paths join, at stride 4.
    """

    width: int = 64
    dropout: float = 0.2
    refinements: int = 1

    def check(self) -> None:
        self.at_least(4, "width")
        self.at_least(1, "refinements")
        self.require("dropout", 0 <= self.dropout < 1, "from 0 up to, but not, 1")

    def __call__(self, features: Sequence[tf.Tensor], training: bool) -> tf.Tensor:
        def conv_relu(
            x: tf.Tensor, name: str, width: int, side: int = 3, stride: int = 1
        ) -> tf.Tensor:
            return tf.nn.relu(layers.conv_norm(x, name, width, training, side, stride))

        coarse = layers.standardize(features[-1], "input", training)
        if training and self.dropout:
            coarse = layers.drop_channels(coarse, self.dropout)
        coarse = conv_relu(
            conv_relu(coarse, "reduce", 2 * self.width, side=1), "context", self.width
        )
        fine = conv_relu(features[0], "detail1", self.width // 4, stride=2)
        fine = conv_relu(fine, "detail2", self.width // 2, stride=2)
        x = tf.concat([layers.resize(coarse, layers.size_of(fine)), fine], -1)
        for number in range(self.refinements):
            x = conv_relu(x, f"refine{number}", 3 * self.width // 4)
        return x


class _BlockHeads(base.Decoder):
    """A decoder whose map has a stride of 4, and whose heads write a block for each cell."""

    def head(
        self, decoded: tf.Tensor, name: str, channels: int, gain: float, size: layers.Size
    ) -> tf.Tensor:
        stride = 1 if channels <= _MAX_CHANNELS_AT_FULL_SIZE else 2
        side = _BLOCK_SIDE // stride
        # A block's outputs share most of their weights, so that a rare class learns from all.
        with tf.variable_scope(name):
            shared = layers.conv(decoded, "shared", channels, gain=gain)
            own = layers.conv(decoded, "own", channels * side**2, gain=gain)
        blocks = tf.concat([shared] * side**2, 3) + _OWN_SHARE * own
        # The last blocks may reach past the image.
        rows, columns = ((size[axis] + stride - 1) // stride for axis in (0, 1))
        return _top_left(tf.depth_to_space(blocks, side), rows, columns)


def _top_left(
    x: tf.Tensor, rows: Union[int, tf.Tensor], columns: Union[int, tf.Tensor]
) -> tf.Tensor:
    is_whole = isinstance(rows, int) and x.shape.as_list()[1:3] == [rows, columns]
    return x if is_whole else x[:, :rows, :columns]


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Fine(settings.Settings, _BlockHeads):
    """Like Detail, but cheaper, and with a finer output for thin things.

    The two paths join at stride 4. There each head writes a block of outputs (a pixel shuffle):
    one for every pixel if it has up to four channels, and otherwise 2×2.

    Attributes:
      width: The channels of the coarse path. The fine ones have about half as many.
      dropout: The share of the coarse map's channels that each crop loses in training.
      dilations: Each adds a residual 3×3 convolution to the coarse path, with its taps this many
        tokens apart. They let a pixel see the whole of its object, as instances need.
    """

    width: int = 64
    dropout: float = 0.2
    dilations: Sequence[int] = ()

    def check(self) -> None:
        self.at_least(4, "width")
        self.require("dropout", 0 <= self.dropout < 1, "from 0 up to, but not, 1")
        self.require("dilations", all(step >= 1 for step in self.dilations), "numbers from 1 up")

    def __call__(self, features: Sequence[tf.Tensor], training: bool) -> tf.Tensor:
        def conv_relu(x: tf.Tensor, name: str, width: int, side: int = 3) -> tf.Tensor:
            return tf.nn.relu(layers.conv_norm(x, name, width, training, side))

        joint_width = 3 * self.width // 4
        coarse = layers.standardize_and_drop(features[-1], "input", training, self.dropout)
        coarse = conv_relu(coarse, "reduce", 2 * self.width, side=1)
        coarse = conv_relu(coarse, "context", self.width)
        for number, dilation in enumerate(self.dilations):
            coarse += tf.nn.relu(
                layers.conv_norm(coarse, f"wide{number}", self.width, training, dilation=dilation)
            )
        coarse = layers.conv(coarse, "join_coarse", joint_width, gain=1.0)
        fine = conv_relu(layers.to_blocks(features[0], _BLOCK_SIDE), "detail", self.width // 2)
        fine = layers.conv(fine, "join_fine", joint_width, gain=1.0)
        joint = tf.nn.relu(layers.resize(coarse, layers.size_of(fine)) + fine)
        return conv_relu(joint, "refine", joint_width)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Light(settings.Settings, _BlockHeads):
    """A pyramid that narrows as it gets finer, with the heads of Fine: for the least latency.

    Attributes:
      widths: The channels at strides 4, 8, 16 and 32. The backbone must give those four maps.
    """

    widths: Sequence[int] = (32, 64, 96, 96)

    def check(self) -> None:
        is_valid = len(self.widths) == 4 and min(self.widths) >= 1
        self.require("widths", is_valid, "four numbers from 1 up")

    def __call__(self, features: Sequence[tf.Tensor], training: bool) -> tf.Tensor:
        if len(features) != len(self.widths):
            raise errors.InputError(
                f"@Light() takes four feature maps, and the backbone gives {len(features)}. Use "
                "@MobileNetV3() or @ResNet(), or another Network.decoder."
            )
        x = tf.nn.relu(layers.conv_norm(features[-1], "top", self.widths[-1], training, side=1))
        for level in reversed(range(len(features) - 1)):
            width = self.widths[level]
            lateral = layers.conv_norm(features[level], f"lateral{level}", width, training, side=1)
            x = layers.conv(x, f"narrow{level}", width)
            # Stretching to an odd size instead would shift the coarse map against the fine one.
            doubled = [2 * layers.size_of(x)[axis] for axis in (0, 1)]
            size = layers.size_of(lateral)
            x = lateral + _top_left(layers.resize(x, doubled), size[0], size[1])
            x = tf.nn.relu(layers.conv_norm(x, f"smooth{level}", width, training))
        return x


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Pool(settings.Settings, base.Decoder):
    """Averages the coarsest map over the image, for classification.

    Attributes:
      dropout: The share of its channels that each crop loses in training.
      standardize: Whether that mean is scaled to one length, and then each channel by its spread
        over images. It suits a frozen backbone, which cannot adapt its own scale.
      center: Whether to add a second mean, which favours the middle of the image. A photo's subject
        usually lies there, and a frozen backbone cannot learn to ignore the rest.
    """

    dropout: float = 0.0
    standardize: bool = False
    center: bool = False

    def check(self) -> None:
        self.require("dropout", 0 <= self.dropout < 1, "from 0 up to, but not, 1")

    def __call__(self, features: Sequence[tf.Tensor], training: bool) -> tf.Tensor:
        x = self._mean(features[-1], "pooled", training)
        if self.center:
            weighted = features[-1] * _center_weights(layers.size_of(features[-1]))
            x = tf.concat([x, self._mean(weighted, "pooled_center", training)], 3)
        return layers.drop_channels(x, self.dropout) if training and self.dropout else x

    def _mean(self, feature_map: tf.Tensor, name: str, training: bool) -> tf.Tensor:
        x = tf.reduce_mean(feature_map, [1, 2], keepdims=True)
        if not self.standardize:
            return x
        # One length also undoes the zeros that pad a small image's features in training.
        x *= tf.rsqrt(tf.reduce_mean(tf.square(x), 3, keepdims=True) + 1e-12)
        return layers.standardize(x, name, training)


def _center_weights(size: layers.Size) -> tf.Tensor:
    """Returns a Gaussian [1, height, width, 1], whose mean is about 1."""
    profile = np.exp(-0.5 * (np.linspace(-1, 1, 32) / _CENTER_SIGMA) ** 2)
    gaussian = np.outer(profile, profile)[None, :, :, None]
    return layers.resize(tf.constant(gaussian / gaussian.mean(), tf.float32), size)
