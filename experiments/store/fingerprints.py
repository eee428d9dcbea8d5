"""What a stage's result depends on, as a flat dict of settings and inputs by name."""

import dataclasses
import json
from typing import Any, Dict, Iterator, List, Mapping, Tuple

import gin

from naive_student import files, settings
from naive_student.experiments.planning import planner
from naive_student.input_fns import records

Fingerprint = Dict[str, Any]
BATCH_SIZE = "Round.batch_size"


def _plain(value: Any) -> Any:
    """Returns a value as it reads back from JSON, with objects and functions by name."""
    return json.loads(
        json.dumps(
            value, default=lambda found: "@" + getattr(found, "__name__", type(found).__name__)
        )
    )


def _fields(*groups: Any) -> Iterator[Tuple[str, dataclasses.Field, Any]]:
    for group in groups:
        if isinstance(group, settings.Settings):
            for field in dataclasses.fields(group):  # type: ignore[arg-type]
                if field.metadata != settings.NOT_FINGERPRINTED:
                    value = getattr(group, field.name)
                    yield f"{group.gin_name()}.{field.name}", field, value
                    yield from _fields(value)


def _groups(plan: planner.Plan) -> List[Any]:
    groups = [plan.round, plan.optimizer, plan.augment, plan.warm_start, plan.evaluation]
    return groups + [plan.labeling] * bool(plan.round.teacher)


def _is_plug_in(value: Any) -> bool:
    return not getattr(value, "__module__", "naive_student.").startswith(("naive_student.", "gin."))


def _plug_in_bindings(plan: planner.Plan) -> Fingerprint:
    """A plug-in may call any configurable of its own, so all their bindings count."""
    if not any(_is_plug_in(value) for _, _, value in _fields(*_groups(plan))):
        return {}
    with gin.config_scope(plan.scope):
        return {
            f"{entry.name}.{argument}": _plain(value)
            for selector, entry in gin.config._REGISTRY.items()
            if _is_plug_in(entry.wrapped) and not dataclasses.is_dataclass(entry.wrapped)
            for argument, value in gin.get_bindings(selector).items()
        }


def _data(data: records.Data, *parts: str) -> Fingerprint:
    return {
        "the classes": data.class_names,
        "the working size": data.working_size,
        **{f"the {part} data": files.digest_of(list(data.digests(part).items())) for part in parts},
    }


def _frames(data: records.Data) -> Fingerprint:
    return {**_data(data, "unlabeled"), "the void mask": data.void_mask and data.void_mask.digest}


def label(plan: planner.Plan, data: records.Data) -> Fingerprint:
    found = {name: _plain(value) for name, _, value in _fields(plan.labeling)}
    found.update({"the stored probabilities": True} if plan.method.reads_stored_scores else {})
    return {**found, **_frames(data)}


def train(plan: planner.Plan, data: records.Data) -> Fingerprint:
    """Leaves out the teacher and the warm start, which are known only when the round is reached."""
    found = {name: _plain(value) for name, _, value in _fields(*_groups(plan))}
    found.update({"experiment.seed": plan.seed, "augment.crop_size": plan.crop_side(data)})
    if plan.round.task.USES_INSTANCES:
        found["the things"] = data.thing_names
    if plan.method.READS_UNLABELED:
        found.update(_frames(data))
    found.update(_plug_in_bindings(plan), **_data(data, "train", "val"))
    return {**found, **label(plan, data)} if plan.round.teacher else found


def score(data: records.Data, weights_digest: str) -> Fingerprint:
    colors = _plain([entry.color for entry in data.classes])
    return {
        **_data(data, "val", "test"),
        "the class colours": colors,
        "the weights": weights_digest,
    }


def changed(old: Mapping[str, Any], new: Mapping[str, Any], plan: planner.Plan) -> List[str]:
    """Names what differs.

    A setting that is newer than the run is unchanged while at its default.
    """
    defaults = {name: _plain(field.default) for name, field, _ in _fields(*_groups(plan))}
    return [name for name in {**new, **old} if old.get(name, defaults.get(name)) != new.get(name)]
