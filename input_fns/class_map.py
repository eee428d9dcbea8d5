"""Applies gin's renames, merges and ignores to a data set's classes."""

from typing import Dict, List, Sequence, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.options import DatasetOptions


def apply(
    classes: Sequence[spec.Class], options: DatasetOptions
) -> Tuple[Tuple[spec.Class, ...], List[int]]:
    """Returns the classes to train on, and the new id (or VOID) of each old one.

    A merged class takes the place and colour of its first member.
    """
    rename = options.rename or {}
    names = [entry.name for entry in classes]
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
            f"({errors.some(entry.name for entry in kept)}). List the background as a class too."
        )
    return tuple(kept), new_ids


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
