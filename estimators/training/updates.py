"""Builds the `train_op` from one update or several that alternate, on one or more replicas."""

import functools
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.distribution import base
from naive_student.estimators.networks import layers
from naive_student.estimators.training import optimizers
from naive_student.estimators.training.target_copy import TargetCopy


class Update(NamedTuple):
    """One optimizer step: a loss, the variables that it trains, and how often it runs.

    Attributes:
      loss: Takes no argument, and returns named float32 terms of any shape, usually [N]. The loss
        is the sum of their means. The ops that it builds run only when the update is due.
      variables: The variable scopes to train, such as ['backbone']. None trains all variables
        that no other update names.
      optimizer: None takes the round's. `Optimizer.plain` makes another.
      period: It is due on every n-th step, counted from 1.
    """

    loss: Callable[[], Mapping[str, tf.Tensor]]
    variables: Optional[Sequence[str]] = None
    optimizer: Optional[optimizers.Optimizer] = None
    period: int = 1


class TrainOp(NamedTuple):
    """One training step, and the tensors that hooks read from it.

    Attributes:
      op: Runs the updates that are due, and increments the global step.
      loss: The first update's, or 0 when it is not due.
      scalars: For TensorBoard. One whose update was not due is NaN.
      must_be_finite: Scalars for the NaN guard, in the order in which they are computed.
      participants: bool [replicas]: whether each has had a part in the step.
    """

    op: tf.Operation
    loss: tf.Tensor
    scalars: Dict[str, tf.Tensor]
    must_be_finite: Dict[str, tf.Tensor]
    participants: tf.Tensor


def build(
    updates: Sequence[Update],
    round_optimizer: optimizers.Optimizer,
    steps: int,
    rate_factors: Sequence[Tuple[int, float]] = (),
    target: Optional[TargetCopy] = None,
    outputs: Optional[Mapping[str, tf.Tensor]] = None,
    shares_tensors: bool = False,
) -> TrainOp:
    """Chains the updates, so that each sees the weights that the one before has left.

    Args:
      updates: In order.
      round_optimizer: For the updates that have none of their own.
      steps: The length of the learning rate's schedule.
      rate_factors: (first step, factor) pairs. The last one that has begun scales the rate.
      target: The target copy, to update at the end of the step.
      outputs: The network's, which must be finite too.
      shares_tensors: Whether a periodic loss may need gradients through tensors that it has not
        built itself. From within its `tf.cond`, TensorFlow would drop those without a word.

    Returns:
      The step of the current replica.

    Raises:
      InputError: If a loss depends on none of its update's variables.
    """
    replica, global_step = base.current_replica(), tf.train.get_global_step()
    step = global_step.read_value()
    named_scopes = [scope for update in updates for scope in update.variables or ()]
    loss_scale = round_optimizer.loss_scale if round_optimizer.mixed_precision else 1
    # Batch norm in a forward pass that the updates share moves its averages on every step.
    earlier_ops = list(tf.get_collection(tf.GraphKeys.UPDATE_OPS))
    statistics = replica.pop_batch_statistics()
    if not round_optimizer.learning_rate:
        earlier_ops, statistics = [], []
    losses, scalars, must_be_finite = [], {}, {}
    for index, update in enumerate(updates):
        optimizer = update.optimizer or round_optimizer
        rate = optimizers.learning_rate(optimizer, tf.cast(step, tf.float32), steps, rate_factors)
        is_due = tf.equal((step + 1) % update.period, 0)
        with tf.control_dependencies(earlier_ops if index else []):
            results = _run_update(
                update, optimizer, rate, named_scopes, is_due, loss_scale, shares_tensors
            )
        earlier_ops = [*earlier_ops, *results.values()]
        terms = {name: value for name, value in results.items() if name.startswith("loss/")}
        losses.append(tf.add_n(list(terms.values())))
        plotted = {} if index else {"loss": losses[0], "learning_rate": rate}
        if len(terms) > 1 or len(updates) > 1:
            plotted.update(terms)
        scalars.update({name: tf.where(is_due, value, np.nan) for name, value in plotted.items()})
        must_be_finite.update(results)

    def end_step(mean_statistics: Sequence[Any], _: Any) -> tf.Operation:
        averaged = _update_moving_averages(statistics, mean_statistics)
        with tf.control_dependencies([target.follow(step, [averaged]) if target else averaged]):
            return base.current_replica().update_variable(
                global_step, lambda copy: copy.assign_add(1, read_value=False)
            )

    output_sums = {
        f"output {name}": tf.reduce_sum(tf.cast(output, tf.float32))
        for name, output in (outputs or {}).items()
    }
    with tf.control_dependencies([*earlier_ops, step]):
        for_hooks = [tf.one_hot(replica.index, replica.count), *output_sums.values()]
        batch_shares, *means = replica.mean(
            [*for_hooks, *(value for value, _ in statistics)],
            [*[global_step] * len(for_hooks), *(average for _, average in statistics)],
        )
        op = replica.run_once(end_step, means[len(output_sums) :], [batch_shares])
    must_be_finite = {**dict(zip(output_sums, means)), **must_be_finite}
    return TrainOp(op, losses[0], scalars, must_be_finite, batch_shares > 0)


class _ReplicaResult(NamedTuple):
    """What one replica computes for an update, from its share of the batch."""

    terms: Dict[str, tf.Tensor]
    grads_and_vars: base.ValuesAndVariables
    statistics: base.ValuesAndVariables


