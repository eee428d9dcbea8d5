"""Every use of another library's internals, where it offers no public way.

pyproject.toml bounds the versions of gin, TensorFlow and waitress. Check this file before raising
one of those bounds.
"""

from typing import Any, Callable, List, Optional, Tuple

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
