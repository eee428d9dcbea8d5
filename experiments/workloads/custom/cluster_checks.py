"""Refuses, with the reason, a user's `model_fn` that synchronous workers cannot run."""

from pathlib import Path
from typing import Any

import gin

from naive_student import errors, user_code
from naive_student.compat import tf
from naive_student.estimators.custom import functions
from naive_student.estimators.custom.train_input import TrainInput
from naive_student.estimators.custom.train_spec import TrainSpecBuilder
from naive_student.estimators.distribution import mirrored
from naive_student.estimators.training import graph_queries
from naive_student.experiments.planning import cluster
from naive_student.experiments.workloads.custom.round_code import RoundCode

_ASYNC = "ps_async.gin runs any model_fn."
_HELPER = "Build the train_op with naive_student.build_train_op"


def check(code: RoundCode, mode: str, uses_helper: bool, scratch: Path) -> None:
    """Raises InputError unless the round can train in a cluster of this mode."""
    place, workers = (
        user_code.definition_of(code.functions.model_fn),
        code.functions.params["workers"],
    )
    if mode not in (cluster.ALL_REDUCE, cluster.PS_SYNC):
        return
    if code.plan.round.batch_size < workers:
        raise errors.InputError(
            f"{workers} workers share each batch, and Round.batch_size is "
            f"{code.plan.round.batch_size}. Raise it, or use fewer workers."
        )
    if mode == cluster.PS_SYNC and not uses_helper:
        raise errors.InputError(
            f"{place}: ps_sync cannot run this train_op, as each worker would apply its own "
            f"gradients before they are averaged. {_HELPER}, or use all_reduce.gin for a stock "
            f"optimizer. {_ASYNC}"
        )
    if mode == cluster.ALL_REDUCE:
        try:
            _build_mirrored(code, tf.estimator.RunConfig(str(scratch), code.plan.seed))
        except errors.InputError as error:
            raise errors.InputError(f"all_reduce cannot run this. {error.text} {_ASYNC}") from error


def _build_mirrored(code: RoundCode, config: tf.estimator.RunConfig) -> None:
    """Builds the TRAIN graph under a strategy of one device, which is as strict as any other."""
    input_fn, plan = code.options.train_input_fn, code.plan
    assert input_fn is not None
    distribution = mirrored.Devices(plan.round.batch_size, names=["/cpu:0"])
    train_input = TrainInput(code.functions, input_fn, 0, plan.steps, lambda step: step)
    builder = TrainSpecBuilder(code.functions, plan.steps, distribution=distribution)

    def replica_fn(features: Any, labels: Any) -> None:
        with gin.config_scope(plan.scope):
            builder.build(train_input, features, labels, config)

    with tf.Graph().as_default() as graph:
        batches = train_input(config)
        if not functions.is_dataset(batches):
            raise errors.InputError(
                f"{user_code.definition_of(input_fn)}: TensorFlow's strategy needs a Dataset, and "
                "this returns tensors. Return the Dataset."
            )
        batch = functions.features_and_labels(batches)
        strategy = tf.distribute.MirroredStrategy(distribution.names)
        with strategy.scope():
            tf.train.create_global_step()
            strategy.extended.call_for_each_replica(replica_fn, batch)
        if builder.uses_helper:
            return
        applied = [op for op in graph.get_operations() if "Apply" in op.type]
        place = user_code.definition_of(code.functions.model_fn)
        if not applied and not tf.get_collection(tf.GraphKeys.TRAIN_OP):
            raise errors.InputError(
                f"{place}: no optimizer changes the variables, so there are no gradients to "
                f"average. {_HELPER}, or with a stock optimizer."
            )
        if any(map(graph_queries.is_conditional, applied)):
            raise errors.InputError(
                f"{place}: an optimizer runs within a tf.cond, where workers cannot exchange "
                f"gradients. {_HELPER}, whose updates have periods."
            )
