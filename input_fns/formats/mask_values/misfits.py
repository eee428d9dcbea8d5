"""Tells the user why masks fit no reading, and what would make them fit."""

from pathlib import Path
from typing import Iterable, List, Sequence

import numpy as np

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.formats.mask_values import (
    mask_files,
    messages,
    readings,
)
from naive_student.input_fns.formats.mask_values.candidates import Candidate, Question
from naive_student.input_fns.formats.mask_values.census import Census

_PHOTO_COLORS = 256


def explain(nearest: Candidate, question: Question, names: Sequence[str]) -> List[str]:
    """Returns a problem for each mask that even the nearest reading cannot explain."""
    table, masks = question.table, list(nearest.masks.values())
    levels = {level for mask in masks for level in mask.levels()}
    hint = ""
    if (
        len(names) in levels
        and table.ids.get(len(names)) is None
        and question.setting != "ids_from_1"
    ):
        hint = " If the ids start at 1 and 0 is void, set dataset.mask_values = 'ids_from_1'."
    elif 0 in levels and 0 not in table.ids and table.ids.get(1) == 0:
        hint = " If 0 is void, set dataset.mask_values = 'ids_from_1'."
    if len(levels) <= len(names) + 2 and None not in levels:
        hint += f" To give each class its value, set {messages.example_setting(masks, names)}."
    if len(names) == 2:
        hint += " If the values number instances, set dataset.mask_values = 'instances'."
        if max(level or 0 for level in levels) > 127:
            hint += " To cut them at half, set it to 'binary'."
    encoding_of = readings.choose_encoding(masks, table, "ids")
    problems: List[str] = []
    for path, mask in nearest.masks.items():
        if path in nearest.interpretations:
            continue
        by_ids = (question.setting or encoding_of(mask)) != "colors"
        indices = readings.as_ids(mask, table) if by_ids else readings.as_colors(mask, table)
        unknown = [value for value, index in indices.items() if index is None]
        cause = _inexactness(mask)
        if not cause and unknown and nearest.view != "alpha":
            # Finding a pixel means decoding the file again, which only the first few are worth.
            cause = _unknown_values(path, mask, unknown, by_ids, len(problems) < 20)
            if by_ids:
                cause += (
                    f" {_valid_ids(table)} Correct the mask, or add the class to {table.source}."
                )
                cause += hint
            else:
                cause += (
                    f" Correct the mask, or give the colour a class or 'void' in {table.source}."
                )
        elif not cause:
            cause = (
                f"holds {_list_values(mask, mask.values)}, and so cannot be read "
                f"{messages.name_of(nearest)} as other masks can. Save all "
                f"masks in one way.{hint}"
            )
        problems.append(f"{path} {cause}")
    return problems


def explain_layer(path: Path, mask: Census, name: str) -> str:
    """Returns the problem with a file that should mark the one class `name`."""
    cause = _inexactness(mask) or (
        f"should only mark '{name}', in the same way as that class's other masks, but holds "
        f"{_list_values(mask, mask.values)}. Save it in black and white, or set "
        "dataset.mask_values = 'binary' to cut it at half."
    )
    return f"{path} {cause}"


def _inexactness(mask: Census) -> str:
    """Says why a mask's values cannot be taken as they are, after its name. Empty if they can."""
    if mask.is_lossy and not mask.is_exact:
        return (
            "has JPEG or other lossy compression, and its values are not clearly black and white, "
            "or the class list's colours. Export the mask as PNG."
        )
    if mask.has_fractions:
        return (
            "holds fractions that are no soft edges. Save whole class ids, or for two classes set "
            "dataset.mask_values = 'binary' to cut them at half."
        )
    if len(mask.values) > _PHOTO_COLORS and mask.kind == "rgb":
        return f"has over {_PHOTO_COLORS} colours, so it seems a photo and not a mask. Replace it."
    if len(mask.values) == 1 and mask.has_varying_alpha:
        return (
            "is drawn in its alpha channel alone, which does not fit the classes or the other "
            "masks. Save the mask as grey ids or colours."
        )
    return ""


def _list_values(mask: Census, values: Iterable[int]) -> str:
    """Lists the first few of a mask's values, as numbers or as '#RRGGBB'."""
    labels = mask.labels()
    return errors.short_list(labels[value] for value in values)


def _unknown_values(
    path: Path, mask: Census, unknown: List[int], by_ids: bool, locate: bool
) -> str:
    labels = mask.labels()
    if not by_ids:
        shown = zip(mask.values, mask.colors)
        labels.update({value: f"#{color:06X}" for value, color in shown if color is not None})
    # A region says more than the soft edge around it.
    inner_pixels = dict(zip(mask.values, mask.inner_pixels))
    unknown = sorted(unknown, key=lambda value: not inner_pixels[value])
    place = ""
    if locate:
        with mask_files.decoded(path) as decoded:
            is_unknown = decoded.convert(True, lambda values: values == unknown[0])
        row, column = np.unravel_index(is_unknown.argmax(), is_unknown.shape)
        place = f", first at x={column}, y={row}"
    return (
        f"holds the unknown {'id' if by_ids else 'colour'} "
        f"{errors.short_list(labels[value] for value in unknown)} "
        f"({mask.pixels[mask.values.index(unknown[0])]} px of {labels[unknown[0]]}{place})."
    )


def _valid_ids(table: spec.MaskTable) -> str:
    ids = sorted(value for value, index in table.ids.items() if index != spec.NO_CLASS)
    is_range = ids[-1] - ids[0] == len(ids) - 1
    text = (
        f"go from {ids[0]} to {ids[-1]}" if is_range else f"are {errors.short_list(map(str, ids))}"
    )
    return f"Ids {text}{'' if 255 in ids else ', and 255 is void'}."
