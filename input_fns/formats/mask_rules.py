"""Decides whether each mask holds class ids or colours, from the whole set's evidence.

A file that can be read only one way is read that way. One that can be read both ways, with
different results, follows the files like it. If they do not settle it, the user must.
"""

import dataclasses
from pathlib import Path
from typing import Dict, Iterable, Iterator, NamedTuple, Optional, Set, Tuple

import numpy as np

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import class_lists, masks
from naive_student.input_fns.options import DatasetOptions

Meaning = Dict[int, Optional[int]]  # Stored value to class; None where it has none.


class _Readings(NamedTuple):
    survey: masks.Survey
    ids: Meaning
    colors: Meaning

    @property
    def kind(self) -> str:
        """The survey's kind, but 'grey_rgb' for grey stored three times."""
        is_grey = all(color and len(set(color)) == 1 for color in self.survey.colors)
        return "grey_rgb" if self.survey.kind == "rgb" and is_grey else self.survey.kind

    @property
    def only(self) -> Optional[str]:
        """'ids' or 'colors', if just one of them explains every value."""
        as_ids, as_colors = None not in self.ids.values(), None not in self.colors.values()
        return None if as_ids == as_colors else "ids" if as_ids else "colors"


def resolve(
    dataset: spec.DatasetSpec, options: DatasetOptions, findings: Findings
) -> spec.DatasetSpec:
    """Gives each MaskFile its meaning. A sample whose mask has a problem is left out."""
    if dataset.mask_table is None:
        return dataset
    surveys = {}
    for samples in dataset.splits.values():
        for sample in samples:
            if isinstance(sample.label, masks.MaskFile):
                with findings.collecting():
                    surveys[sample.label.path] = masks.survey(sample.label.path)
    table = dataset.mask_table
    if (
        len(dataset.classes) == 2
        and options.binary_255
        and _black_and_white(surveys.values(), table)
    ):
        table = table._replace(ids={0: 0, 255: 1})
        findings.notes.append(
            f"The masks hold only 0 and 255, so 255 is read as '{dataset.classes[1].name}'. "
            "To make it void, set dataset.binary_255 = False."
        )
    readings = {path: _read_both_ways(survey, table) for path, survey in surveys.items()}
    evidence = {(reading.kind, reading.only) for reading in readings.values()}
    meanings = {}
    for path, reading in readings.items():
        with findings.collecting():
            way = options.mask_values or _choose(path, reading, evidence, table)
            meanings[path] = _checked(path, reading, way, table)

    def resolved(samples: Iterable[spec.Sample]) -> Iterator[spec.Sample]:
        for sample in samples:
            label = sample.label
            if not isinstance(label, masks.MaskFile):
                yield sample
            elif label.path in meanings:
                label = dataclasses.replace(
                    label, meaning=meanings[label.path], upright=options.upright
                )
                yield sample._replace(label=label)

    splits = {split: tuple(resolved(samples)) for split, samples in dataset.splits.items()}
    return dataclasses.replace(dataset, splits=splits)


def _levels(survey: masks.Survey) -> Iterable[Optional[int]]:
    """Each value as an id: RGB has one only where its channels are equal."""
    if survey.kind != "rgb":
        return survey.values
    return [color[0] if color and len(set(color)) == 1 else None for color in survey.colors]


def _black_and_white(surveys: Iterable[masks.Survey], table: spec.MaskTable) -> bool:
    levels = {level for survey in surveys for level in _levels(survey)}
    return 255 in levels and levels <= {0, 255} and table.colors.get((255, 255, 255), 1) == 1


def _read_both_ways(survey: masks.Survey, table: spec.MaskTable) -> _Readings:
    ids: Meaning = {}
    colors: Meaning = {}
    for value, level, color in zip(survey.values, _levels(survey), survey.colors):
        ids[value] = None if level is None else table.ids.get(level)
        colors[value] = table.colors.get(color) if color else None
        # Pascal VOC draws its void borders with index 255, in a colour that no table lists.
        if survey.kind == "palette" and colors[value] is None and ids[value] == spec.NO_CLASS:
            colors[value] = spec.NO_CLASS if table.colors else None
    return _Readings(survey, ids, colors)


def _choose(
    path: Path, reading: _Readings, evidence: Set[Tuple[str, Optional[str]]], table: spec.MaskTable
) -> str:
    kind = reading.kind
    colored_set = bool({("rgb", "colors"), ("palette", "colors")} & evidence)
    if kind == "rgb":
        return "colors"
    if kind == "palette":
        by_ids = not table.colors or (("palette", "ids") in evidence and not colored_set)
        return "ids" if by_ids else "colors"
    if reading.only:
        return reading.only
    if kind == "grey_rgb" and colored_set:
        return "colors"
    ways = {way for other, way in evidence if way and other.startswith("grey")}
    if len(ways) == 1:
        return ways.pop()
    if reading.ids == reading.colors or None in reading.ids.values():
        return "ids"
    value = next(value for value in reading.ids if reading.ids[value] != reading.colors[value])
    raise errors.InputError(
        f"{path}: grey level {value & 255} is one class as an id and another as a colour in "
        f"{table.source}. Set dataset.mask_values to 'ids' or 'colors'."
    )


def _checked(path: Path, reading: _Readings, way: str, table: spec.MaskTable) -> Dict[int, int]:
    """Returns the chosen meaning, or raises with the values that it cannot explain."""
    meaning = reading.ids if way == "ids" else reading.colors
    known = {value: index for value, index in meaning.items() if index is not None}
    if len(known) == len(meaning):
        return known
    survey = reading.survey
    unknown = [
        (
            value,
            class_lists.hex_color(color)
            if color and (way == "colors" or level is None)
            else str(level),
        )
        for value, level, color in zip(survey.values, _levels(survey), survey.colors)
        if value not in known
    ]
    rows, columns = np.nonzero(masks.read_values(path)[1] == unknown[0][0])
    what, fix = (
        "colour",
        f"Correct the mask, or give the colour a class or 'void' in {table.source}.",
    )
    if way == "ids":
        highest = max(value for value, index in table.ids.items() if index != spec.NO_CLASS)
        what = "id"
        fix = f"Ids go from 0 to {highest}, and 255 is void."
        fix += f" Correct the mask, or add the class to {table.source}."
        fix += " If the values number instances, set dataset.mask_values = 'instances'." * (
            highest == 1
        )
    raise errors.InputError(
        f"{path} holds the unknown {what} {errors.short_list(name for _, name in unknown)} "
        f"({len(rows)} px of {unknown[0][1]}, first at x={columns[0]}, y={rows[0]}). {fix}"
    )
