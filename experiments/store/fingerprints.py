"""Builds and compares fingerprints: the settings and inputs that a stage's result depends on.

A resumed run reuses a stage only while its fingerprint is unchanged.
"""

import dataclasses
import json
from typing import Any, Dict, Iterator, List, Sequence, Tuple

import gin

from naive_student.base import migrations, settings
from naive_student.experiments.planning import gin_internals, planner
from naive_student.experiments.store.stage_records import Fingerprint

STEPS, BATCH_SIZE = "Round.steps", "Round.batch_size"
# The keys that the runner adds, once it has reached a round. A workload gives the others.
TEACHER = "teacher"
TEACHER_WEIGHTS = "teacher_weights"
INITIAL_WEIGHTS = "initial_weights"
WEIGHTS = "weights"
FOLD_MODEL_WEIGHTS = "twin_weights"
FOLD_MODEL_COUNT = "number_of_twins"
FOLDS = "folds"
_TEACHER_SEPARATOR = " + "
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


def of_training(plan: planner.Plan) -> Fingerprint:
    """Returns the settings that a round's weights depend on."""
    return {**of_settings(*plan.training_settings()), "experiment.seed": plan.seed}


def has_plug_in(plan: planner.Plan) -> bool:
    """Whether any of those settings is a function or an object of the user's."""
    return any(planner.is_plug_in(value) for _, _, value in _fields(*plan.training_settings()))


def of_plug_ins(plan: planner.Plan, with_dataclasses: bool) -> Fingerprint:
    """Returns the bindings of all of the user's configurables, as their code may call any."""
    with gin.config_scope(plan.scope):
        return {
            f"{entry.name}.{argument}": as_stored(value)
            for entry in gin_internals.gin_configurables()
            if planner.is_plug_in(entry.wrapped)
            and (with_dataclasses or not dataclasses.is_dataclass(entry.wrapped))
            for argument, value in gin.get_bindings(entry.selector).items()
        }


def of_teachers(teachers: Sequence[Tuple[str, str]]) -> Fingerprint:
    """Takes each teacher's name, and the digest of its weights."""
    names = (stored_name(name) for name, _ in teachers)
    return {
        TEACHER: _TEACHER_SEPARATOR.join(names) or None,
        TEACHER_WEIGHTS: _TEACHER_SEPARATOR.join(digest for _, digest in teachers) or None,
    }


def stored_name(teacher: str) -> str:
    """Returns a teacher's name or path as `teachers_in` gives it back."""
    return teacher.replace(_TEACHER_SEPARATOR, _TEACHER_SEPARATOR.strip())


def teachers_in(fingerprint: Fingerprint) -> Dict[str, str]:
    """Undoes `of_teachers`."""
    if not fingerprint.get(TEACHER):
        return {}
    names, digests = (fingerprint[key] for key in (TEACHER, TEACHER_WEIGHTS))
    return dict(zip(names.split(_TEACHER_SEPARATOR), digests.split(_TEACHER_SEPARATOR)))


def changed_keys(old: Fingerprint, new: Fingerprint, plan: planner.Plan) -> List[str]:
    """Lists what differs. A setting that is newer than the run is unchanged at its default."""
    fields = _fields(*plan.training_settings())
    defaults = {name: as_stored(field.default) for name, field, _ in fields}
    old = {key: value for key, value in old.items() if key not in migrations.RETIRED_SETTINGS}
    for key, earlier_default in migrations.EARLIER_DEFAULTS.items():
        if old.get(key) == earlier_default and new.get(key) == defaults.get(key):
            del old[key]
    return [key for key in {**new, **old} if old.get(key, defaults.get(key)) != new.get(key)]


def describe(key: str) -> str:
    """Names a key in a message: 'Round.steps', or 'the train data'."""
    return key if "." in key else f"the {key.replace('_', ' ').replace('twin', 'fold model')}"


def _fields(*groups: Any) -> Iterator[Tuple[str, dataclasses.Field, Any]]:
    for group in groups:
        if isinstance(group, settings.Settings):
            for field in dataclasses.fields(group):  # type: ignore[arg-type]
                if field.metadata != settings.NOT_FINGERPRINTED:
                    value = getattr(group, field.name)
                    yield f"{group.gin_name()}.{field.name}", field, value
                    yield from _fields(value)
