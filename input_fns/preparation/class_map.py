"""Renames, merges and ignores classes as gin says, and decides which of them have instances."""

from typing import Dict, List, Sequence, Tuple

import numpy as np

from naive_student.base import errors
from naive_student.input_fns import records, spec
from naive_student.input_fns.options import DatasetOptions


def apply(
    classes: Sequence[spec.Class], options: DatasetOptions
) -> Tuple[Tuple[spec.Class, ...], List[int]]:
    """Applies `dataset.rename` and `dataset.ignore`.

    Args:
      classes: The reader's. A merged class takes the position and colour of its first member.
      options: The settings.

    Returns:
      The classes to train on, and the new id (or VOID) of each of `classes`.

    Raises:
      InputError: If a setting names an unknown class, or too few or too many classes remain.
    """
    rename = options.rename or {}
    names = [class_.name for class_ in classes]
    if "" in (*names, *rename.values()):
        raise errors.InputError(
            f"A class has no name, among {errors.short_list(map(repr, names), 12)}. Give it one."
        )
    errors.check_classes("dataset.rename", rename, names)
    errors.check_classes("dataset.ignore", options.ignore, [*names, *rename.values()])
    new_classes: List[spec.Class] = []
    id_by_name: Dict[str, int] = {}
    new_ids = []
    for class_ in classes:
        name = rename.get(class_.name, class_.name)
        if class_.name in options.ignore or name in options.ignore:
            new_ids.append(spec.VOID)
            continue
        if name not in id_by_name:
            id_by_name[name] = len(new_classes)
            new_classes.append(class_._replace(name=name))
        new_ids.append(id_by_name[name])
    if len(new_classes) > spec.MAX_CLASSES:
        raise errors.InputError(
            f"The data has {len(new_classes)} classes, over the limit of {spec.MAX_CLASSES}. "
            "Merge some with dataset.rename, or drop some with dataset.ignore."
        )
    if len(new_classes) < 2:
        raise errors.InputError(
            f"A model needs at least two classes, and the data has {len(new_classes)} "
            f"({errors.short_list(class_.name for class_ in new_classes)}). List the background "
            "as a class too."
        )
    return tuple(new_classes), new_ids


def with_things(
    classes: Sequence[spec.Class], labeled: Sequence[records.Record], options: DatasetOptions
) -> Tuple[spec.Class, ...]:
    """Decides which classes are things, that is, have instances.

    `dataset.things` comes first, and then what the format declares. Failing both, a class is a
    thing if instances cover over a tenth of its pixels.

    Args:
      classes: From `apply`.
      labeled: The training images.
      options: The settings.

    Returns:
      The classes, with `is_thing` set.
    """
    names = [class_.name for class_ in classes]
    things = options.things
    if things is None:
        things = [class_.name for class_ in classes if class_.is_thing]
    if options.things is None and not things:
        with_instances = [record for record in labeled if record.instances]
        covered = sum(
            np.multiply(record.instance_shares, np.prod(record.size)) for record in with_instances
        )
        pixels = sum(np.array(record.pixels) for record in with_instances)
        things = [
            name for name, is_thing in zip(names, np.atleast_1d(10 * covered > pixels)) if is_thing
        ]
    errors.check_classes("dataset.things", things, names)
    return tuple(class_._replace(is_thing=class_.name in things) for class_ in classes)


def match(
    classes: Sequence[spec.Class], new_ids: Sequence[int], model_names: Sequence[str]
) -> List[int]:
    """Matches a data set's classes to a model's by name.

    Args:
      classes: From `apply`.
      new_ids: From `apply`.
      model_names: The model's class names, in id order.

    Returns:
      The model's id, or VOID, for each of the reader's classes.

    Raises:
      InputError: If the model lacks one of the classes.
    """
    for class_ in classes:
        if class_.name not in model_names:
            raise errors.InputError(
                f"The data has the class '{class_.name}', which the model does not know. "
                f"{errors.suggest(class_.name, model_names)} Map it with --gin_param and "
                "dataset.rename or dataset.ignore."
            )
    return [
        new_id if new_id == spec.VOID else model_names.index(classes[new_id].name)
        for new_id in new_ids
    ]
