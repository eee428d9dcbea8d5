"""What we need of TensorFlow that it offers no public way to.

pyproject.toml bounds its version. Check this file, and hooks/saver.py, before raising that bound.
"""

import contextlib
import functools
import importlib
import inspect
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

from naive_student.base.compat import tf


def stored_name_and_shape(variable: Any) -> Tuple[str, Tuple[int, ...]]:
    """Returns how a checkpoint lists a variable. One that is partitioned is stored whole."""
    whole = variable._save_slice_info
    if whole:
        return whole.full_name, tuple(map(int, whole.full_shape))
    return variable.op.name, tuple(variable.shape.as_list() if variable.shape.ndims else ())


def optimizer_steps(optimizer: Any) -> Tuple[Callable, Callable, Callable, Callable]:
    """Returns the parts of `apply_gradients`, which under a strategy would all-reduce once more.

    They are `create_slots(variables)`, `prepare()`, `apply_dense(gradient, variable)` and
    `finish(update_ops, name)`.
    """
    return (
        optimizer._create_slots,
        optimizer._prepare,
        optimizer._resource_apply_dense,
        optimizer._finish,
    )


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


# TensorFlow cannot be told how to combine workers' gradients, nor edit a graph, in any public way.


@contextlib.contextmanager
def outside_strategy() -> Iterator[None]:
    """Within a replica's function, has variables, losses and optimizers built as without it."""
    graph, scope = tf.get_default_graph(), tf.get_variable_scope()
    (step,) = tf.distribute.get_strategy().experimental_local_results(tf.train.get_global_step())
    with contextlib.ExitStack() as stack:
        stack.enter_context(_replaced(graph, "_distribution_strategy_stack", []))
        stack.enter_context(_replaced(graph, "_variable_creator_stack", []))
        stack.enter_context(_replaced(scope, "_custom_getter", None))
        steps = graph.get_collection_ref(tf.GraphKeys.GLOBAL_STEP)
        stack.callback(steps.__setitem__, 0, steps[0])
        steps[0] = step
        yield


@contextlib.contextmanager
def gradients_through(function: Callable) -> Iterator[Callable]:
    """Routes `tf.gradients` and `GradientTape`, and so every optimizer, through a function.

    Args:
      function: Takes the real `tf.gradients`, and that one's `ys`, `xs` and `grad_ys` as lists.

    Yields:
      The real `tf.gradients`.
    """
    module = importlib.import_module("tensorflow.python.ops.gradients_util")
    real = module._GradientsHelper

    def gradients(ys: Any, xs: Any, grad_ys: Any, *options: Any, **named_options: Any) -> List[Any]:
        ys = tf.nest.flatten(ys)
        return function(
            lambda *arguments: real(*arguments, *options, **named_options),
            ys,
            tf.nest.flatten(xs),
            [None] * len(ys) if grad_ys is None else tf.nest.flatten(grad_ys),
        )

    def tape_gradient(
        _: Any, target: Any, sources: Any, output_gradients: Any = None, **options: Any
    ) -> Any:
        flat = gradients(target, sources, output_gradients, **options)
        return tf.nest.pack_sequence_as(sources, flat)

    with _replaced(module, "_GradientsHelper", gradients):  # noqa: SIM117
        with _replaced(tf.GradientTape, "gradient", tape_gradient):
            yield real


def replace_input(op: tf.Operation, old: tf.Tensor, new: tf.Tensor) -> None:
    """Has an op take another tensor."""
    for index, tensor in enumerate(list(op.inputs)):
        if tensor is old:
            op._update_input(index, new)


@contextlib.contextmanager
def beside(op: tf.Operation) -> Iterator[None]:
    """Builds ops in the same branch of any `tf.cond` as `op`, and with no control dependency."""
    with tf.control_dependencies(None):  # noqa: SIM117
        with _replaced(op.graph, "_control_flow_context", op._get_control_flow_context()):
            yield


def conditions_around(op: tf.Operation) -> Iterator[Optional[tf.Tensor]]:
    """Yields the predicate of each `tf.cond` that an op lies in, and None for each loop."""
    context = op._get_control_flow_context()
    while context:
        yield context.pred if context.IsCondContext() else None
        context = context.outer_context


# An Estimator's `model_fn` property leaves its warm start behind, and does not say that it has one.


@contextlib.contextmanager
def model_fns_through(function: Callable) -> Iterator[None]:
    """Routes calls of any Estimator's `model_fn` to `function(estimator, model_fn, *arguments)`."""
    real = tf.estimator.Estimator._call_model_fn

    def call(estimator: Any, *arguments: Any) -> Any:
        return function(estimator, functools.partial(real, estimator), *arguments)

    with _replaced(tf.estimator.Estimator, "_call_model_fn", call):
        yield


def warm_start_of(estimator: Any) -> Any:
    """Returns an Estimator's WarmStartSettings, or None."""
    return estimator._warm_start_settings


def keras_weights_of(estimator: Any) -> Optional[List[Any]]:
    """Returns the variables of the model that `model_to_estimator` has made it from, if it has."""
    if not getattr(estimator._model_fn, "__qualname__", "").startswith("_create_keras_model_fn."):
        return None
    model = inspect.getclosurevars(estimator._model_fn).nonlocals["keras_model"]
    return model.weights if model.built else []


def has_keras_value(variable: Any) -> bool:
    """Whether Keras's session holds a value for a variable, as after `load_weights` or `fit`."""
    return hasattr(variable, "_keras_initialized")


def object_keys(prefix: str) -> Dict[str, str]:
    """Returns an object-based checkpoint's key for each variable, by the variable's name."""
    module = importlib.import_module("tensorflow.python.training.saver")
    return module.object_graph_key_mapping(prefix)
