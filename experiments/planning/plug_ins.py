"""Imports the user's modules that a gin text names, and finds their configurables in it."""

import contextlib
import sys
from typing import Any, List, Sequence

from naive_student.base import errors
from naive_student.estimators.custom import user_code
from naive_student.experiments import script_code
from naive_student.experiments.planning import (
    gin_checks,
    gin_internals,
    gin_parser,
    workload_options,
)
from naive_student.experiments.planning.gin_parser import Binding, Reference


def import_modules(imports: Sequence[gin_parser.Import]) -> None:
    """Runs a gin text's imports, or raises InputError with the line at fault."""
    for module, _, location in imports:
        # What a module prints must not mix with --json.
        with user_code.explained(f"importing {module}"), contextlib.redirect_stdout(sys.stderr):
            try:
                script_code.import_module(module)
            except (ImportError, SyntaxError) as error:
                if user_code.line_of(error):  # The module was found, and fails itself.
                    raise
                raise errors.InputError(
                    f"{location}: cannot import {module} ({error}). Install it, or put it beside "
                    "the gin file."
                ) from error


def completed_for_workload(bindings: List[Binding]) -> List[Binding]:
    """Gives a user's own Estimator one round if it lists none, and its functions their full names.

    A notebook may later import a second `model_fn`, which would make the short name ambiguous.
    """
    own = [binding for binding in bindings if workload_options.is_bound_in(f"{binding.key} =")]
    if not own:
        return bindings

    def full_name(name: str) -> str:
        selector = gin_internals.gin_configurables_matching(name)[0].selector
        return name if selector.startswith("naive_student.") else selector

    for reference in _references_in(bindings):
        reference.name = full_name(reference.name)
    bindings = [
        binding._replace(selector=full_name(binding.selector)) if binding.argument else binding
        for binding in bindings
    ]
    if any(binding.key == gin_checks.ROUNDS_KEY for binding in bindings):
        return bindings
    names = [workload_options.DEFAULT_ROUND]
    return [Binding("", "experiment", "rounds", names, own[0].location), *bindings]


def _references_in(bindings: Sequence[Binding]) -> List[Reference]:
    leaves = (leaf for binding in bindings for leaf in gin_parser.leaves(binding.value))
    return [leaf for leaf in leaves if isinstance(leaf, Reference) and leaf.sign == "@"]


def configurables_in(bindings: Sequence[Binding]) -> List[Any]:
    """Returns gin's entry for each configurable that some checked bindings set or refer to."""
    names = [binding.selector for binding in bindings if binding.argument]
    names += [reference.name for reference in _references_in(bindings)]
    return [gin_internals.gin_configurables_matching(name)[0] for name in dict.fromkeys(names)]


def users_modules(configurables: Sequence[Any]) -> List[str]:
    """Names the user's modules that define some of gin's entries."""
    names = (getattr(entry.wrapped, "__module__", None) or "" for entry in configurables)
    paths = {name: user_code.file_of(name) for name in names}
    return [name for name, path in paths.items() if path and user_code.is_users(path)]
