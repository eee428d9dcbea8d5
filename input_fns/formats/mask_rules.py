"""Decides whether each mask file holds class ids or colours, from the whole data set's evidence.

A file that can be read only one way is read that way. One that can be read both ways, with
different results, follows the files like it. If they do not settle it, the user must.
"""

import dataclasses
from pathlib import Path
from typing import Dict, Iterable, Iterator, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import class_lists, masks
from naive_student.input_fns.options import DatasetOptions


class _Readings(NamedTuple):
    """One mask's values, read both as ids and as colours.

    Attributes:
      mask: The values.
      as_ids: The class index of each value if it is an id, or None if no class has that id.
      as_colors: The same if it is a colour.
    """

    mask: masks.DistinctValues
    as_ids: Dict[int, Optional[int]]
    as_colors: Dict[int, Optional[int]]

    @property
    def kind(self) -> str:
        """The mask's kind, but 'grey_rgb' for grey that is stored in three channels."""
        is_grey_rgb = self.mask.kind == "rgb" and None not in _values_as_ids(self.mask)
        return "grey_rgb" if is_grey_rgb else self.mask.kind

    @property
    def only_encoding(self) -> Optional[str]:
        """'ids' or 'colors', if just one of them gives every value a class."""
        are_ids, are_colors = None not in self.as_ids.values(), None not in self.as_colors.values()
        if are_ids == are_colors:
            return None
        return "ids" if are_ids else "colors"


def resolve(
    dataset: spec.DatasetSpec, options: DatasetOptions, findings: Findings
) -> spec.DatasetSpec:
    """Works out the class of every value in every `MaskFile`.

    Args:
      dataset: From a reader. One without a `mask_table` is returned as it is.
      options: `mask_values` overrides the decision, and `binary_255` allows black and white masks.
      findings: Takes a problem for each mask that is unreadable, ambiguous or has unknown values.

    Returns:
      The data set with masks that can be loaded. Samples whose masks have problems are left out.
    """
    table = dataset.mask_table
    if table is None:
        return dataset
    values_by_path = {}
    for samples in dataset.splits.values():
        for sample in samples:
            if isinstance(sample.label, masks.MaskFile):
                with findings.collecting():
                    values_by_path[sample.label.path] = masks.distinct_values(sample.label.path)
    may_be_binary = len(dataset.classes) == 2 and options.binary_255
    if may_be_binary and _are_black_and_white(values_by_path.values(), table):
        table = table._replace(ids={0: 0, 255: 1})
        findings.notes.append(
            f"The masks hold only 0 and 255, so 255 is read as '{dataset.classes[1].name}'. "
            "To make it void, set dataset.binary_255 = False."
        )
    readings_by_path = {path: _read_both_ways(mask, table) for path, mask in values_by_path.items()}
    evidence = {(readings.kind, readings.only_encoding) for readings in readings_by_path.values()}
    mappings = {}
    for path, readings in readings_by_path.items():
        with findings.collecting():
            encoding = options.mask_values or _choose_encoding(path, readings, evidence, table)
            mappings[path] = _class_by_value(path, readings, encoding, table)

    def with_mappings(samples: Iterable[spec.Sample]) -> Iterator[spec.Sample]:
        for sample in samples:
            label = sample.label
            if not isinstance(label, masks.MaskFile):
                yield sample
            elif label.path in mappings:
                label = dataclasses.replace(
                    label, class_by_value=mappings[label.path], upright=options.upright
                )
                yield sample._replace(label=label)

    splits = {split: tuple(with_mappings(samples)) for split, samples in dataset.splits.items()}
    return dataclasses.replace(dataset, splits=splits)


def _values_as_ids(mask: masks.DistinctValues) -> Sequence[Optional[int]]:
    """Returns each value as an id. An RGB value has one only if its channels are equal."""
    if mask.kind != "rgb":
        return mask.values
    return [color[0] if color and len(set(color)) == 1 else None for color in mask.colors]


def _are_black_and_white(all_masks: Iterable[masks.DistinctValues], table: spec.MaskTable) -> bool:
    ids = {mask_id for mask in all_masks for mask_id in _values_as_ids(mask)}
    return 255 in ids and ids <= {0, 255} and table.colors.get((255, 255, 255), 1) == 1


def _read_both_ways(mask: masks.DistinctValues, table: spec.MaskTable) -> _Readings:
    as_ids, as_colors = {}, {}
    for value, mask_id, color in zip(mask.values, _values_as_ids(mask), mask.colors):
        as_ids[value] = None if mask_id is None else table.ids.get(mask_id)
        as_colors[value] = table.colors.get(color) if color else None
        # Pascal VOC draws its void borders with index 255, in a colour that no table lists.
        if mask.kind == "palette" and as_colors[value] is None and as_ids[value] == spec.NO_CLASS:
            as_colors[value] = spec.NO_CLASS if table.colors else None
    return _Readings(mask, as_ids, as_colors)


def _choose_encoding(
    path: Path, readings: _Readings, evidence: Set[Tuple[str, Optional[str]]], table: spec.MaskTable
) -> str:
    """Returns 'ids' or 'colors'. `evidence` holds every mask's (kind, only_encoding)."""
    has_color_masks = bool({("rgb", "colors"), ("palette", "colors")} & evidence)
    if readings.kind == "rgb":
        return "colors"
    if readings.kind == "palette":
        by_ids = not table.colors or (("palette", "ids") in evidence and not has_color_masks)
        return "ids" if by_ids else "colors"
    if readings.only_encoding:
        return readings.only_encoding
    if readings.kind == "grey_rgb" and has_color_masks:
        return "colors"
    encodings = {encoding for kind, encoding in evidence if encoding and kind.startswith("grey")}
    if len(encodings) == 1:
        return encodings.pop()
    if readings.as_ids == readings.as_colors or None in readings.as_ids.values():
        return "ids"
    value = next(key for key, index in readings.as_ids.items() if index != readings.as_colors[key])
    raise errors.InputError(
        f"{path}: grey level {value & 255} is one class as an id and another as a colour in "
        f"{table.source}. Set dataset.mask_values to 'ids' or 'colors'."
    )


def _class_by_value(
    path: Path, readings: _Readings, encoding: str, table: spec.MaskTable
) -> Dict[int, int]:
    """Returns the reading for `encoding`, or raises an InputError with the values that it lacks."""
    reading = readings.as_ids if encoding == "ids" else readings.as_colors
    class_by_value = {value: index for value, index in reading.items() if index is not None}
    if len(class_by_value) == len(reading):
        return class_by_value
    mask, unknown = readings.mask, {}
    for value, mask_id, color in zip(mask.values, _values_as_ids(mask), mask.colors):
        if value not in class_by_value:
            as_color = encoding == "colors" or mask_id is None
            unknown[value] = class_lists.hex_color(color) if color and as_color else str(mask_id)
    rows, columns = np.nonzero(masks.read(path).values == min(unknown))
    if encoding == "ids":
        highest = max(value for value, index in table.ids.items() if index != spec.NO_CLASS)
        fix = f"Ids go from 0 to {highest}, and 255 is void."
        fix += f" Correct the mask, or add the class to {table.source}."
        if highest == 1:
            fix += " If the values number instances, set dataset.mask_values = 'instances'."
    else:
        fix = f"Correct the mask, or give the colour a class or 'void' in {table.source}."
    raise errors.InputError(
        f"{path} holds the unknown {'id' if encoding == 'ids' else 'colour'} "
        f"{errors.short_list(unknown.values())} ({len(rows)} px of {unknown[min(unknown)]}, "
        f"first at x={columns[0]}, y={rows[0]}). {fix}"
    )
