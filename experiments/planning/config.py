"""Checks a gin configuration for what gin lets pass, and hands it on as text.

Gin's own `config_str` drops values silently, so the text is built from the statements.
"""

import difflib
import importlib
import inspect
import math
import sys
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Sequence, Set

import gin

from naive_student import errors
from naive_student.estimators.methods import (
    adversarial,  # noqa: F401
    distillation,  # noqa: F401
    mean_teacher,  # noqa: F401
)
from naive_student.estimators.networks import (
    dinov2,  # noqa: F401
    tiny,  # noqa: F401
)
from naive_student.estimators.tasks import (
    classification,  # noqa: F401
    panoptic,  # noqa: F401
)
from naive_student.experiments.planning import cluster as cluster_options  # noqa: F401
from naive_student.experiments.planning import (
    gin_parser,  # noqa: F401
    planner,  # noqa: F401
    rounds,  # noqa: F401
)
from naive_student.experiments.planning.gin_parser import Binding, Pointer
from naive_student.experiments.sweeps import space  # noqa: F401
from naive_student.input_fns import options  # noqa: F401

_WHOLE_RUN = ("experiment", "dataset", "unlabeled", "sweep", "cluster")
_ROUNDS = "experiment.rounds"


class Config(NamedTuple):
    """A configuration with no includes and no overridden lines.

    Attributes:
      text: Valid as a gin file.
      import_paths: Folders in which its imports may lie.
    """

    text: str
    import_paths: List[str]
    warnings: Sequence[str] = ()

    def apply(self) -> None:
        """Makes this the process's configuration."""
        _extend_path(self.import_paths)
        gin.clear_config()
        gin.parse_config(self.text)


def load(
    names: Sequence[str],
    bindings: Sequence[str] = (),
    import_paths: Sequence[str] = (),
    edition: int = gin_parser.EDITION,
) -> Config:
    """Reads, checks and applies gin files, and then single bindings."""
    found = gin_parser.read(names, bindings, edition)
    folders = [*import_paths, *map(str, found.folders), str(Path.cwd())]
    paths = list(dict.fromkeys(folders)) if found.imports else []
    _extend_path(paths)
    for module, _, place in found.imports:
        try:
            importlib.import_module(module)
        except (ImportError, SyntaxError) as error:
            raise errors.InputError(
                f"{place}: cannot import {module} ({error}). Install it, or put it beside the gin "
                "file."
            ) from error
    everything = [_checked(binding) for binding in found.bindings]
    _check_macros(everything)
    final = {binding.key: binding for binding in _without_replaced_networks(everything)}
    kept_scopes = _check_scopes(everything, final)
    kept = [
        binding
        for binding in final.values()
        if not binding.argument or binding.scope in kept_scopes
    ]
    unused = [
        f"{binding.key} has no effect, as {binding.scope} is not in {_ROUNDS}."
        for binding in final.values()
        if binding.place == gin_parser.FLAG and binding not in kept
    ]
    lines = list(dict.fromkeys(text for _, text, _ in found.imports))
    lines += [
        f"{binding.key} = {binding.value!r}"
        for binding in sorted(kept, key=lambda b: kept_scopes.get(b.scope, 0))
    ]
    config = Config("".join(f"{line}\n" for line in lines), paths, [*_shadowed(kept), *unused])
    config.apply()
    return config


def _without_replaced_networks(bindings: Sequence[Binding]) -> List[Binding]:
    """A network chosen after a shipped recipe is for all rounds, also those that had their own."""
    shipped = tuple(f"{path}, " for path in gin_parser.shipped().values())
    kept: List[Binding] = []
    for binding in bindings:
        if binding.key in ("Network.backbone", "Network.decoder", "Round.network"):
            kept = [
                other
                for other in kept
                if not (
                    other.scope and other.selector == "Network" and other.place.startswith(shipped)
                )
            ]
        kept.append(binding)
    return kept


def _extend_path(folders: Sequence[str]) -> None:
    sys.path += [folder for folder in folders if folder not in sys.path]


def _configurable(name: str, place: str) -> Any:
    registry = gin.config._REGISTRY
    matches = registry.matching_selectors(name)
    if len(matches) > 1:
        raise errors.InputError(
            f"{place}: '{name}' could be {' or '.join(matches)}. Write it in full."
        )
    if not matches:
        known = [
            entry.name for selector, entry in registry.items() if not selector.startswith("gin.")
        ]
        raise errors.InputError(
            f"{place}: gin knows nothing called '{name}'. {errors.suggest(name, known)}"
        )
    return registry[matches[0]]


