"""Finds out whether synchronous workers can share the batches of a user's `model_fn`."""

from pathlib import Path
from typing import Optional

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.custom import functions, user_code
from naive_student.estimators.custom.train_input import TrainInput
from naive_student.estimators.custom.train_spec import TrainSpecBuilder
from naive_student.estimators.custom.whole_batch import CannotShare
from naive_student.estimators.distribution import parameter_servers
from naive_student.estimators.training import checkpoints, graph_queries
from naive_student.experiments.planning import cluster
from naive_student.experiments.rounds.custom.round_code import RoundCode

_ASYNC = "ps_async.gin runs any model_fn."


def obstacle(code: RoundCode, mode: str, uses_helper: bool, scratch: Path) -> Optional[str]:
    """Says why workers that share each batch would not get the weights of one process, if so.

    Raises:
      InputError: If a change of mode or of settings would let them.
    """
    place, workers = (
        user_code.definition_of(code.functions.model_fn),
        code.functions.params["workers"],
    )
    if mode not in (cluster.ALL_REDUCE, cluster.PS_SYNC):
        return None
    if code.plan.round.batch_size < workers:
        raise errors.InputError(
            f"{workers} workers share each batch, and Round.batch_size is "
            f"{code.plan.round.batch_size}. Raise it, or use fewer workers."
        )
    if mode == cluster.PS_SYNC and not uses_helper:
        raise errors.InputError(
            f"{place}: ps_sync cannot run this train_op, as each worker would apply its own "
            "gradients before they are averaged. Build the train_op with "
            f"naive_student.build_train_op, or use all_reduce.gin. {_ASYNC}"
        )
    input_fn, plan = code.options.train_input_fn, code.plan
    assert input_fn is not None
    config = tf.estimator.RunConfig(str(scratch), plan.seed)
    # Its graph can be built without a cluster, and the obstacles are the same in both modes.
    distribution = parameter_servers.Synchronous(plan.round.batch_size, 0, workers, 1)
    train_input = TrainInput(code.functions, input_fn, 0, plan.steps, lambda step: step)
    builder = TrainSpecBuilder(code.functions, plan.steps, distribution=distribution)
    with tf.Graph().as_default():
        tf.train.create_global_step()
        batches = train_input(config)
        if mode == cluster.ALL_REDUCE and not functions.is_dataset(batches):
            raise errors.InputError(
                f"{user_code.definition_of(input_fn)}: all_reduce needs a Dataset, and this "
                f"returns tensors. Return the Dataset. {_ASYNC}"
            )
        try:
            spec = builder.build(train_input, *functions.features_and_labels(batches), config)
        except CannotShare as error:
            return error.text
        except errors.InputError as error:  # The same code has built on whole batches.
            return f"it fails on a part of a batch ({error.text.rstrip('.')})"
        others = graph_queries.ancestors(
            [spec.train_op], up_to=graph_queries.ancestors(builder.helper_ops)
        )
        others.difference_update(graph_queries.batch_norm_updates(others))
        names = set(map(graph_queries.variable_of, graph_queries.variable_writes(others)))
    names.discard(checkpoints.GLOBAL_STEP)
    if mode == cluster.PS_SYNC and names:
        return f"each would change {min(names)} on the servers, outside build_train_op"
    return None
