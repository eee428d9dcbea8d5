"""Sorts the `dataset.*` settings that travel with a model by what each one describes."""

import dataclasses
from typing import Any, Mapping, Sequence

from naive_student.input_fns.options import DatasetOptions

# Values of `dataset.*` settings by field name.
Settings = Mapping[str, Any]

DEFAULTS = {field.name: field.default for field in dataclasses.fields(DatasetOptions)}
# They choose the training and the validation images.
OF_SPLITS = ("folds", "fold", "val_fraction", "label_every")
# They belong to the model: how its input is decoded, and whether it has an added background class.
OF_MODEL = ("exif", "bands", "value_range", "uncovered")
OF_CLASSES = ("rename", "ignore")
# They have no say in how another folder's labels are read.
OF_TRAINING = (
    *("things", "working_size", "synthetic"),
    *("prelabels", "added_classes", "conflicts", "crowds", "split_instances", "splits"),
)
# All others, such as `format` and `mask_values`, describe one folder's files.
OF_FILES = tuple(
    name for name in DEFAULTS if name not in (*OF_SPLITS, *OF_MODEL, *OF_CLASSES, *OF_TRAINING)
)


def as_options(settings: Settings) -> DatasetOptions:
    """Returns checked options, with the default and not gin's binding for whatever is missing."""
    return DatasetOptions(**{**DEFAULTS, **settings})


def only(settings: Settings, names: Sequence[str]) -> Settings:
    """Returns the settings that have one of the names."""
    return {name: settings[name] for name in names if name in settings}


def changed(settings: Settings, names: Sequence[str]) -> Settings:
    """Returns the settings that have one of the names, and differ from their default."""
    return {name: value for name, value in only(settings, names).items() if value != DEFAULTS[name]}


def as_bindings(settings: Settings) -> str:
    """Writes settings for a message, as gin has them."""
    return " and ".join(f"dataset.{name} = {value!r}" for name, value in settings.items())


def as_flags(settings: Settings) -> str:
    """Writes settings for a message, as flags to paste."""
    return " ".join(f'--gin_param="dataset.{name}={value!r}"' for name, value in settings.items())
