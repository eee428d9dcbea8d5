"""The Model, which joins a network, a task and a data set's classes, and counts its own cost."""

import dataclasses
from typing import Any, Callable, Dict, NamedTuple, Optional, Tuple

from naive_student.base.compat import tf
from naive_student.estimators.networks import layers
from naive_student.estimators.networks.network import BACKBONE, Network
from naive_student.estimators.tasks import base

Shapes = Dict[str, Tuple[int, ...]]
_SUMMARY_SIDE = 256  # Of the image on which the cost is counted.
_PRODUCT_OPS = ("Conv2D", "MatMul", "BatchMatMulV2")


class ModelSummary(NamedTuple):
    """A model's size and cost, read from its graph. Each cost is for one input pixel.

    Attributes:
      shapes: Of its variables, by name.
      multiply_adds: Of its convolutions and matrix products.
      frozen_multiply_adds: Of a frozen backbone, which the above leaves out.
    """

    shapes: Shapes
    multiply_adds: float
    frozen_multiply_adds: float = 0.0

    def multiply_adds_of_image(self, side: int) -> float:
        """Returns those of one pass over a square image, a frozen backbone's included."""
        return (self.multiply_adds + self.frozen_multiply_adds) * side**2


@dataclasses.dataclass(frozen=True)
class Model:
    """A network with a task's heads, for one data set's classes and working size.

    Evaluation, labelling and serving all go through `infer`, so they cannot disagree.

    Attributes:
      network: The backbone and the decoder.
      task: Gives the heads.
      domain: The data's classes and sizes.
      without_backbone: Whether a frozen backbone is left out of the graph, variables and all. Its
        features must then be given or fed.
    """

    network: Network
    task: base.Task
    domain: base.Domain
    without_backbone: bool = False

    def head_only(self) -> "Model":
        """Returns this model without its backbone, if that is frozen and can be left out."""
        can_leave_out = self.network.backbone.frozen_channels() is not None
        return dataclasses.replace(self, without_backbone=can_leave_out)

    def outputs(
        self, images: tf.Tensor, training: bool, encoded: Optional[tf.Tensor] = None
    ) -> base.Tensors:
        """Runs the network on images as they are. The arguments and result are `Network`'s."""
        heads = self.task.heads(self.domain)
        pixels = tf.cast(images, tf.float32)
        return self.network(pixels, heads, training, encoded, self.without_backbone)

    def infer(
        self,
        images: tf.Tensor,
        scale: Optional[tf.Tensor] = None,
        encoded: Optional[tf.Tensor] = None,
    ) -> base.Tensors:
        """Shrinks images to the working size, and runs the network in inference mode.

        Args:
          images: uint8 RGB [N, H, W, 3].
          scale: float32 scalar: a multiple of the working size. None is 1.
          encoded: A frozen backbone's cached features for them, if there are any.

        Returns:
          float32 [N, h, w, channels] for each head.
        """
        outputs = self.outputs(self.resized(images, scale), False, encoded)
        return self.task.calibrated(outputs, self.domain)

    def decide(self, outputs: base.Tensors, size: tf.Tensor) -> base.Tensors:
        """Turns the heads' outputs into predictions for images of an int32 (height, width).

        Past twice the working size, a finer decision would say nothing more, so pixels repeat.
        """
        limit = 2 * self.domain.working_shape(size)
        repeats = (size + limit - 1) // limit
        grid = (size + repeats - 1) // repeats
        decisions = self.task.decide(self.task.scores(outputs, grid), self.domain)
        for axis in (1, 0) if self.task.DENSE and self.domain.working_size else ():
            nearest = (2 * tf.range(size[axis]) + 1) * grid[axis] // (2 * size[axis])
            for name in (name for name in decisions if (decisions[name].shape.ndims or 0) > 2):
                decisions[name] = tf.gather(decisions[name], nearest, axis=1 + axis)
        return decisions

    def resized(self, images: tf.Tensor, scale: Optional[tf.Tensor] = None) -> tf.Tensor:
        """Returns images [N, H, W, 3] as float32, at `scale` times the working size."""
        size = tf.shape(images)[1:3]
        target = self.domain.working_shape(size)
        if scale is not None:
            target = tf.maximum(tf.cast(tf.round(tf.cast(target, tf.float32) * scale), tf.int32), 1)
        # One bilinear step skips pixels when it shrinks by more than half. Two average them.
        halfway = layers.resize(images, tf.minimum(size, 2 * target))
        return tf.identity(layers.resize(halfway, target), layers.RESIZED_IMAGE)

    def summary(self) -> ModelSummary:
        """Builds the model in a graph of its own, to list its variables and count its cost."""
        is_frozen = bool(self.network.backbone.frozen_stride())
        # A transformer's cost for each pixel grows with the image.
        side = self.domain.side if is_frozen else _SUMMARY_SIDE
        weights: Dict[str, tf.Tensor] = {}

        def stand_in(getter: Callable, name: str, **options: Any) -> tf.Tensor:
            """A variable takes ten times as long to build."""
            if name not in weights:
                shape, dtype = options["shape"], options["dtype"] or tf.float32
                weights[name] = (
                    getter(name, **options) if shape is None else tf.placeholder(dtype, shape)
                )
            return weights[name]

        with tf.Graph().as_default() as graph, layers.custom_getter_scope(stand_in):
            self.outputs(tf.placeholder(tf.uint8, [1, side, side, 3]), training=False)
        shapes = {name: tuple(weight.shape.as_list()) for name, weight in weights.items()}
        trained = frozen = 0.0
        for op in graph.get_operations():
            if op.type in _PRODUCT_OPS:
                fan_in = op.inputs[1].shape[:3] if op.type == "Conv2D" else op.inputs[0].shape[-1:]
                values = (op.outputs[0].shape.num_elements() or 0) / side**2
                if is_frozen and op.name.startswith(f"{BACKBONE}/"):
                    frozen += values * (fan_in.num_elements() or 0)
                else:
                    trained += values * (fan_in.num_elements() or 0)
        return ModelSummary(shapes, trained, frozen)
