"""Applies gin's renames, merges and ignores to a data set's classes."""

from typing import Dict, List, Sequence, Tuple

import numpy as np

from naive_student import errors
from naive_student.input_fns import records, spec
from naive_student.input_fns.options import DatasetOptions


def apply(
    classes: Sequence[spec.Class], options: DatasetOptions
) -> Tuple[Tuple[spec.Class, ...], List[int]]:
    """Returns the classes to train on, and the new id (or VOID) of each old one.

    A merged class takes the place and colour of its first member.
    """
    rename = options.rename or {}
    names = [entry.name for entry in classes]
    if "" in (*names, *rename.values()):
        raise errors.InputError(
            f"A class has no name, among {errors.short_list(map(repr, names), 12)}. Give it one."
        )
    for setting, used, known in (
        ("rename", rename, names),
        ("ignore", options.ignore, [*names, *rename.values()]),
    ):
        for name in used:
            if name not in known:
                raise errors.InputError(
                    f"dataset.{setting} names the class '{name}', which the data does not have. "
                    f"{errors.suggest(name, known)}"
                )
    kept: List[spec.Class] = []
    index_of: Dict[str, int] = {}
    new_ids = []
    for entry in classes:
        name = rename.get(entry.name, entry.name)
        if entry.name in options.ignore or name in options.ignore:
            new_ids.append(spec.VOID)
            continue
        if name not in index_of:
            index_of[name] = len(kept)
            kept.append(entry._replace(name=name))
        new_ids.append(index_of[name])
    if len(kept) > spec.MAX_CLASSES:
        raise errors.InputError(
            f"The data has {len(kept)} classes, over the limit of {spec.MAX_CLASSES}. "
            "Merge some with dataset.rename, or drop some with dataset.ignore."
        )
    if len(kept) < 2:
        raise errors.InputError(
            f"A model needs at least two classes, and the data has {len(kept)} "
            f"({errors.short_list(entry.name for entry in kept)}). List the background as a class too."
        )
    return tuple(kept), new_ids


def with_things(
    classes: Sequence[spec.Class], labeled: Sequence[records.Record], options: DatasetOptions
) -> Tuple[spec.Class, ...]:
    """Marks the things: gin's, or the format's, or else those that instances cover a tenth of."""
    names = [entry.name for entry in classes]
    things = options.things
    if things is None:
        things = [entry.name for entry in classes if entry.is_thing]
    if options.things is None and not things:
        having = [record for record in labeled if record.instances]
        covered = sum(
            np.multiply(record.instance_shares, np.prod(record.size)) for record in having
        )
        pixels = sum(np.array(record.pixels) for record in having)
        things = [
            name for name, is_thing in zip(names, np.atleast_1d(10 * covered > pixels)) if is_thing
        ]
    for name in things:
        if name not in names:
            raise errors.InputError(
                f"dataset.things names the class '{name}', which the data does not have. "
                f"{errors.suggest(name, names)}"
            )
    return tuple(entry._replace(is_thing=entry.name in things) for entry in classes)


def match(
    classes: Sequence[spec.Class], new_ids: Sequence[int], model_names: Sequence[str]
) -> List[int]:
    """Turns ids of `classes` into a model's ids, by name."""
    for entry in classes:
        if entry.name not in model_names:
            raise errors.InputError(
                f"The data has the class '{entry.name}', which the model does not know. "
                f"{errors.suggest(entry.name, model_names)} Map it with --gin_param and "
                "dataset.rename or dataset.ignore."
            )
    return [old if old == spec.VOID else model_names.index(classes[old].name) for old in new_ids]
