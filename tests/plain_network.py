"""A plug-in network without batch norm, so that how a batch is shared cannot matter."""

import dataclasses

import gin

import naive_student as ns
from naive_student.estimators.networks import layers


@gin.configurable
@dataclasses.dataclass(frozen=True)
class PlainBackbone(ns.Settings, ns.Backbone):
    def __call__(self, images, training):
        return [ns.tf.tanh(ns.conv(images, "conv", 8, side=3, stride=2))]


@gin.configurable
@dataclasses.dataclass(frozen=True)
class PlainDecoder(ns.Settings, ns.Decoder):
    def __call__(self, features, training):
        x = ns.tf.tanh(ns.conv(features[-1], "conv", 8, side=3))
        return layers.drop_channels(x, 0.2) if training else x
