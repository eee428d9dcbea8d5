"""The optimizer: its settings, its schedule and its step."""

import dataclasses
from typing import Any, Optional, Sequence, Tuple

import gin

from naive_student import settings
from naive_student.compat import tf
from naive_student.estimators.distribution import replicas
from naive_student.estimators.networks import network

_GIN_MODULE = "naive_student.estimators.optimizers"  # Part of the settings' public gin names.


@gin.configurable("optimizer", module=_GIN_MODULE)
@dataclasses.dataclass(frozen=True)
class Optimizer(settings.Settings):
    """The learning rate rises linearly, and then falls to zero at the round's last step.

    Attributes:
      kind: 'adam', 'momentum' or 'adagrad'.
      learning_rate: The peak. 0 freezes the model, batch norm's statistics included.
      backbone_rate: The backbone's share of the learning rate.
      warmup: The share of the steps over which it rises.
      decay_power: The exponent of its fall. 0 keeps it constant.
      momentum: For 'momentum', and Adam's first beta.
      weight_decay: Kernels shrink by this times the learning rate at each step, apart from the
        gradient.
      clip_norm: The largest global norm of the gradients. None does not clip.
      average_decay: Evaluates and exports a moving average of all weights and statistics.
      copy_every: Or else a copy of them that is renewed after every n-th step.
      mixed_precision: Whether a GPU with tensor cores computes in float16 where TensorFlow deems
        that safe. The weights stay float32.
      loss_scale: With mixed precision, multiplies the loss so that small gradients survive. An
        overflow is rolled back like any infinity, so lower this if rollbacks recur.
    """

    GIN_NAME = "optimizer"

    kind: str = "adam"
    learning_rate: float = 1e-3
    backbone_rate: float = 1.0
    warmup: float = 0.03
    decay_power: float = 0.9
    momentum: float = 0.9
    weight_decay: float = 0.01
    clip_norm: Optional[float] = None
    average_decay: Optional[float] = None
    copy_every: Optional[int] = None
    mixed_precision: bool = False
    loss_scale: float = 1024.0

    def check(self) -> None:
        self.one_of("kind", ("adam", "momentum", "adagrad"))
        self.at_least(0, "learning_rate", "backbone_rate", "decay_power", "weight_decay")
        self.fraction("warmup")
        self.require("momentum", 0 <= self.momentum < 1, "from 0 up to, but not, 1")
        self.require("clip_norm", self.clip_norm is None or self.clip_norm > 0, "above 0")
        self.require(
            "average_decay",
            self.average_decay is None or 0 < self.average_decay < 1,
            "above 0 and below 1",
        )
        self.at_least(1, "copy_every", "loss_scale")
        alone = self.copy_every is None or self.average_decay is None
        self.require("copy_every", alone, "None while optimizer.average_decay is set")

    @property
    def has_target(self) -> bool:
        return self.average_decay is not None or self.copy_every is not None

    @classmethod
    def plain(cls, **changes: Any) -> "Optimizer":
        """Returns one that takes no gin binding, for an update that is not the network's."""
        return cls(**{**{f.name: f.default for f in dataclasses.fields(cls)}, **changes})


def apply(options: Optimizer, rate: tf.Tensor, pairs: replicas.Pairs) -> tf.Operation:
    changes = []
    for in_backbone, share in ((True, options.backbone_rate), (False, 1.0)):
        group = [
            pair
            for pair in pairs
            if pair[1].op.name.startswith(f"{network.BACKBONE}/") == in_backbone
        ]
        if group:
            changes.append(_apply(options, rate * share, group))
    return tf.group(changes)


def learning_rate(
    options: Optimizer, step: tf.Tensor, steps: int, factors: Sequence[Tuple[int, float]]
) -> tf.Tensor:
    factor = tf.constant(1.0)
    for first, value in factors:
        factor = tf.where(step >= first, float(value), factor)
    rise = tf.minimum((step + 1) / max(1.0, options.warmup * steps), 1.0)
    fall = tf.maximum(1 - step / steps, 0.0) ** float(options.decay_power)
    return float(options.learning_rate) * rise * fall * factor


def _apply(options: Optimizer, rate: tf.Tensor, pairs: replicas.Pairs) -> tf.Operation:
    if options.kind == "adam":
        optimizer = tf.train.AdamOptimizer(rate, beta1=float(options.momentum))
    elif options.kind == "momentum":
        optimizer = tf.train.MomentumOptimizer(rate, float(options.momentum))
    else:
        optimizer = tf.train.AdagradOptimizer(rate)
    replica = replicas.current()
    applied = replica.apply(optimizer, pairs)
    if not options.weight_decay:
        return applied
    kept = 1 - rate * float(options.weight_decay)

    def shrink(kernel: tf.Variable) -> tf.Operation:
        return kernel.assign(kernel.read_value() * kept, read_value=False)

    with tf.control_dependencies([applied]):
        kernels = [variable for _, variable in pairs if variable.shape.ndims > 1]
        return tf.group(applied, *(replica.alter(kernel, shrink) for kernel in kernels))
