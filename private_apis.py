"""Every use of another library's internals, where it offers no public way.

pyproject.toml bounds the versions of gin, TensorFlow and waitress. Check this file before raising
one of those bounds.
"""

import contextlib
import functools
import importlib
import inspect
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import gin
import waitress.channel
import waitress.task

from naive_student.compat import tf

# gin cannot list its configurables and constants, which we need to check names and suggest fixes.


def gin_configurables() -> List[Any]:
    """Returns gin's entry for each configurable: its name, selector, wrapped object and lists."""
    return [entry for _, entry in gin.config._REGISTRY.items()]


def gin_configurables_matching(name: str) -> List[Any]:
    """Returns the entries that a name, with or without parts of its module, could mean."""
    registry = gin.config._REGISTRY
    return [registry[selector] for selector in registry.matching_selectors(name)]


def shortest_gin_name(selector: str) -> str:
    """Returns the shortest spelling of a full selector that is not ambiguous."""
    return gin.config._REGISTRY.minimal_selector(selector)


def gin_name_of(class_or_function: Any) -> Optional[str]:
    """Returns the shortest name of a configurable, or None for anything else."""
    for entry in gin_configurables():
        if class_or_function is entry.wrapper or class_or_function is entry.wrapped:
            return shortest_gin_name(entry.selector)
    return None


def is_gin_constant(name: str) -> bool:
    """Whether Python code has defined the macro `name` with `gin.constant`."""
    return bool(gin.config._CONSTANTS.matching_selectors(name))


@contextlib.contextmanager
def gin_reregistration() -> Iterator[None]:
    """Lets a name be registered again. gin's `interactive_mode` would end a notebook's own."""
    previous, gin.config._INTERACTIVE_MODE = gin.config._INTERACTIVE_MODE, True
    try:
        yield
    finally:
        gin.config._INTERACTIVE_MODE = previous


def gin_wrapped_function(function: Any) -> Optional[Callable]:
    """Returns the function inside one of gin's wrappers, or None for anything else."""
    code = getattr(function, "__code__", None)
    is_wrapper = code and code.co_name == "gin_wrapper" and code.co_filename == gin.config.__file__
    return function.__wrapped__ if is_wrapper else None


def stored_name_and_shape(variable: Any) -> Tuple[str, Tuple[int, ...]]:
    """Returns how a checkpoint lists a variable. One that is partitioned is stored whole."""
    whole = variable._save_slice_info
    if whole:
        return whole.full_name, tuple(map(int, whole.full_shape))
    return variable.op.name, tuple(variable.shape.as_list() if variable.shape.ndims else ())


# The Estimator attaches its evaluator to a CheckpointSaverHook's private list of listeners.


def saving_listeners(checkpoint_saver_hook: Any) -> List[Any]:
    """Returns the CheckpointSaverListeners of a hook."""
    return checkpoint_saver_hook._listeners


def saver_of(checkpoint_saver_hook: Any) -> Any:
    """Returns the tf.train.Saver that a hook would save with."""
    return checkpoint_saver_hook._get_saver()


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


def set_waitress_error_body(server: Any, json_body: Callable[[int, str], bytes]) -> None:
    """Has a server answer in JSON also the requests that it refuses before the application.

    Args:
      server: From `waitress.create_server`.
      json_body: Takes the HTTP status and waitress's own message.
    """

    class JsonErrorTask(waitress.task.ErrorTask):
        def execute(self) -> None:
            error = self.request.error
            body = json_body(error.code, error.body)
            self.status = f"{error.code} {error.reason}"
            self.response_headers += [("Content-Type", "application/json"), ("Connection", "close")]
            self.close_on_finish = True
            self.content_length = len(body)
            self.write(body)

    class Channel(waitress.channel.HTTPChannel):
        error_task_class = JsonErrorTask

    server.channel_class = Channel
