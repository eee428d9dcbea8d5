"""The optimizer's gin settings, its learning rate schedule, and its step with weight decay.

Muon (Jordan et al. 2024) steps along a kernel's orthogonalised momentum. A gradient is dominated by
a few directions. With all of its singular values brought near 1, the weak directions are learned as
fast as the strong ones.
"""

import dataclasses
import math
from typing import Any, Dict, Optional, Sequence, Tuple

import gin

from naive_student.base import settings
from naive_student.base.compat import tf
from naive_student.estimators.distribution import base
from naive_student.estimators.networks import network

_SLOT = "momentum"
# Each Newton-Schulz iteration maps a singular value s to s * (a + b * s**2 + c * s**4).
_A, _B, _C = 3.4445, -4.775, 2.0315
_ITERATIONS = 5
# The root mean square of a step at a rate of 1. It is about Adam's, so that one rate suits both.
_STEP_SIZE = 0.2


class MuonOptimizer(tf.train.Optimizer):
    """Trains kernels, with Nesterov momentum. The last axis of each holds its outputs."""

    def __init__(self, learning_rate: tf.Tensor, momentum: float) -> None:
        super().__init__(use_locking=False, name="Muon")
        self._learning_rate, self._momentum = learning_rate, momentum

    def _create_slots(self, kernels: Sequence[tf.Variable]) -> None:
        for kernel in kernels:
            self._zeros_slot(kernel, _SLOT, self.get_name())

    def _resource_apply_dense(self, gradient: tf.Tensor, kernel: tf.Variable) -> tf.Operation:
        slot = self.get_slot(kernel, _SLOT)
        momentum = self._momentum * slot.read_value() + gradient
        matrix = tf.reshape(gradient + self._momentum * momentum, [-1, int(kernel.shape[-1])])
        size = self._learning_rate * (_STEP_SIZE * math.sqrt(max(matrix.shape.as_list())))
        step = tf.reshape(size * orthogonalize(matrix), kernel.shape)
        return tf.group(
            slot.assign(momentum, read_value=False), kernel.assign_sub(step, read_value=False)
        )


def orthogonalize(matrix: tf.Tensor) -> tf.Tensor:
    """Moves a matrix's singular values to between 0.6 and 1.3, but for those that are nearly 0.

    The iterations run on the small Gram matrix, so that the matrix itself is in only two products.
    """
    rows, columns = matrix.shape.as_list()
    is_tall = rows > columns
    gram = tf.matmul(matrix, matrix, transpose_a=is_tall, transpose_b=not is_tall)
    squared_norm = tf.linalg.trace(gram) + 1e-30
    gram /= squared_norm
    identity = tf.eye(min(rows, columns))
    product = tf.rsqrt(squared_norm) * identity
    for _ in range(_ITERATIONS):
        factor = _A * identity + _B * gram + _C * (gram @ gram)
        gram = factor @ gram @ factor
        product @= factor
    return matrix @ product if is_tall else product @ matrix


