"""Tells the user how the masks are read, between which readings to choose, or why none fits."""

import collections
from pathlib import Path
from typing import Counter, Dict, Iterable, List, Sequence, Set

import numpy as np

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels.mask_values import mask_files, readings
from naive_student.input_fns.labels.mask_values.census import Census, levels_in, unpack
from naive_student.input_fns.labels.mask_values.readings import WHITES, Candidate, Question

_PHOTO_COLORS = 256

_MAX_SHOWN_VALUES = 6
_HOW = {
    "ids": "as class ids",
    "colors": "by the class list's colours",
    "ids_from_1": "as ids that start at 1",
    "binary": "as black and white",
    "levels": "as one level for each class, darkest first",
}
_VIEWS = {"stored": "", "shown": " (by palette colour, not index)", "alpha": " (by their alpha)"}


def explain(nearest: Candidate, question: Question, names: Sequence[str]) -> List[str]:
    """Returns a problem for each mask that even the nearest reading cannot explain."""
    table, masks = question.table, list(nearest.masks.values())
    levels = levels_in(masks)
    hint = ""
    if len(names) in levels and len(names) not in table.ids and question.setting != "ids_from_1":
        hint = " If the ids start at 1 and 0 is void, set dataset.mask_values = 'ids_from_1'."
    elif 0 in levels and 0 not in table.ids and table.ids.get(1) == 0:
        hint = " If 0 is void, set dataset.mask_values = 'ids_from_1'."
    if len(levels) <= len(names) + 2 and None not in levels:
        hint += f" To give each class its value, set {example_setting(masks, names)}."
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
                fix = f"{_valid_ids(table)} Correct the mask, or add the class to {table.source}."
                cause += f" {fix}{hint}"
            else:
                fix = f"Correct the mask, or give the colour a class or 'void' in {table.source}."
                cause += f" {fix}"
        elif not cause:
            cause = (
                f"holds {_list_values(mask)}, and so cannot be read {name_of(nearest)} as other "
                f"masks can. Save all masks in one way.{hint}"
            )
        problems.append(f"{path} {cause}")
    return problems


