"""A network and a task, fitted to a data set."""

import dataclasses
from typing import Dict, NamedTuple, Optional, Tuple

import numpy as np

from naive_student.compat import tf
from naive_student.estimators.networks import layers
from naive_student.estimators.networks.network import BACKBONE, ENCODED, Network
from naive_student.estimators.tasks import base

Shapes = Dict[str, Tuple[int, ...]]
_OUTLINE_SIDE = 256
_PRODUCTS = ("Conv2D", "MatMul", "BatchMatMulV2")


class ModelSummary(NamedTuple):
    """What can be told about a model without running it."""

    shapes: Shapes
    multiply_adds: float  # Of its convolutions and matrix products, for each input pixel.
    activations: float  # Values that they write, for each input pixel.
    frozen_multiply_adds: float = 0.0  # Of a frozen backbone, which those two leave out.
    frozen_bytes: float = 0.0  # Of its features.

    @property
    def parameters(self) -> int:
        return sum(int(np.prod(shape)) for shape in self.shapes.values())


@dataclasses.dataclass(frozen=True)
class Model:
    """Evaluation, labelling and serving all go through `infer`, so they cannot disagree."""

    network: Network
    task: base.Task
    domain: base.Domain

    def outputs(
        self, images: tf.Tensor, training: bool, encoded: Optional[tf.Tensor] = None
    ) -> base.Tensors:
        heads = self.task.heads(self.domain)
        return self.network(tf.cast(images, tf.float32), heads, training, encoded)

    def infer(
        self,
        images: tf.Tensor,
        scale: Optional[tf.Tensor] = None,
        encoded: Optional[tf.Tensor] = None,
    ) -> base.Tensors:
        """Runs the network on uint8 images, at `scale` times the working size."""
        return self.outputs(self.resized(images, scale), False, encoded)

    def resized(self, images: tf.Tensor, scale: Optional[tf.Tensor] = None) -> tf.Tensor:
        size = tf.shape(images)[1:3]
        target = self.domain.working_shape(size)
        if scale is not None:
            target = tf.maximum(tf.cast(tf.round(tf.cast(target, tf.float32) * scale), tf.int32), 1)
        # One bilinear step skips pixels when it shrinks by more than half. Two average them.
        halfway = layers.resize(images, tf.minimum(size, 2 * target))
        return layers.resize(halfway, target)

    def summary(self) -> ModelSummary:
        is_frozen = bool(self.network.backbone.frozen_stride())
        # A transformer's cost for each pixel grows with the image.
        side = self.domain.side if is_frozen else _OUTLINE_SIDE
        with tf.Graph().as_default() as graph:
            outputs = self.outputs(tf.placeholder(tf.uint8, [1, side, side, 3]), training=False)
            shapes = {
                variable.op.name: tuple(variable.shape.as_list())
                for variable in tf.global_variables()
            }
        work = {True: np.zeros(2), False: np.zeros(2)}
        for op in graph.get_operations():
            if op.type in _PRODUCTS:
                written = (op.outputs[0].shape.num_elements() or 0) / side**2
                read = op.inputs[1].shape[:3] if op.type == "Conv2D" else op.inputs[0].shape[-1:]
                frozen = is_frozen and op.name.startswith(f"{BACKBONE}/")
                work[frozen] += written * (read.num_elements() or 0), written
        stored = 2 * (outputs[ENCODED].shape.num_elements() or 0) / side**2 if is_frozen else 0
        return ModelSummary(shapes, work[False][0], work[False][1], work[True][0], stored)
