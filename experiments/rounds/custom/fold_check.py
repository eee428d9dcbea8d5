"""Refuses folds that a user's training ignores, as their scores would be no cross-validation."""

import contextlib
import hashlib
from typing import List

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.custom import functions, user_code
from naive_student.estimators.training import graph_queries
from naive_student.experiments.rounds.custom.round_code import RoundCode

_TRAIN = tf.estimator.ModeKeys.TRAIN


def check(code: RoundCode, config: tf.estimator.RunConfig) -> None:
    """Raises InputError unless training looks `params['fold']` up, and then does something else."""
    first, last = (
        functions.Functions(code.functions.model_fn, {**code.functions.params, "fold": fold})
        for fold in (0, code.functions.params["folds"] - 1)
    )
    contents = [_graph_contents(code, one, config) for one in (first, last)]
    if "fold" not in first.keys_read or contents[0] == contents[1]:
        raise errors.InputError(
            f"{user_code.definition_of(code.options.train_input_fn)}: training does not depend on "
            "params['fold'], so every fold would learn from the same data. Leave that fold's "
            "examples out here, and give them in eval_input_fn. Or else remove sweep.folds and "
            "dataset.folds."
        )


def _graph_contents(
    code: RoundCode, of_fold: functions.Functions, config: tf.estimator.RunConfig
) -> List[str]:
    """Lists the ops of a fold's TRAIN graph with their constants. Their names may differ anyway."""
    assert code.options.train_input_fn is not None
    with tf.Graph().as_default() as graph:
        tf.train.create_global_step()
        batches = of_fold.call_input_fn(
            code.options.train_input_fn, _TRAIN, config, 0, of_fold.keys_read
        )
        iterator = functions.is_dataset(batches) and tf.data.make_initializable_iterator(batches)
        batch = functions.features_and_labels(iterator.get_next() if iterator else batches)
        has_queues = bool(tf.get_collection(tf.GraphKeys.QUEUE_RUNNERS))
        if "fold" not in of_fold.keys_read and not has_queues and _runs_python(graph):
            # A generator looks it up only as it starts.
            session = tf.Session(config=code.plan.session_config())
            with session, contextlib.suppress(tf.errors.OpError):
                session.run([tf.tables_initializer(), iterator.initializer if iterator else []])
                session.run(graph_queries.ops_that_draw(batch))
        of_fold.call_model_fn(*batch, _TRAIN, config)
    if has_queues or _runs_python(graph):  # Then the graph need not show what the fold changes.
        return [str(of_fold.params["fold"])]
    return sorted(
        hashlib.sha256(node.attr["value"].SerializeToString()).hexdigest() + node.op
        for node in _nodes(graph)
    )


def _runs_python(graph: tf.Graph) -> bool:
    return any(node.op in graph_queries.PYTHON_OPS for node in _nodes(graph))


def _nodes(graph: tf.Graph) -> List[tf.NodeDef]:
    graph_def = graph.as_graph_def()
    inner = [node for function in graph_def.library.function for node in function.node_def]
    return [*graph_def.node, *inner]
