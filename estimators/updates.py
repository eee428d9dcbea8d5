"""How a loss changes the weights: the optimizer, its schedule, clipping and averaging."""

import dataclasses
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

import gin

from naive_student import settings
from naive_student.compat import tf
from naive_student.estimators.networks import network

AVERAGE_SUFFIX = "/average"


@gin.configurable("optimizer")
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
      weight_decay: Kernels shrink by this times the learning rate at each step.
      clip_norm: The largest global norm of the gradients. None does not clip.
      average_decay: Evaluates and exports a moving average of all weights and statistics.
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


class Update(NamedTuple):
    """One training step.

    Attributes:
      op: Takes the step, and counts it.
      learning_rate: The one that it uses.
      gradients: By variable name, from the heads backwards.
      start_averages: Copies the first weights into their averages.
    """

    op: tf.Operation
    learning_rate: tf.Tensor
    gradients: Dict[str, tf.Tensor]
    start_averages: tf.Operation


def build(
    loss: tf.Tensor, options: Optimizer, steps: int, rate_factors: Sequence[Tuple[int, float]] = ()
) -> Update:
    """Updates all of the graph's variables.

    Args:
      loss: A scalar.
      options: The settings.
      steps: The length of the schedule.
      rate_factors: (first step, factor) pairs. The last one that has begun scales the rate.
    """
    global_step = tf.train.get_global_step()
    step = tf.cast(global_step, tf.float32)
    model_variables = [variable for variable in tf.global_variables() if variable.dtype.is_floating]
    rate = _learning_rate(options, step, steps, rate_factors)
    pairs = [
        (tf.convert_to_tensor(gradient), variable)
        for gradient, variable in zip(
            tf.gradients(loss, tf.trainable_variables()), tf.trainable_variables()
        )
        if gradient is not None
    ]
    gradients = {variable.op.name: gradient for gradient, variable in reversed(pairs)}
    if options.clip_norm is not None:
        clipped, _ = tf.clip_by_global_norm([gradient for gradient, _ in pairs], options.clip_norm)
        pairs = [(gradient, variable) for gradient, (_, variable) in zip(clipped, pairs)]
    changes = list(tf.get_collection(tf.GraphKeys.UPDATE_OPS)) if options.learning_rate else []
    for in_backbone, share in ((True, options.backbone_rate), (False, 1.0)):
        group = [
            pair
            for pair in pairs
            if pair[1].op.name.startswith(f"{network.BACKBONE}/") == in_backbone
        ]
        if group:
            changes.append(_apply(options, rate * share, group))
    start_averages = tf.no_op()
    if options.average_decay is not None:
        # A short memory at first, or a short round's average would stay near its first weights.
        decay = tf.minimum(options.average_decay, (1 + step) / (10 + step))
        changes, start_averages = _average(model_variables, decay, after=changes)
    with tf.control_dependencies([*changes, rate]):
        return Update(global_step.assign_add(1, read_value=False), rate, gradients, start_averages)


def _learning_rate(
    options: Optimizer, step: tf.Tensor, steps: int, factors: Sequence[Tuple[int, float]]
) -> tf.Tensor:
    factor = tf.constant(1.0)
    for first, value in factors:
        factor = tf.where(step >= first, float(value), factor)
    rise = tf.minimum((step + 1) / max(1.0, options.warmup * steps), 1.0)
    fall = tf.maximum(1 - step / steps, 0.0) ** float(options.decay_power)
    return float(options.learning_rate) * rise * fall * factor


def _apply(
    options: Optimizer, rate: tf.Tensor, pairs: Sequence[Tuple[tf.Tensor, tf.Variable]]
) -> tf.Operation:
    if options.kind == "adam":
        optimizer = tf.train.AdamOptimizer(rate, beta1=float(options.momentum))
    elif options.kind == "momentum":
        optimizer = tf.train.MomentumOptimizer(rate, float(options.momentum))
    else:
        optimizer = tf.train.AdagradOptimizer(rate)
    applied = optimizer.apply_gradients(pairs)
    if not options.weight_decay:
        return applied
    kept = 1 - rate * float(options.weight_decay)
    with tf.control_dependencies([applied]):
        kernels = [variable for _, variable in pairs if variable.shape.ndims > 1]
        return tf.group(
            applied,
            *(kernel.assign(kernel.read_value() * kept, read_value=False) for kernel in kernels),
        )


def _average(
    variables: Sequence[tf.Variable], decay: tf.Tensor, after: Sequence[tf.Operation]
) -> Tuple[List[tf.Operation], tf.Operation]:
    follow, start = [], []
    for variable in variables:
        name = variable.op.name + AVERAGE_SUFFIX
        average = tf.get_variable(
            name, variable.shape, initializer=tf.zeros_initializer(), trainable=False
        )
        start.append(average.assign(variable, read_value=False))
        with tf.control_dependencies(after):
            gap = average.read_value() - variable.read_value()
            follow.append(average.assign_sub((1 - decay) * gap, read_value=False))
    return follow, tf.group(start)
