"""Loads gin files and flags into one checked gin text, which every process of a run applies.

The text is built from the parsed statements, because `gin.config_str` drops values silently.

The imports that nothing here uses register the shipped configurables with gin.
"""

import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Sequence

import gin

from naive_student.base import errors, migrations
from naive_student.estimators.custom import user_code
from naive_student.estimators.methods import adversarial, distillation, mean_teacher  # noqa: F401
from naive_student.estimators.networks import dinov2, mobilenet, tiny  # noqa: F401
from naive_student.estimators.tasks import built_in  # noqa: F401
from naive_student.experiments.planning import (
    code_digests,
    gin_checks,
    gin_internals,
    gin_parser,
    rounds,
    script_code,
    workload_options,
)
from naive_student.experiments.planning.cluster import Cluster  # noqa: F401
from naive_student.experiments.planning.gin_parser import Binding, Reference

ACCEPT_CHANGES = "experiment.accept_changes"
# By an unscoped binding's key, how the keys of the recipe's scoped ones start that it replaces.
_REPLACED_IN_EVERY_ROUND = {
    "Network.backbone": "Network.",
    "Network.decoder": "Network.",
    "Round.network": "Network.",
    "DINOv2.weights": "DINOv2.weights",
}


@dataclasses.dataclass(frozen=True)
class Config:
    """A configuration with no includes and no overridden lines.

    Attributes:
      text: Valid as a gin file.
      import_paths: Folders in which its imports may lie.
      shipped_texts: The shipped gin files that it was made from, by name. A run stores them, so
        that the same command resumes it after a release has changed those files.
      warnings: About bindings that have no effect.
      user_locations: Where each binding that the user wrote stands, by its key.
      script: The configurables that it names and does not import, from a script or a notebook.
      code: Digests of those, and of the modules that it needs.
      accepts_changes: That setting's value. The text lacks it, as it holds for one command.
      files: The user's gin files that it was made from.
    """

    text: str = ""
    import_paths: Sequence[str] = ()
    shipped_texts: Dict[str, str] = dataclasses.field(default_factory=dict)
    warnings: Sequence[str] = ()
    user_locations: Dict[str, str] = dataclasses.field(default_factory=dict)
    script: Optional[script_code.ScriptCode] = None
    code: Dict[str, str] = dataclasses.field(default_factory=dict)
    accepts_changes: bool = False
    files: Sequence[Path] = ()

    def apply(self) -> None:
        """Makes this the process's gin configuration."""
        _extend_sys_path(self.import_paths)
        if self.script:
            import_modules(gin_parser.parse([], [self.text]).imports)
            script_code.restore(self.script)
        gin.clear_config()
        gin.parse_config(self.text)


def load(
    file_names: Sequence[str], bindings: Sequence[str] = (), stored: Optional[Config] = None
) -> Config:
    """Reads, checks and applies gin files, and then single bindings.

    Args:
      file_names: Paths, or names of shipped files.
      bindings: The values of --gin_param.
      stored: What the run or the sweep that is being resumed has stored. Its recipe takes the
        place of today's shipped one.
    """
    stored = stored or Config()
    bindings = list(map(migrations.upgraded_gin, bindings)) if stored.text else bindings
    recipes = [name for name, path in gin_parser.shipped().items() if path.parent.name == "recipes"]
    if not stored.text or set(recipes).intersection(stored.shipped_texts):
        return _load(file_names, bindings, stored)

    current_text = None
    with contextlib.suppress(errors.InputError):
        current_text = _load(file_names, bindings, stored).text
    recipe = migrations.recipe_to_keep(stored.text, current_text)
    stand_ins = dict.fromkeys(recipes, recipe) if recipe else {}
    config = _load(file_names, bindings, stored, stand_ins)
    notices = [
        f"This run began with other bindings than {name} gives, and keeps those that it stored."
        for name in config.shipped_texts
        if name in stand_ins
    ]
    return dataclasses.replace(config, warnings=[*notices, *config.warnings])