def explain_layer(path: Path, mask: Census, name: str) -> str:
    """Returns the problem with a file that should mark the one class `name`."""
    cause = _inexactness(mask) or (
        f"should only mark '{name}', in the same way as that class's other masks, but holds "
        f"{_list_values(mask)}. Save it in black and white, or set "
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


def _list_values(mask: Census) -> str:
    """Lists the first few of a mask's values, as numbers or as '#RRGGBB'."""
    return errors.short_list(mask.labels().values())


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


def report_choice(
    chosen: Candidate, question: Question, names: Sequence[str], findings: Findings
) -> None:
    """Notes every choice but the plain one of the class list's own ids or colours.

    Args:
      chosen: A candidate that fits.
      question: The class list and the settings.
      names: The classes' names.
      findings: Takes the notes, and a problem where the masks may as well mean something else.
    """
    levels = levels_in(chosen.masks.values())
    is_plain = chosen.reading in ("ids", "colors") and chosen.view == "stored"
    if chosen.reading == "binary" and chosen.view == "stored" and levels <= {0, 255}:
        findings.notes.append(
            f"The masks hold only 0 and 255, so 255 is read as '{names[1]}'. "
            "To make it void, set dataset.binary_255 = False."
        )
    elif not is_plain and not question.setting:
        override = "dataset.mask_values"
        if chosen.reading == "binary" and chosen.view == "stored":
            override += ", or dataset.binary_255 = False to make white void"
        findings.notes.append(
            f"The masks are read {_describe(chosen, chosen.masks, names)}. To read them another "
            f"way, set {override}."
        )
    report_rounding(chosen, findings)
    if question.setting:
        return
    ones = [
        path
        for path, mask in chosen.masks.items()
        if mask.is_exact and mask.levels() == [0, 1] and not mask.is_unit_range
    ]
    if chosen.reading == "binary" and ones:
        findings.problems.append(
            f"Masks that mark '{names[1]}' with 1, where the others use white: {_count(ones)}. If "
            f"white (255) is '{names[1]}' too, set dataset.mask_values = 'binary'. If it is void, "
            "set it to 'ids'."
        )
    if is_plain:
        _check_other_meanings(chosen, question, names, findings)


def report_rounding(chosen: Candidate, findings: Findings) -> None:
    """Says which masks hold values that stand for no class, and what becomes of those."""
    rounded = [path for path, entry in chosen.interpretations.items() if entry.is_rounded]
    if not rounded:
        return
    text = f"Masks with soft edges, JPEG noise or stray pixels: {_count(rounded)}."
    if any(chosen.class_pixels(path)[spec.NO_CLASS] for path in rounded):
        findings.warnings.append(
            f"{text} Pixels between the classes' values are void. For exact edges, export PNG "
            "files without antialiasing. dataset.mask_values chooses another reading."
        )
    else:
        findings.notes.append(
            f"{text} Each pixel takes the nearest class, so two are cut at half. "
            "dataset.mask_values chooses another reading."
        )


def _check_other_meanings(
    chosen: Candidate, question: Question, names: Sequence[str], findings: Findings
) -> None:
    """Objects where ids and colours are read as they are, but the masks hint at something else."""
    void_only, marking = readings.void_only_masks(chosen)
    if question.binary_255 and len(names) == 2 and len(void_only) > len(marking) > 0:
        # Masks with both values show that void is meant, unless 1 is only a rare speck.
        counts = [chosen.class_pixels(path) for path in marking]
        are_specks = all(10 * pixels[1] < pixels[spec.NO_CLASS] for pixels in counts)
        is_suspect = are_specks and len(void_only) > 20 * len(marking)
        (findings.problems if is_suspect else findings.notes).append(
            f"Masks that mark nothing but 255, the id of void: {_count(void_only)}. If it is "
            f"'{names[1]}', set dataset.mask_values = { {names[0]: 0, names[1]: [1, 255]} }. If "
            "it is void, 'ids' confirms that."
        )
    colors_by_index: Dict[int, Set[object]] = collections.defaultdict(set)
    for path, mask in chosen.masks.items():
        for value, color in zip(mask.values, mask.colors) if mask.kind == "palette" else ():
            if chosen.interpretations[path].class_by_value[value] == value:
                colors_by_index[value].add(color)
    recolored = [names[index] for index, colors in colors_by_index.items() if len(colors) > 1]
    if recolored:
        findings.warnings.append(
            f"The masks' palettes show {errors.short_list(recolored)} in several colours, and are "
            f"read by index. If the colours are the classes, list them in {question.table.source}. "
            "If not, dataset.mask_values = 'ids' ends this warning."
        )
    if question.table.has_implied_ids and _may_start_at_1(chosen, question):
        findings.problems.append(
            f"No mask holds 0, so it is unclear whether 1 is '{names[0]}', the first class in "
            f"{question.table.source}, or '{names[1]}'. If the ids start at 1, set "
            "dataset.mask_values = 'ids_from_1'. If they start at 0, set it to 'ids'."
        )


def _may_start_at_1(chosen: Candidate, question: Question) -> bool:
    """Whether the masks hold 1, 2 and so on, and no listed colour says what 1 is."""
    levels = levels_in(chosen.masks.values()) - set(WHITES)
    colors = {unpack(color or 0) for mask in chosen.masks.values() for color in mask.colors}
    is_counting = len(levels) > 1 and levels == set(range(1, len(levels) + 1))
    return is_counting and not colors <= set(question.table.colors)


def ambiguity(candidates: Sequence[Candidate], question: Question, names: Sequence[str]) -> str:
    """Shows each plausible reading with its setting. A single one is shown with its doubt."""
    first = candidates[0]
    paths = first.disagreements(candidates[1]) if len(candidates) > 1 else list(first.masks)
    others = sorted(set(first.masks).difference(paths))
    lines = [f"It is unclear what the values mean in {errors.short_list(map(str, paths), 3)}."]
    if others:
        lines[0] += f" The other masks are {errors.short_list(path.name for path in others)}."
    by_values = example_setting(first.masks.values(), names)
    for candidate in candidates:
        setting = f"dataset.mask_values = '{candidate.setting}'"
        is_black_and_white = levels_in(candidate.masks.values()) <= {0, 255}
        if candidate.setting == "levels":
            setting = by_values
        elif candidate.setting == "ids" and len(names) == 2 and is_black_and_white:
            setting += " with dataset.binary_255 = False"
        reading = _describe(candidate, paths, names)
        lines.append(f"  {setting} reads them {reading}. {candidate.doubt}")
    if len(candidates) == 1 and "palette" in first.doubt:
        lines.append(f"  Or give each class its colour in {question.table.source}: 'road #6EC1E4'.")
    elif len(candidates) == 1:
        lines.append(f"  Or give each class its value: {by_values}.")
    return "\n".join(line.rstrip() for line in lines)


def name_of(candidate: Candidate) -> str:
    """Completes 'The masks are read …'."""
    return _HOW[candidate.reading] + _VIEWS[candidate.view]


def _describe(candidate: Candidate, paths: Iterable[Path], names: Sequence[str]) -> str:
    """Names a reading, and what it makes of the commonest values in some masks."""
    pixels: Dict[int, Counter[str]] = collections.defaultdict(collections.Counter)
    for path in paths:
        mask, entry = candidate.masks[path], candidate.interpretations[path]
        labels = mask.labels()
        commonest_first = sorted(zip(mask.pixels, mask.values), reverse=True)
        seen_classes: Set[int] = set()
        for count, value in commonest_first:
            index = entry.class_by_value[value]
            if not entry.is_rounded or index not in {*seen_classes, spec.NO_CLASS}:
                pixels[index][labels[value]] += count
            seen_classes.add(index)
    meanings = [
        " or ".join(label for label, _ in pixels[index].most_common(2))
        + (" is void" if index == spec.NO_CLASS else f" is '{names[index]}'")
        for index in sorted(pixels, key=lambda index: (index == spec.NO_CLASS, index))
    ]
    return f"{name_of(candidate)}: {errors.short_list(meanings, _MAX_SHOWN_VALUES)}"


def example_setting(masks: Iterable[Census], names: Sequence[str]) -> str:
    """Writes the setting that deals the masks' levels to the classes in order."""
    levels = sorted(level for level in levels_in(masks) if level is not None)
    pairs = [f"{name!r}: {level}" for name, level in zip([*names, "void"], levels)]
    if len(pairs) > _MAX_SHOWN_VALUES:
        pairs[_MAX_SHOWN_VALUES - 1 :] = ["…"]
    return f"dataset.mask_values in the manner of {{{', '.join(pairs)}}}"


def _count(paths: Sequence[Path]) -> str:
    return errors.counted_list([path.name for path in paths])