def _compute_gradients(
    update: Update, named_scopes: Sequence[str], loss_scale: float, is_frozen: bool
) -> _ReplicaResult:
    """Builds an update's loss and gradients. Batch norm within that loss belongs to the update."""
    collection = tf.get_collection_ref(tf.GraphKeys.UPDATE_OPS)
    count_before = len(collection)
    terms = {f"loss/{name}": tf.reduce_mean(term) for name, term in update.loss().items()}
    batch_norm_ops = collection[count_before:]
    del collection[count_before:]
    statistics = base.current_replica().pop_batch_statistics()
    if is_frozen:
        batch_norm_ops, statistics = [], []
    # Those inside the update's own scopes, or if it has none, those outside all named scopes.
    scopes = tuple(f"{scope}/" for scope in update.variables or named_scopes)
    variables = [
        variable
        for variable in tf.trainable_variables()
        if f"{variable.op.name}/".startswith(scopes) == bool(update.variables)
    ]
    loss = tf.add_n(list(terms.values()))
    gradients = base.current_replica().gradients(loss, variables, float(loss_scale))
    pairs = [(tf.convert_to_tensor(g), v) for g, v in zip(gradients, variables) if g is not None]
    if not pairs:
        raise errors.InputError(
            f"The loss of {', '.join(terms)} depends on no variable in "
            f"{update.variables or 'the network'}. Check the Update's scopes."
        )
    for gradient, variable in pairs:
        gradient.set_shape(variable.shape)
    with tf.control_dependencies(batch_norm_ops):
        terms = {name: tf.identity(value) for name, value in terms.items()}
    if loss_scale != 1:
        pairs = [(gradient / loss_scale, variable) for gradient, variable in pairs]
    return _ReplicaResult(terms, pairs, statistics)


def _terms_if_due(
    loss: Callable[[], Mapping[str, tf.Tensor]], is_due: tf.Tensor
) -> Dict[str, tf.Tensor]:
    """Builds a loss and its batch norm in a `tf.cond`, and returns its terms' means, or zeros."""
    collection = tf.get_collection_ref(tf.GraphKeys.UPDATE_OPS)
    means: Dict[str, tf.Tensor] = {}

    def compute() -> List[tf.Tensor]:
        count_before = len(collection)
        terms = loss()
        with tf.control_dependencies(collection[count_before:]):
            means.update({name: tf.identity(tf.reduce_mean(term)) for name, term in terms.items()})
        del collection[count_before:]
        return list(means.values())

    def zeros() -> List[tf.Tensor]:
        return [tf.zeros([], mean.dtype) for mean in means.values()]

    values = tf.cond(is_due, compute, zeros, strict=True, name="if_due")
    return dict(zip(means, values))


def _run_update(
    update: Update,
    optimizer: optimizers.Optimizer,
    rate: tf.Tensor,
    named_scopes: Sequence[str],
    is_due: tf.Tensor,
    loss_scale: float,
    shares_tensors: bool,
) -> Dict[str, tf.Tensor]:
    """Returns each term and each gradient's sum, as scalars that wait for the update.

    Replicas cannot communicate within a `tf.cond`, so there is one before they do and one after.
    """
    replica = base.current_replica()
    result: _ReplicaResult

    def compute() -> List[tf.Tensor]:
        nonlocal result
        result = _compute_gradients(update, named_scopes, loss_scale, not optimizer.learning_rate)
        return flat_result()

    def flat_result() -> List[tf.Tensor]:
        pairs = [*result.grads_and_vars, *result.statistics]
        return [*result.terms.values(), *(value for value, _ in pairs)]

    def zeros() -> List[tf.Tensor]:
        return [tf.zeros(value.shape) for value in flat_result()]

    always = update.period == 1
    if shares_tensors and not always:
        update = update._replace(loss=functools.partial(_terms_if_due, update.loss, is_due))
    if always or shares_tensors:
        values = compute()
    else:
        values = tf.cond(is_due, compute, zeros, strict=True, name="if_due")
    terms, grads_and_vars, statistics = result
    variables = [variable for _, variable in grads_and_vars]
    owners = [*[variables[0]] * len(terms), *variables, *(average for _, average in statistics)]
    means = iter(replica.mean(values, owners))
    scalars = {name: next(means) for name in terms}
    gradients = [next(means) for _ in variables]
    # From the last layer to the first, the order in which they are computed.
    for gradient, variable in zip(gradients[::-1], variables[::-1]):
        with tf.colocate_with(gradient):
            scalars[f"gradient of {variable.op.name}"] = tf.reduce_sum(gradient)
    if optimizer.clip_norm is not None:
        gradients, _ = tf.clip_by_global_norm(gradients, optimizer.clip_norm)

    def apply_if_due(gradients: Sequence[Any], mean_statistics: Sequence[Any]) -> tf.Operation:
        def apply() -> tf.Operation:
            applied = optimizers.apply_gradients(optimizer, rate, list(zip(gradients, variables)))
            return tf.group(applied, _update_moving_averages(statistics, mean_statistics))

        return apply() if always else tf.cond(is_due, apply, tf.no_op)

    with tf.control_dependencies([replica.run_once(apply_if_due, gradients, list(means))]):
        return {name: tf.identity(value) for name, value in scalars.items()}


def _update_moving_averages(
    statistics: base.ValuesAndVariables, means: Sequence[Any]
) -> tf.Operation:
    """Moves batch norm's averages towards the replicas' mean statistics."""
    update_ops = [
        base.current_replica().update_variable(average, layers.update_moving_average, mean)
        for (_, average), mean in zip(statistics, means)
    ]
    return tf.group(update_ops)