@gin.configurable("optimizer")
@dataclasses.dataclass(frozen=True)
class Optimizer(settings.Settings):
    """How a round's weights are trained.

    The learning rate rises linearly, and then falls to zero at the round's last step.

    Attributes:
      kind: 'adam', 'momentum', 'adagrad' or 'muon'. That leaves biases, norms, the backbone and the
        task's output layers to Adam.
      learning_rate: The schedule's peak. 0 freezes the model, batch norm's statistics included.
      backbone_rate: The backbone's share of the learning rate.
      warmup: The share of the steps over which the learning rate rises.
      decay_power: The exponent of its fall. 0 keeps it constant.
      momentum: For 'momentum' and 'muon', and Adam's first beta.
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
        self.one_of("kind", ("adam", "momentum", "adagrad", "muon"))
        self.at_least(0, "learning_rate", "backbone_rate", "decay_power", "weight_decay")
        self.fraction("warmup")
        self.require("momentum", 0 <= self.momentum < 1, "from 0 up to, but not, 1")
        self.require("clip_norm", self.clip_norm is None or self.clip_norm > 0, "above 0")
        decay = self.average_decay
        self.require("average_decay", decay is None or 0 < decay < 1, "above 0 and below 1")
        self.at_least(1, "copy_every", "loss_scale")
        at_most_one = self.copy_every is None or self.average_decay is None
        self.require("copy_every", at_most_one, "None while optimizer.average_decay is set")

    def idle_settings(self) -> Dict[str, str]:
        idle = {} if self.mixed_precision else {"optimizer.loss_scale": "mixed precision is off"}
        return (
            {**idle, "optimizer.momentum": "adagrad has none"} if self.kind == "adagrad" else idle
        )

    @property
    def has_target(self) -> bool:
        """Whether a target copy of the weights is kept, to be evaluated and exported."""
        return self.average_decay is not None or self.copy_every is not None

    @classmethod
    def plain(cls, **changes: Any) -> "Optimizer":
        """Returns an Optimizer that takes no gin binding, for an update that is not the network's.

        Args:
          **changes: The fields that are not to have their defaults.
        """
        defaults = {field.name: field.default for field in dataclasses.fields(cls)}
        return cls(**{**defaults, **changes})


def learning_rate(
    options: Optimizer, step: tf.Tensor, steps: int, rate_factors: Sequence[Tuple[int, float]]
) -> tf.Tensor:
    """Builds the schedule: a linear warmup times a polynomial decay.

    Args:
      options: The peak, the warmup and the decay's power.
      step: float32 scalar: how many steps are complete.
      steps: The step at which the rate reaches zero.
      rate_factors: (first step, factor) pairs. The last one that has begun scales the rate.

    Returns:
      A float32 scalar.
    """
    factor = tf.constant(1.0)
    for first_step, value in rate_factors:
        factor = tf.where(step >= first_step, float(value), factor)
    warmup = tf.minimum((step + 1) / max(1.0, options.warmup * steps), 1.0)
    decay = tf.maximum(1 - step / steps, 0.0) ** float(options.decay_power)
    return float(options.learning_rate) * warmup * decay * factor


def apply_gradients(
    options: Optimizer, rate: tf.Tensor, grads_and_vars: base.ValuesAndVariables
) -> tf.Operation:
    """Builds the optimizer's step and the weight decay, with the backbone at its own rate.

    Args:
      options: The kind of optimizer, and its constants.
      rate: The step's learning rate, a float32 scalar.
      grads_and_vars: Gradients that are averaged over the replicas already.

    Returns:
      The op that changes the variables. Build it within `Replica.run_once`.
    """
    update_ops = []
    for in_backbone, rate_factor in ((True, options.backbone_rate), (False, 1.0)):
        group = [
            (gradient, variable)
            for gradient, variable in grads_and_vars
            if variable.op.name.startswith(f"{network.BACKBONE}/") == in_backbone
        ]
        if group:
            update_ops.append(_apply_at_rate(options, rate * rate_factor, group))
    return tf.group(update_ops)


def _apply_at_rate(
    options: Optimizer, rate: tf.Tensor, grads_and_vars: base.ValuesAndVariables
) -> tf.Operation:
    momentum = float(options.momentum)
    if options.kind == "momentum":
        optimizer = tf.train.MomentumOptimizer(rate, momentum)
    elif options.kind == "adagrad":
        optimizer = tf.train.AdagradOptimizer(rate)
    else:
        optimizer = tf.train.AdamOptimizer(rate, beta1=momentum)
    for_muon, others = [], []
    for gradient, variable in grads_and_vars:
        if options.kind == "muon" and _is_for_muon(variable):
            for_muon.append((gradient, variable))
        else:
            others.append((gradient, variable))
    groups = (optimizer, others), (MuonOptimizer(rate, momentum), for_muon)
    replica = base.current_replica()
    applied = tf.group([replica.apply_gradients(by, pairs) for by, pairs in groups if pairs])
    if not options.weight_decay:
        return applied
    decay_factor = 1 - rate * float(options.weight_decay)

    def decay(kernel: tf.Variable) -> tf.Operation:
        return kernel.assign(kernel.read_value() * decay_factor, read_value=False)

    with tf.control_dependencies([applied]):
        kernels = [variable for _, variable in grads_and_vars if variable.shape.ndims > 1]
        return tf.group(applied, *(replica.update_variable(kernel, decay) for kernel in kernels))


def _is_for_muon(variable: tf.Variable) -> bool:
    """Whether it is a kernel outside the backbone and the task's output layers."""
    scope = variable.op.name.partition("/")[0]
    return variable.shape.ndims > 1 and scope not in (network.BACKBONE, network.HEADS)
