"""How losses change the weights: one update, or several that alternate."""

from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student import errors
from naive_student.compat import tf
from naive_student.estimators.distribution import replicas
from naive_student.estimators.networks import layers
from naive_student.estimators.training import optimizers
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.estimators.training.target_copy import TargetCopy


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
      present: [replicas]: whether each has had a part in the step.
    """

    op: tf.Operation
    loss: tf.Tensor
    curves: Dict[str, tf.Tensor]
    watched: Dict[str, tf.Tensor]
    present: tf.Tensor


def build(
    updates: Sequence[Update],
    options: Optimizer,
    steps: int,
    rate_factors: Sequence[Tuple[int, float]] = (),
    target: Optional[TargetCopy] = None,
    outputs: Optional[Mapping[str, tf.Tensor]] = None,
) -> TrainOp:
    """Chains the updates, so that each sees the weights that the one before has left.

    Args:
      updates: In order.
      options: The round's optimizer.
      steps: The length of the schedule.
      rate_factors: (first step, factor) pairs. The last one that has begun scales the rate.
      target: Follows the weights at the end of the step.
      outputs: The network's, to be watched too.
    """
    replica, global_step = replicas.current(), tf.train.get_global_step()
    step = global_step.read_value()
    named = [scope for update in updates for scope in update.variables or ()]
    scale = options.loss_scale if options.mixed_precision else 1
    # The statistics of a forward pass that the updates share move on every step.
    done = list(tf.get_collection(tf.GraphKeys.UPDATE_OPS)) if options.learning_rate else []
    statistics = replica.take_statistics()[: None if options.learning_rate else 0]
    totals, curves, watched = [], {}, {}
    for number, update in enumerate(updates):
        own = update.optimizer or options
        rate = optimizers.learning_rate(own, tf.cast(step, tf.float32), steps, rate_factors)
        due = tf.equal((step + 1) % update.period, 0)
        with tf.control_dependencies(done if number else []):
            found = _take(update, own, rate, named, due, scale)
        done = [*done, *found.values()]
        terms = {name: value for name, value in found.items() if name.startswith("loss/")}
        totals.append(tf.add_n(list(terms.values())))
        shown = {} if number else {"loss": totals[0], "learning_rate": rate}
        shown.update(terms if len(terms) > 1 or len(updates) > 1 else {})
        curves.update({name: tf.where(due, value, np.nan) for name, value in shown.items()})
        watched.update(found)

    def end(measured: Sequence[Any], _: Any) -> tf.Operation:
        moved = _follow(statistics, measured)
        with tf.control_dependencies([target.follow(step, [moved]) if target else moved]):
            return replicas.current().alter(
                global_step, lambda copy: copy.assign_add(1, read_value=False)
            )

    sums = {
        f"output {name}": tf.reduce_sum(tf.cast(output, tf.float32))
        for name, output in (outputs or {}).items()
    }
    with tf.control_dependencies([*done, step]):
        others = [tf.one_hot(replica.index, replica.count), *sums.values()]
        means = replica.mean(
            [*others, *(value for value, _ in statistics)],
            [*[global_step] * len(others), *(moving for _, moving in statistics)],
        )
        op = replica.once(end, means[len(others) :], means[:1])
    watched = {**dict(zip(sums, means[1:])), **watched}
    return TrainOp(op, totals[0], curves, watched, means[0] > 0)


class _Measured(NamedTuple):
    """What one replica's share of the batch says about an update."""

    terms: Dict[str, tf.Tensor]
    gradients: replicas.Pairs
    statistics: replicas.Pairs


def _measure(update: Update, named: Sequence[str], scale: float, frozen: bool) -> _Measured:
    collected = tf.get_collection_ref(tf.GraphKeys.UPDATE_OPS)
    shared = len(collected)
    terms = {f"loss/{name}": tf.reduce_mean(term) for name, term in update.loss().items()}
    own, statistics = collected[shared:], replicas.current().take_statistics()
    del collected[shared:]
    scopes = tuple(f"{scope}/" for scope in update.variables or named)
    variables = [
        variable
        for variable in tf.trainable_variables()
        if f"{variable.op.name}/".startswith(scopes) == bool(update.variables)
    ]
    gradients = tf.gradients(tf.add_n(list(terms.values())), variables, float(scale))
    pairs = [(tf.convert_to_tensor(g), v) for g, v in zip(gradients, variables) if g is not None]
    if not pairs:
        raise errors.InputError(
            f"The loss of {', '.join(terms)} depends on no variable in "
            f"{update.variables or 'the network'}. Check the Update's scopes."
        )
    for gradient, variable in pairs:
        gradient.set_shape(variable.shape)
    with tf.control_dependencies([] if frozen else own):
        terms = {name: tf.identity(value) for name, value in terms.items()}
    pairs = pairs if scale == 1 else [(gradient / scale, variable) for gradient, variable in pairs]
    return _Measured(terms, pairs, [] if frozen else statistics)


def _take(
    update: Update,
    options: Optimizer,
    rate: tf.Tensor,
    named: Sequence[str],
    due: tf.Tensor,
    scale: float,
) -> Dict[str, tf.Tensor]:
    """Returns each term and each gradient's sum, as scalars that wait for the change.

    Replicas cannot meet within a condition, so there is one before they do and one after.
    """
    replica, built = replicas.current(), []

    def measure() -> List[tf.Tensor]:
        built.append(_measure(update, named, scale, not options.learning_rate))
        return flat()

    def flat() -> List[tf.Tensor]:
        terms, gradients, statistics = built[0]
        return [*terms.values(), *(value for value, _ in (*gradients, *statistics))]

    def nothing() -> List[tf.Tensor]:
        return [tf.zeros(value.shape) for value in flat()]

    always = update.period == 1
    values = measure() if always else tf.cond(due, measure, nothing, strict=True, name="if_due")
    terms, pairs, statistics = built[0]
    variables = [variable for _, variable in pairs]
    homes = [*[variables[0]] * len(terms), *variables, *(moving for _, moving in statistics)]
    means = iter(replica.mean(values, homes))
    found = {name: next(means) for name in terms}
    gradients = [next(means) for _ in variables]
    for gradient, variable in zip(gradients[::-1], variables[::-1]):
        with tf.colocate_with(gradient):
            found[f"gradient of {variable.op.name}"] = tf.reduce_sum(gradient)
    if options.clip_norm is not None:
        gradients, _ = tf.clip_by_global_norm(gradients, options.clip_norm)

    def change(gradients: Sequence[Any], measured: Sequence[Any]) -> tf.Operation:
        def make() -> tf.Operation:
            applied = optimizers.apply(options, rate, list(zip(gradients, variables)))
            return tf.group(applied, _follow(statistics, measured))

        return make() if always else tf.cond(due, make, tf.no_op)

    with tf.control_dependencies([replica.once(change, gradients, list(means))]):
        return {name: tf.identity(value) for name, value in found.items()}


def _follow(statistics: replicas.Pairs, means: Sequence[Any]) -> tf.Operation:
    alter = replicas.current().alter
    return tf.group([alter(pair[1], layers.follow, mean) for pair, mean in zip(statistics, means)])
