"""Builds and compares fingerprints: the settings and inputs that a stage's result depends on.

A resumed run reuses a stage only while its fingerprint is unchanged.
"""

import dataclasses
import json
from typing import Any, Iterator, List, Tuple

import gin

from naive_student import migrations, private_apis, settings
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store.stage_records import Fingerprint
from naive_student.input_fns.options import DatasetOptions

BATCH_SIZE = "Round.batch_size"
# The keys that the runner adds, once it has reached a round. A workload gives the others.
TEACHER = "teacher"  # Several teachers' names are joined by TEACHER_SEPARATOR.
TEACHER_WEIGHTS = "teacher_weights"
INITIAL_WEIGHTS = "initial_weights"
WEIGHTS = "weights"
TWIN_WEIGHTS = "twin_weights"
TWIN_COUNT = "number_of_twins"
FOLDS = "folds"
TEACHER_SEPARATOR = " + "
DIFFERS = "not the same"  # Describes a change in a digest.
# A workload gives this key to a stage that reads unlabelled data.
UNLABELED_DATA = "unlabeled_data"


def as_stored(value: Any) -> Any:
    """Returns a value as it reads back from JSON, with objects and functions by name."""

    def by_name(thing: Any) -> str:
        return "@" + getattr(thing, "__name__", type(thing).__name__)

    return json.loads(json.dumps(value, default=by_name))


def of_settings(*groups: settings.Settings) -> Fingerprint:
    """Returns the values of some settings, and of the settings nested in them, by gin name."""
    return {name: as_stored(value) for name, _, value in _fields(*groups)}


def of_training(plan: Plan) -> Fingerprint:
    """Returns every setting that a round's weights depend on."""
    fingerprint = {**of_settings(*_training_settings(plan)), "experiment.seed": plan.seed}
    if plan.workload:
        dataset = DatasetOptions()
        fingerprint.update({"Round.steps": plan.steps, BATCH_SIZE: plan.round.batch_size})
        fingerprint.update({"dataset.fold": dataset.fold, "dataset.folds": dataset.folds})
    if plan.workload or any(_is_plug_in(v) for _, _, v in _fields(*_training_settings(plan))):
        # A plug-in may call any configurable of its own, so all their bindings count.
        with gin.config_scope(plan.scope):
            for configurable in private_apis.gin_configurables():
                wrapped = configurable.wrapped
                is_listed = dataclasses.is_dataclass(wrapped) and not plan.workload
                if _is_plug_in(wrapped) and not is_listed:
                    for argument, value in gin.get_bindings(configurable.selector).items():
                        fingerprint[f"{configurable.name}.{argument}"] = as_stored(value)
    return fingerprint


def changed_keys(old: Fingerprint, new: Fingerprint, plan: Plan) -> List[str]:
    """Lists what differs. A setting that is newer than the run is unchanged at its default."""
    fields = _fields(*_training_settings(plan))
    defaults = {name: as_stored(field.default) for name, field, _ in fields}
    old = {**old}
    for key, earlier_default in migrations.EARLIER_DEFAULTS.items():
        if old.get(key) == earlier_default and new.get(key) == defaults.get(key):
            del old[key]
    return [key for key in {**new, **old} if old.get(key, defaults.get(key)) != new.get(key)]


def describe(key: str) -> str:
    """Names a key in a message: 'Round.steps', or 'the train data'."""
    return key if "." in key else f"the {key.replace('_', ' ')}"


def _fields(*groups: Any) -> Iterator[Tuple[str, dataclasses.Field, Any]]:
    for group in groups:
        if isinstance(group, settings.Settings):
            for field in dataclasses.fields(group):  # type: ignore[arg-type]
                if field.metadata != settings.NOT_FINGERPRINTED:
                    value = getattr(group, field.name)
                    yield f"{group.gin_name()}.{field.name}", field, value
                    yield from _fields(value)


def _training_settings(plan: Plan) -> List[settings.Settings]:
    if plan.workload:
        return [plan.workload, plan.optimizer, plan.warm_start, plan.evaluation]
    groups = [plan.round, plan.optimizer, plan.augment, plan.warm_start, plan.evaluation]
    return [*groups, plan.labeling] if plan.round.teacher else groups


def _is_plug_in(value: Any) -> bool:
    return not getattr(value, "__module__", "naive_student.").startswith(("naive_student.", "gin."))
