"""Every use of another library's internals, where it offers no public way.

pyproject.toml bounds the versions of gin, TensorFlow and waitress. Check this file before raising
one of those bounds.
"""

import contextlib
from typing import Any, Callable, Iterator, List, Optional, Tuple

import gin
import waitress.channel
import waitress.task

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
