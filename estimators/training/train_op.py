"""`build_train_op` and `TargetNetwork`: periodic updates and a target copy, for any `model_fn`."""

import contextlib
import threading
from typing import Any, Callable, Dict, Iterator, List, Mapping, Optional, Sequence, Tuple, Union

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.distribution import base
from naive_student.estimators.networks import layers
from naive_student.estimators.training import graph_queries, target_copy
from naive_student.estimators.training import updates as updates_lib
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.estimators.training.updates import TrainOp, Update

_thread_state = threading.local()


class TargetNetwork(target_copy.TargetCopy):
    """A second set of weights that follows the first, as in Q-learning or a mean teacher.

    Make it once the network has been built. It starts equal to that, also after a warm start.
    """

    def __init__(
        self,
        variables: Union[str, Sequence[str], None] = None,
        *,
        every: Optional[int] = None,
        decay: Optional[float] = None,
    ) -> None:
        """Creates the copies, each named after its source with '/average' at the end.

        Args:
          variables: The scopes to copy. None takes every float variable that there is so far.
          every: Renews the copy after every n-th step.
          decay: Or else keeps a moving average with this decay.
        """
        is_periodic = decay is None and every is not None and every >= 1
        is_average = every is None and decay is not None and 0 < decay < 1
        if not (is_periodic or is_average):
            raise errors.InputError(
                "TargetNetwork takes either `every`, of 1 or more, or a `decay` between 0 and 1."
            )
        self._decay, self._every = decay, every
        scopes = tuple(f"{scope}/" for scope in _as_scopes(variables) or ()) or ""
        self._sources = [
            source
            for source in tf.global_variables()
            if source.dtype.is_floating
            and f"{source.op.name}/".startswith(scopes)
            and not source.op.name.endswith(target_copy.SUFFIX)
        ]
        if not self._sources:
            raise errors.InputError(
                f"TargetNetwork finds no variable in {variables or 'the graph'}. Build the network "
                "first, and check the scopes."
            )
        with tf.init_scope(), tf.name_scope(None):
            self._copies = {
                source.op.name: tf.Variable(
                    _value_once_initialized(source),
                    name=source.op.name + target_copy.SUFFIX,
                    trainable=False,
                )
                for source in self._sources
            }

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Within it, building the network again gives it the copy's weights.

        `tf.get_variable` and `tf.layers` find them by name. New Keras layers take them in order.
        """
        unused = dict(self._copies)

        def by_name(getter: Callable, name: str, **_: Any) -> tf.Variable:
            if name not in self._copies:
                raise errors.InputError(
                    f"TargetNetwork has no copy of {name}. Give the network the same variable "
                    f"names both times. {errors.suggest(name, self._copies)}"
                )
            unused.pop(name, None)
            return self._copies[name]

        def in_order(create: Callable, **options: Any) -> tf.Variable:
            copy = unused.pop(next(iter(unused)), None) if unused else None
            if copy is None or not copy.shape.is_compatible_with(options.get("shape")):
                raise errors.InputError(
                    f"TargetNetwork has no copy that fits {options.get('name')}. Build the same "
                    "layers in the same order both times."
                )
            return copy

        with layers.custom_getter_scope(by_name), tf.variable_creator_scope(in_order):
            yield
        if len(unused) == len(self._copies):
            raise errors.InputError(
                "Nothing within TargetNetwork.scope() has taken the copy's weights. A Keras layer "
                "keeps those that it has, so make new layers there."
            )


def build_train_op(
    updates: Sequence[Update],
    steps: int,
    optimizer: Optional[Optimizer] = None,
    target: Optional[TargetNetwork] = None,
) -> TrainOp:
    """Builds one training step from updates that each have a loss, variables and a period.

    The step also moves batch norm's averages, and increments the global step. In a round, a
    rollback lowers its learning rates, and synchronous workers average its gradients.

    Args:
      updates: In the order in which they run. A loss may be one tensor in place of named terms,
        and may be given itself in place of a function. It is then computed on every step.
      steps: The length of the learning rate's schedule, usually `params['steps']`.
      optimizer: For the updates that have none of their own. None takes gin's `optimizer.*`.
      target: Follows the weights at the end of each step.

    Returns:
      `op`, for the EstimatorSpec's `train_op`, and `loss`: the first update's, or 0 on a step
      when that is not due.
    """
    if not updates or any(update.period < 1 for update in updates):
        raise errors.InputError("build_train_op needs Updates, each with a period of 1 or more.")
    tf.train.get_or_create_global_step()
    _list_batch_norm_updates(tf.get_default_graph().get_operations())
    train = updates_lib.build(
        [_normalized(update, index) for index, update in enumerate(updates)],
        optimizer or Optimizer(),
        steps,
        getattr(_thread_state, "rate_factors", ()),
        target,
        shares_tensors=True,
    )
    getattr(_thread_state, "built", []).append(train)
    return train


@contextlib.contextmanager
def recording(rate_factors: Sequence[Tuple[int, float]] = ()) -> Iterator[List[TrainOp]]:
    """Yields a list that gets whatever `build_train_op` returns on this thread within the block.

    Args:
      rate_factors: The cuts to their learning rates, as (first step, factor).
    """
    _thread_state.rate_factors, _thread_state.built = rate_factors, []
    try:
        yield _thread_state.built
    finally:
        del _thread_state.rate_factors, _thread_state.built


def _value_once_initialized(variable: tf.Variable) -> tf.Tensor:
    """Stands in for `Variable.initialized_value`, which TF 2.15's resource variables lack."""
    return tf.cond(
        tf.is_variable_initialized(variable), variable.read_value, lambda: variable.initial_value
    )


def _as_scopes(variables: Union[str, Sequence[str], None]) -> Optional[List[str]]:
    """Takes a scope, several, or the variables themselves."""
    if variables is None:
        return None
    listed: Sequence[Any] = [variables] if isinstance(variables, str) else variables
    return [entry.rstrip("/") if isinstance(entry, str) else entry.op.name for entry in listed]


def _normalized(update: Update, index: int) -> Update:
    """Returns the update with scopes as a list, and with a function that gives named terms."""

    def named_terms() -> Dict[str, tf.Tensor]:
        graph = tf.get_default_graph()
        op_count = len(graph.get_operations())
        terms = update.loss() if callable(update.loss) else update.loss
        _list_batch_norm_updates(graph.get_operations()[op_count:])
        terms = terms if isinstance(terms, Mapping) else {f"update_{index}": terms}
        # Workers replace each mean by the whole batch's, and all that reads the term must get that.
        return {name: tf.identity(tf.reduce_mean(term)) for name, term in terms.items()}

    return update._replace(loss=named_terms, variables=_as_scopes(update.variables))


def _list_batch_norm_updates(ops: Sequence[tf.Operation]) -> None:
    """Adds those of Keras layers to UPDATE_OPS, where `tf.layers` puts its own."""
    listed = graph_queries.ancestors(tf.get_collection(tf.GraphKeys.UPDATE_OPS))
    for op in graph_queries.batch_norm_updates(ops):
        if op not in listed:
            tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, op)
    if not base.current_replica().owns_variables:
        tf.get_default_graph().clear_collection(tf.GraphKeys.UPDATE_OPS)
