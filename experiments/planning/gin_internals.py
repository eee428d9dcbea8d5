"""What we need of gin that it offers no public way to: its configurables, and its use of them.

pyproject.toml bounds gin's version. Check this file before raising that bound.
"""

import contextlib
from typing import Any, Callable, Iterator, List, Optional, Set, Tuple

import gin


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


def called_in_scopes() -> Set[Tuple[str, str]]:
    """Returns (scope, full selector) for each configurable that gin has called so far."""
    return set(gin.config._OPERATIVE_CONFIG)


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


def forget_calls(name: str) -> None:
    """Takes one of our configurables out of the operative config, until it is called again."""
    for scope, selector in called_in_scopes():
        if selector.startswith("naive_student.") and selector.endswith(f".{name}"):
            del gin.config._OPERATIVE_CONFIG[scope, selector]


def operative_text(is_used: Callable[[str, Any, str], bool]) -> str:
    """Returns the operative config. `is_used` takes a binding's scope, entry and argument."""
    used = {}
    for (scope, selector), values in list(gin.config._OPERATIVE_CONFIG.items()):
        entry, is_macro = gin.config._REGISTRY[selector], selector.startswith("gin.")
        kept = {key: values[key] for key in values if is_macro or is_used(scope, entry, key)}
        if kept:
            used[scope, selector] = kept
    return gin.config._config_str(used)