def _load(
    file_names: Sequence[str],
    flag_bindings: Sequence[str],
    stored: Config,
    stand_ins: Optional[Dict[str, str]] = None,
) -> Config:
    texts = {**stored.shipped_texts, **(stand_ins or {})}
    statements = gin_parser.parse(file_names, flag_bindings, texts)
    folders = [
        *(str(path.parent) for path in statements.files),
        str(Path.cwd()),
        *stored.import_paths,
    ]
    import_paths = list(dict.fromkeys(folders)) if statements.imports else []
    _extend_sys_path(import_paths)
    import_modules(statements.imports)
    script_code.restore(stored.script)

    bindings = completed_for_workload(
        [gin_checks.checked_binding(one) for one in statements.bindings]
    )
    gin_checks.check_macros(bindings)
    final = _last_of_each_key(bindings)
    gin_checks.check_sizes(list(final.values()))
    round_names = gin_checks.checked_round_names(bindings, final)
    scope_order = {scope: index for index, scope in enumerate(["", *round_names])}
    in_use = [one for one in final.values() if not one.argument or one.scope in scope_order]
    for one in in_use:  # A shipped recipe's several teachers make do with the rounds that are kept.
        if one.is_shipped and one.argument == "teacher" and isinstance(one.value, list):
            one.value[:] = [name for name in one.value if name in round_names] or one.value
    users = _users_own(bindings)
    warnings = _overridden_warnings(users, final, round_names)
    user_locations = {
        binding.key: binding.location for binding in users if final.get(binding.key) is binding
    }

    in_use.sort(key=lambda binding: scope_order.get(binding.scope, 0))
    lines = list(dict.fromkeys(statement.text for statement in statements.imports))
    lines += [f"{binding.key} = {binding.value!r}" for binding in in_use]
    shipped_texts = {**stored.shipped_texts, **statements.shipped_texts}
    text = "".join(f"{line}\n" for line in lines)
    modules = [statement.module for statement in statements.imports]
    configurables = configurables_in(in_use)
    script = script_code.capture(configurables, modules, stored.script)
    modules += [*users_modules(configurables), *(script.modules if script else ())]
    code = {**code_digests.of_modules(modules), **(script.digests if script else {})}
    Config(text, import_paths).apply()
    accepts = ACCEPT_CHANGES in final and rounds.Experiment().accept_changes
    text = "".join(f"{line}\n" for line in lines if not line.startswith(f"{ACCEPT_CHANGES} = "))
    files = statements.files
    return Config(
        text, import_paths, shipped_texts, warnings, user_locations, script, code, accepts, files
    )


def _last_of_each_key(bindings: Sequence[Binding]) -> Dict[str, Binding]:
    """A later binding wins. A network or weights also win over a shipped recipe's scoped ones."""
    final: Dict[str, Binding] = {}
    for binding in bindings:
        replaced = _REPLACED_IN_EVERY_ROUND.get(binding.key)
        if replaced:
            final = {k: b for k, b in final.items() if not (f"/{replaced}" in k and b.is_shipped)}
        final[binding.key] = binding
    return final


def _users_own(bindings: Sequence[Binding]) -> List[Binding]:
    """Leaves out macros, the shipped files, and their copies in a file such as config.gin."""
    own = [binding for binding in bindings if binding.argument and not binding.is_shipped]
    recipes = {binding.source for binding in own if binding.key == gin_checks.ROUNDS_KEY}
    recipes.discard(gin_parser.FROM_FLAG)
    shipped = gin_parser.parse([*map(str, gin_parser.shipped().values())] if recipes else [], [])
    copies = {(binding.key, repr(binding.value)) for binding in shipped.bindings}
    return [b for b in own if not (b.source in recipes and (b.key, repr(b.value)) in copies)]


def _overridden_warnings(
    users: Sequence[Binding], final: Mapping[str, Binding], round_names: Sequence[str]
) -> List[str]:
    """Warns of bindings that are for a round that is not run, or that a file overrides."""
    warnings, scopes = [], {"", *round_names}
    for key, binding in {binding.key: binding for binding in users}.items():
        last = final.get(key, binding)
        if binding.scope not in scopes:
            warnings.append(f"{key} has no effect, as {binding.scope} is not in experiment.rounds.")
        elif last.is_shipped and repr(last.value) != repr(binding.value):
            name = Path(last.source).name
            warnings.append(
                f"{key} ({binding.location}) has no effect, as {name} sets it later. Put it after "
                f"{name}, or after the recipe that includes that."
            )
        elif binding.location == gin_parser.FROM_FLAG and not binding.scope:
            scoped = [final.get(f"{name}/{key}", binding) for name in round_names]
            own = [other.scope for other in scoped if other.location != binding.location]
            if own:
                warnings.append(
                    f"{key} has no effect on {', '.join(own)}, where the recipe sets its own. To "
                    f"change one, write {own[0]}/{key}."
                )
    return warnings


def _extend_sys_path(folders: Sequence[str]) -> None:
    sys.path += [folder for folder in folders if folder not in sys.path]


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
