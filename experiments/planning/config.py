"""Loads gin files and flags into one checked gin text, which every process of a run applies.

The text is built from the parsed statements, because `gin.config_str` drops values silently.
"""

import contextlib
import dataclasses
import importlib
import sys
from pathlib import Path
from typing import Dict, List, Optional, Sequence

import gin

from naive_student import errors, migrations
from naive_student.experiments import code_digests, script_code
from naive_student.experiments.planning import (
    gin_checks,
    gin_expansion,
    gin_parser,
    plug_ins,
    rounds,
    user_bindings,
)
from naive_student.experiments.planning.gin_parser import Binding

# Importing these registers every shipped configurable with gin.
_CONFIGURABLE_MODULES = (
    "estimators.methods.adversarial",
    "estimators.methods.distillation",
    "estimators.methods.mean_teacher",
    "estimators.networks.dinov2",
    "estimators.networks.tiny",
    "estimators.tasks.built_in",
    "experiments.planning.cluster",
    "experiments.planning.sweep_options",
    "input_fns.options",
)
for _module in _CONFIGURABLE_MODULES:
    importlib.import_module(f"naive_student.{_module}")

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
    """

    text: str = ""
    import_paths: Sequence[str] = ()
    shipped_texts: Dict[str, str] = dataclasses.field(default_factory=dict)
    warnings: Sequence[str] = ()
    user_locations: Dict[str, str] = dataclasses.field(default_factory=dict)
    script: Optional[script_code.ScriptCode] = None
    code: Dict[str, str] = dataclasses.field(default_factory=dict)
    accepts_changes: bool = False

    def apply(self) -> None:
        """Makes this the process's gin configuration."""
        _extend_sys_path(self.import_paths)
        if self.script:
            plug_ins.import_modules(gin_parser.parse([], [self.text], {}).imports)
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
    folders = [*map(str, statements.folders), str(Path.cwd()), *stored.import_paths]
    import_paths = list(dict.fromkeys(folders)) if statements.imports else []
    _extend_sys_path(import_paths)
    plug_ins.import_modules(statements.imports)
    script_code.restore(stored.script)

    bindings = plug_ins.completed_for_workload(
        [gin_checks.checked_binding(one) for one in statements.bindings]
    )
    gin_checks.check_macros(bindings)
    final = {binding.key: binding for binding in _without_replaced_networks(bindings)}
    gin_expansion.check(list(final.values()))
    round_names = gin_checks.checked_round_names(bindings, final)
    scope_order = {scope: index for index, scope in enumerate(["", *round_names])}
    in_use = [
        _without_absent_teachers(binding, round_names)
        for binding in final.values()
        if not binding.argument or binding.scope in scope_order
    ]
    users = user_bindings.select(bindings)
    warnings = gin_checks.shadowed_flag_warnings(in_use)
    warnings += user_bindings.dropped_warnings(users, final, round_names)
    user_locations = {
        binding.key: binding.location for binding in users if final.get(binding.key) is binding
    }

    in_use.sort(key=lambda binding: scope_order.get(binding.scope, 0))
    lines = list(dict.fromkeys(statement.text for statement in statements.imports))
    lines += [f"{binding.key} = {binding.value!r}" for binding in in_use]
    shipped_texts = {**stored.shipped_texts, **statements.shipped_texts}
    text = "".join(f"{line}\n" for line in lines)
    modules = [statement.module for statement in statements.imports]
    configurables = plug_ins.configurables_in(in_use)
    script = script_code.capture(configurables, modules, stored.script)
    modules += [*plug_ins.users_modules(configurables), *(script.modules if script else ())]
    code = {**code_digests.of_modules(modules), **(script.digests if script else {})}
    Config(text, import_paths).apply()
    accepts = ACCEPT_CHANGES in final and rounds.Experiment().accept_changes
    text = "".join(f"{line}\n" for line in lines if not line.startswith(f"{ACCEPT_CHANGES} = "))
    return Config(
        text, import_paths, shipped_texts, warnings, user_locations, script, code, accepts
    )


def _is_shipped(binding: Binding) -> bool:
    return binding.source in map(str, gin_parser.shipped().values())


def _without_replaced_networks(bindings: Sequence[Binding]) -> List[Binding]:
    """A network or weights chosen after a shipped recipe are for all of its rounds."""
    remaining: List[Binding] = []
    for binding in bindings:
        replaced = _REPLACED_IN_EVERY_ROUND.get(binding.key)
        if replaced:
            remaining = [
                earlier
                for earlier in remaining
                if not (f"/{replaced}" in earlier.key and _is_shipped(earlier))
            ]
        remaining.append(binding)
    return remaining


def _without_absent_teachers(binding: Binding, round_names: Sequence[str]) -> Binding:
    """A shipped recipe's ensemble of teachers makes do with the rounds that the user has kept."""
    is_ensemble = binding.key.endswith("/Round.teacher") and isinstance(binding.value, list)
    if not (is_ensemble and _is_shipped(binding)):
        return binding
    present = [name for name in binding.value if name in round_names]
    return binding._replace(value=present or binding.value)


def _extend_sys_path(folders: Sequence[str]) -> None:
    sys.path += [folder for folder in folders if folder not in sys.path]
