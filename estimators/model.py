"""A network and a task, fitted to a data set."""

import dataclasses
from typing import Dict, NamedTuple, Optional, Tuple

import numpy as np

from naive_student.compat import tf
from naive_student.estimators.networks import layers
from naive_student.estimators.networks.network import Network
from naive_student.estimators.tasks import base

Shapes = Dict[str, Tuple[int, ...]]
_OUTLINE_SIDE = 256


class Outline(NamedTuple):
    """What can be told about a model without running it."""

    shapes: Shapes
    multiply_adds: float  # Of its convolutions, for each input pixel.
    activations: float  # Values that they write, for each input pixel.

    @property
    def parameters(self) -> int:
        return sum(int(np.prod(shape)) for shape in self.shapes.values())


@dataclasses.dataclass(frozen=True)
class Model:
    """Evaluation, labelling and serving all go through `infer`, so they cannot disagree."""

    network: Network
    task: base.Task
    domain: base.Domain

    def outputs(self, images: tf.Tensor, training: bool) -> base.Tensors:
        return self.network(tf.cast(images, tf.float32), self.task.heads(self.domain), training)

    def infer(self, images: tf.Tensor, scale: Optional[tf.Tensor] = None) -> base.Tensors:
        """Runs the network on uint8 images, at `scale` times the working size."""
        size = tf.shape(images)[1:3]
        target = self.domain.working_shape(size)
        if scale is not None:
            target = tf.maximum(tf.cast(tf.round(tf.cast(target, tf.float32) * scale), tf.int32), 1)
        # One bilinear step skips pixels when it shrinks by more than half. Two average them.
        halfway = layers.resize(images, tf.minimum(size, 2 * target))
        return self.outputs(layers.resize(halfway, target), training=False)

    def outline(self) -> Outline:
        with tf.Graph().as_default() as graph:
            self.outputs(
                tf.placeholder(tf.uint8, [1, _OUTLINE_SIDE, _OUTLINE_SIDE, 3]), training=False
            )
            shapes = {
                variable.op.name: tuple(variable.shape.as_list())
                for variable in tf.global_variables()
            }
        convolutions = [op for op in graph.get_operations() if op.type == "Conv2D"]
        written = [
            (op.outputs[0].shape.num_elements() or 0) / _OUTLINE_SIDE**2 for op in convolutions
        ]
        read = [op.inputs[1].shape[:3].num_elements() or 0 for op in convolutions]
        return Outline(shapes, float(np.dot(written, read)), sum(written))
