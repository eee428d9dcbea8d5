"""How a loss changes the weights: the optimizer, its schedule, and updates that alternate."""

import dataclasses
import functools
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import gin
import numpy as np

from naive_student import errors, settings
from naive_student.compat import tf
from naive_student.estimators.networks import network
from naive_student.estimators.target_copy import TargetCopy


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
      weight_decay: Kernels shrink by this times the learning rate at each step, apart from the
        gradient.
      clip_norm: The largest global norm of the gradients. None does not clip.
      average_decay: Evaluates and exports a moving average of all weights and statistics.
      copy_every: Or else a copy of them that is renewed after every n-th step.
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
        self.at_least(1, "copy_every")
        alone = self.copy_every is None or self.average_decay is None
        self.require("copy_every", alone, "None while optimizer.average_decay is set")

    @property
    def has_target(self) -> bool:
        return self.average_decay is not None or self.copy_every is not None

    @classmethod
    def plain(cls, **changes: Any) -> "Optimizer":
        """Returns one that takes no gin binding, for an update that is not the network's."""
        return cls(**{**{f.name: f.default for f in dataclasses.fields(cls)}, **changes})


class Update(NamedTuple):
    """A loss, its variables, an optimizer and a period.

    Attributes:
      loss: Builds the named terms, whose means are summed. What it builds runs only when it is due.
      variables: The scopes to train. None takes all that no other update names.
      optimizer: None takes the round's.
      period: It is due on every n-th step, counted from 1.
    """

    loss: Callable[[], Mapping[str, tf.Tensor]]
    variables: Optional[Sequence[str]] = None
    optimizer: Optional[Optimizer] = None
    period: int = 1


class TrainOp(NamedTuple):
    """One training step.

    Attributes:
      op: Takes the step, and counts it.
      loss: The first update's, or 0 when it is not due.
      curves: Scalars to plot. One whose update was not due is NaN.
      watched: What must be finite, in the order in which it is computed.
    """

    op: tf.Operation
    loss: tf.Tensor
    curves: Dict[str, tf.Tensor]
    watched: Dict[str, tf.Tensor]


def build(
    updates: Sequence[Update],
    options: Optimizer,
    steps: int,
    rate_factors: Sequence[Tuple[int, float]] = (),
    target: Optional[TargetCopy] = None,
) -> TrainOp:
    """Chains the updates, so that each sees the weights that the one before has left.

    Args:
      updates: In order.
      options: The round's optimizer.
      steps: The length of the schedule.
      rate_factors: (first step, factor) pairs. The last one that has begun scales the rate.
      target: Follows the weights at the end of the step.
    """
    global_step = tf.train.get_global_step()
    step = global_step.read_value()
    named = [scope for update in updates for scope in update.variables or ()]
    # The statistics of a forward pass that the updates share move on every step.
    done = list(tf.get_collection(tf.GraphKeys.UPDATE_OPS)) if options.learning_rate else []
    totals, curves, watched = [], {}, {}
    for number, update in enumerate(updates):
        own = update.optimizer or options
        rate = _learning_rate(own, tf.cast(step, tf.float32), steps, rate_factors)
        due = tf.equal((step + 1) % update.period, 0)
        with tf.control_dependencies(done if number else []):
            found = _when(due, update.period, functools.partial(_take, update, own, rate, named))
        done = [*done, *found.values()]
        terms = {name: value for name, value in found.items() if name.startswith("loss/")}
        totals.append(tf.add_n(list(terms.values())))
        shown = {} if number else {"loss": totals[0], "learning_rate": rate}
        shown.update(terms if len(terms) > 1 or len(updates) > 1 else {})
        curves.update({name: tf.where(due, value, np.nan) for name, value in shown.items()})
        watched.update(found)
    done += [target.follow(step, done)] if target else []
    with tf.control_dependencies(done):
        return TrainOp(global_step.assign_add(1, read_value=False), totals[0], curves, watched)


def _when(
    due: tf.Tensor, period: int, take: Callable[[], Dict[str, tf.Tensor]]
) -> Dict[str, tf.Tensor]:
    if period == 1:
        return take()
    names: List[str] = []

    def if_due() -> List[tf.Tensor]:
        found = take()
        names.extend(found)
        return list(found.values())

    values = tf.cond(due, if_due, lambda: [tf.zeros([]) for _ in names], strict=True)
    return dict(zip(names, values))


def _take(
    update: Update, options: Optimizer, rate: tf.Tensor, named: Sequence[str]
) -> Dict[str, tf.Tensor]:
    """Returns each term and each gradient's sum, as scalars that wait for the change."""
    shared = len(tf.get_collection(tf.GraphKeys.UPDATE_OPS))
    found = {f"loss/{name}": tf.reduce_mean(term) for name, term in update.loss().items()}
    scopes = tuple(f"{scope}/" for scope in update.variables or named)
    variables = [
        variable
        for variable in tf.trainable_variables()
        if f"{variable.op.name}/".startswith(scopes) == bool(update.variables)
    ]
    gradients = tf.gradients(tf.add_n(list(found.values())), variables)
    pairs = [(tf.convert_to_tensor(g), v) for g, v in zip(gradients, variables) if g is not None]
    if not pairs:
        raise errors.InputError(
            f"The loss of {', '.join(found)} depends on no variable in "
            f"{update.variables or 'the network'}. Check the Update's scopes."
        )
    found.update({f"gradient of {v.op.name}": tf.reduce_sum(g) for g, v in reversed(pairs)})
    if options.clip_norm is not None:
        clipped, _ = tf.clip_by_global_norm([gradient for gradient, _ in pairs], options.clip_norm)
        pairs = [(gradient, variable) for gradient, (_, variable) in zip(clipped, pairs)]
    changes = tf.get_collection(tf.GraphKeys.UPDATE_OPS)[shared:] if options.learning_rate else []
    for in_backbone, share in ((True, options.backbone_rate), (False, 1.0)):
        group = [
            pair
            for pair in pairs
            if pair[1].op.name.startswith(f"{network.BACKBONE}/") == in_backbone
        ]
        if group:
            changes.append(_apply(options, rate * share, group))
    with tf.control_dependencies([tf.group(changes)]):
        return {name: tf.identity(value) for name, value in found.items()}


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