def _checked(binding: Binding) -> Binding:
    """Checks a binding's names, and returns it with the shortest spelling of its selector."""
    for leaf in gin_parser.leaves(binding.value):
        if isinstance(leaf, float) and not math.isfinite(leaf):
            raise errors.InputError(
                f"{binding.place}: {binding.key} holds a number that is too large. Lower it."
            )
        if isinstance(leaf, Pointer) and leaf.sign == "@":
            if "/" in leaf.name or not binding.argument:
                raise errors.InputError(
                    f"{binding.place}: {leaf} would lose the settings of the round that uses it. "
                    f"Write @{leaf.name.rpartition('/')[2]}{'()' * leaf.called} in the binding "
                    "itself, with no scope or macro."
                )
            _configurable(leaf.name, binding.place)
    if not binding.argument:
        return binding
    entry = _configurable(binding.selector, binding.place)
    parameters = inspect.signature(entry.wrapped).parameters
    allowed = [name for name in entry.allowlist or parameters if name not in (entry.denylist or ())]
    takes_any = not entry.allowlist and any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    if binding.argument not in allowed and (
        not takes_any or binding.argument in (entry.denylist or ())
    ):
        raise errors.InputError(
            f"{binding.place}: {entry.name} has no setting '{binding.argument}'. "
            f"{_suggest_setting(entry.name, binding.argument, allowed)}"
        )
    return binding._replace(selector=gin.config._REGISTRY.minimal_selector(entry.selector))


def _all_settings() -> List[str]:
    return [
        f"{entry.name}.{field}"
        for _, entry in gin.config._REGISTRY.items()
        for field in getattr(entry.wrapped, "__dataclass_fields__", ())
    ]


def _suggest_setting(owner: str, argument: str, allowed: Sequence[str]) -> str:
    for setting in _all_settings():
        if setting.endswith(f".{argument}"):
            return f"Did you mean '{setting}'?"
    close = errors.closest_name(argument, allowed)
    return f"Did you mean '{owner}.{close}'?" if close else errors.suggest(argument, allowed)


def _check_macros(bindings: Sequence[Binding]) -> None:
    defined = {binding.key: binding for binding in bindings if not binding.argument}
    final = {binding.key: binding for binding in bindings}
    used = set()
    for binding in bindings:
        for leaf in gin_parser.leaves(binding.value):
            if isinstance(leaf, Pointer) and leaf.sign == "%":
                used.add(leaf.name)
                is_constant = (
                    leaf.name != "gin.REQUIRED"
                    and gin.config._CONSTANTS.matching_selectors(leaf.name)
                )
                if leaf.name not in defined and not is_constant and final[binding.key] is binding:
                    raise errors.InputError(
                        f"{binding.place}: {leaf} has no value. "
                        f"{errors.suggest(leaf.name, defined)}"
                    )
    for name, binding in defined.items():
        if name not in used:
            settings = _all_settings()
            owned = [setting for setting in settings if setting.endswith(f".{binding.selector}")]
            hint = (
                f"Did you mean '{owned[0]}'?" if owned else errors.suggest(name, [*used, *settings])
            )
            raise errors.InputError(
                f"{binding.place}: '{name}' defines a macro that nothing uses. {hint}"
            )


def _check_scopes(bindings: Sequence[Binding], final: Dict[str, Binding]) -> Dict[str, int]:
    """Returns the place of each scope in use.

    Those of rounds that were listed and dropped may stay.
    """

    def names_in(value: Any) -> List[str]:
        if isinstance(value, Pointer) and value.name in final:
            return names_in(final[value.name].value)
        return [leaf for leaf in gin_parser.leaves(value) if isinstance(leaf, str)]

    listed = names_in(final[_ROUNDS].value) if _ROUNDS in final else []
    ever_listed = {
        name for binding in bindings if binding.key == _ROUNDS for name in names_in(binding.value)
    }
    scopes: Set[str] = set()
    for binding in bindings:
        if binding.scope and binding.argument:
            scopes.add(binding.scope)
            if binding.selector in _WHOLE_RUN:
                raise errors.InputError(
                    f"{binding.place}: {binding.selector}.* holds for the whole run. Remove "
                    f"'{binding.scope}/'."
                )
            if binding.scope not in ever_listed:
                raise errors.InputError(
                    f"{binding.place}: the scope '{binding.scope}' is not in {_ROUNDS}. "
                    f"{errors.suggest(binding.scope, listed)}"
                )
    for name in listed:
        meant = difflib.get_close_matches(name, scopes.difference(listed), n=1, cutoff=0.75)
        if name not in scopes and meant:
            raise errors.InputError(
                f"{final[_ROUNDS].place}: the round '{name}' has no settings of its own. Did you "
                f"mean '{meant[0]}'? If not, give it one, such as {name}/Round.steps = "
                f"{rounds.Round.steps}."
            )
    return {name: place for place, name in enumerate(["", *listed])}


def _shadowed(bindings: Sequence[Binding]) -> List[str]:
    warnings = []
    for typed in bindings:
        if typed.place == gin_parser.FLAG and typed.argument and not typed.scope:
            scopes = [
                other.scope
                for other in bindings
                if other.scope
                and other.place != typed.place
                and other._replace(scope="").key == typed.key
            ]
            if scopes:
                warnings.append(
                    f"{typed.key} has no effect on {', '.join(scopes)}, where the recipe sets its "
                    f"own. To change one, write {scopes[0]}/{typed.key}."
                )
    return warnings
