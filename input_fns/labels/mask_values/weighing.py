"""Chooses one reading for all of a data set's masks.

Every reading that the class list and the settings allow is tried on every mask. Of those that
explain all values, the likeliest wins: one without a doubt against it, then one that takes the
files as they are stored, then one that rounds nothing. If several are left and they disagree,
the user must choose.
"""

import collections
import dataclasses
from pathlib import Path
from typing import Counter, Dict, Iterable, Iterator, List, NamedTuple, Optional, Set, Tuple

from naive_student.input_fns import spec
from naive_student.input_fns.labels.mask_values import census, readings
from naive_student.input_fns.labels.mask_values.census import Census
from naive_student.input_fns.labels.mask_values.readings import WHITES, Candidate, Masks, Question

_DARKEST_SEEN = 32  # Nobody picks darker greys than this to tell classes apart by eye.

_MIN_LEVEL_STEP = 8
_VIEWS_BY_SETTING = {
    "alpha": ("alpha",),
    "binary": ("stored", "shown"),
    "colors": ("stored", "shown"),
}


def is_last_resort(
    candidate: Candidate, stored: Masks, plainest: Candidate, question: Question
) -> bool:
    """Whether a candidate is only for masks that the plainer ones cannot explain.

    Args:
      candidate: One that fits.
      stored: The masks' values.
      plainest: The first candidate that fits and is not doubted.
      question: The class list and the settings.
    """
    if candidate.view == "stored":
        if candidate.reading == "binary":  # A mask that is all white is more likely all void.
            return not any(len(mask.values) > 1 and _shows_white(mask) for mask in stored.values())
        return candidate.reading not in ("ids", "colors")
    if plainest.view != "stored" or question.table.colors:
        return True
    # As stored, the classes may be the wrong way round: what nobody sees would be the object, or
    # a few white pixels on black would be the background.
    if candidate.view == "alpha":
        return question.class_count != 2 or not any(
            plainest.interpretations[path].class_by_value.get(mask.hidden_value) == 1
            for path, mask in stored.items()
            if mask.hidden_value is not None and mask.has_varying_alpha
        )
    return _commonest_class(plainest) <= 0 or _commonest_class(candidate) != 0


def _has_white(mask: Census) -> bool:
    return any(level in WHITES for level in mask.levels())


def _shows_white(mask: Census) -> bool:
    """Whether a mask has 255 or 65535, and not as a palette index with a colour of its own."""
    return _has_white(mask) and _has_white(mask.as_shown())


def _commonest_class(candidate: Candidate, paths: Iterable[Path] = ()) -> int:
    """Returns the class index with the most pixels in some masks, or by default in all."""
    counts: Counter[int] = collections.Counter()
    for path in paths or candidate.masks:
        counts.update(candidate.class_pixels(path))
    return counts.most_common(1)[0][0]


def void_only_masks(candidate: Candidate) -> Tuple[List[Path], List[Path]]:
    """Finds the masks in which white, as void, is all that is marked.

    Returns:
      Those masks, and the ones that mark a class past the first with more than stray pixels.
    """
    void_only, marking = [], []
    for path, mask in candidate.masks.items():
        counts = candidate.class_pixels(path)
        void = counts[spec.NO_CLASS] if _shows_white(mask) else 0
        marked = sum(pixels for index, pixels in counts.items() if index > 0)
        if marked > min(readings.STRAY_PIXELS, void / 20):
            marking.append(path)
        elif void and counts[0]:
            void_only.append(path)
    return void_only, marking


def about_void(candidate: Candidate, question: Question) -> str:
    """Doubts a reading by which what was drawn in white is void, and hardly anything is a class."""
    if not question.binary_255 or question.table.colors.get(readings.WHITE) == spec.NO_CLASS:
        return ""
    counts = {path: candidate.class_pixels(path) for path in candidate.masks}
    void_only, marking = void_only_masks(candidate)
    if candidate.reading == "binary":
        # Dots of 1 beside 255 in most masks are a habit, such as point labels, and no accident.
        dotted = [mask for mask in candidate.masks.values() if mask.levels() == [0, 1, 255]]
        is_habit = len(dotted) > 1 and 2 * len(dotted) > len(candidate.masks)
        return "Most masks hold 1 as well as 255." if is_habit else ""
    if not any(
        _has_white(candidate.masks[path]) and counts[path][spec.NO_CLASS] for path in counts
    ):
        return ""
    if not any(index > 0 for mask_counts in counts.values() for index in mask_counts):
        return "No mask would mark any class but the first."
    if question.class_count > 2 or len(void_only) <= len(marking):
        return ""
    # One mask with both the object and void shows that void is meant, unless it is a mere speck.
    with_both = [path for path in marking if counts[path][spec.NO_CLASS] > readings.STRAY_PIXELS]
    is_speck = [10 * counts[path][1] < counts[path][spec.NO_CLASS] for path in with_both] == [True]
    return "Most masks would mark nothing but void." if not with_both or is_speck else ""


def about_palettes(candidate: Candidate, stored: Masks, question: Question) -> str:
    """Doubts indices that an image editor chose, and colours that only a viewer's settings did."""
    palettes = {path: mask for path, mask in stored.items() if mask.kind == "palette"}
    if candidate.view == "alpha" or not palettes:
        return ""
    classes_by_color: Dict[Optional[int], Set[int]] = collections.defaultdict(set)
    colors_by_class: Dict[int, Set[Optional[int]]] = collections.defaultdict(set)
    for path, mask in palettes.items():
        for value, color in zip(mask.values, mask.colors):
            index = candidate.interpretations[path].class_by_value[value]
            if index != spec.NO_CLASS:
                classes_by_color[color].add(index)
                colors_by_class[index].add(color)
    if candidate.view == "shown":
        commonest = {mask.values[mask.pixels.index(max(mask.pixels))] for mask in palettes.values()}
        flips = (
            commonest == {0} and len({_commonest_class(candidate, [path]) for path in palettes}) > 1
        )
        is_binary = candidate.reading == "binary"
        return "Some masks would be the inverse of the others." if flips and is_binary else ""
    has_shared_color = any(len(indices) > 1 for indices in classes_by_color.values())
    # Two tools may colour the same indices in two ways, but then colours outnumber classes.
    may_be_colors = has_shared_color or len(classes_by_color) <= question.class_count
    if may_be_colors and any(len(colors) > 1 for colors in colors_by_class.values()):
        return "The palettes differ in order, so one class would have several colours."
    # A GIF of the grey ids 0 and 2 has them at the indices 0 and 1.
    greys = [(census.unpack(color or 0), indices) for color, indices in classes_by_color.items()]
    are_ids = all(len(set(color)) == 1 and color[0] < _DARKEST_SEEN for color, _ in greys)
    if are_ids and len(greys) > 1 and any({color[0]} != indices for color, indices in greys):
        return "The palettes hold grey levels that look like other ids than their indices."
    return ""


class Verdict(NamedTuple):
    """The outcome of weighing.

    Attributes:
      best: The likeliest candidate. If none fits, it is the one that explains the most masks.
      rivals: Others that are as likely, and read some mask differently.
    """

    best: Candidate
    rivals: List[Candidate]


def weigh(stored: Masks, alphas: Optional[Masks], question: Question) -> Verdict:
    """Tries every reading on every mask.

    Args:
      stored: The masks' values.
      alphas: The same files' alpha channels, or None if there is no reason to look at those.
      question: The class list and the settings.
    """
    views = {"stored": stored}
    if any(mask.kind == "palette" for mask in stored.values()):
        views["shown"] = {path: mask.as_shown() for path, mask in stored.items()}
    if alphas is not None:
        views["alpha"] = alphas
    candidates = [
        _try(reading, view, masks)
        for view, masks in views.items()
        for reading in _readings(view, list(masks.values()), question)
    ]
    fitting = [candidate for candidate in candidates if candidate.fits]
    if not fitting:
        return Verdict(max(candidates, key=lambda candidate: len(candidate.interpretations)), [])
    for candidate in fitting:
        doubt = about_void(candidate, question)
        candidate.doubt = doubt or about_palettes(candidate, stored, question)
    as_stored = [candidate for candidate in fitting if candidate.view == "stored"]
    if as_stored and all(candidate.doubt for candidate in as_stored):
        for candidate in fitting:
            if candidate.view == "alpha":
                candidate.doubt = "Transparency may only be there to show void or the background."
    plainest = min(fitting, key=lambda candidate: bool(candidate.doubt))
    for candidate in fitting:
        candidate.is_last_resort = is_last_resort(candidate, stored, plainest, question)
    fitting.sort(key=Candidate.rank)
    best = fitting[0]
    distinct = [best]
    for candidate in fitting[1:]:
        # That one channel is cleaner than another does not make it the one that was meant.
        compared = 2 if (candidate.view == "alpha") != (best.view == "alpha") else 3
        is_as_likely = bool(best.doubt) or candidate.rank()[:compared] == best.rank()[:compared]
        if is_as_likely and all(candidate.disagreements(other) for other in distinct):
            distinct.append(candidate)
    if question.setting:  # The user's word outweighs every doubt.
        return Verdict(dataclasses.replace(best, doubt=""), [])
    return Verdict(best, distinct[1:])


def _readings(view: str, masks: List[Census], question: Question) -> Iterator[readings.Reading]:
    """Yields the readings that are worth trying on one view. At least one view gets one."""
    table, class_count, setting = question.table, question.class_count, question.setting
    if setting and view not in _VIEWS_BY_SETTING.get(setting, ("stored",)):
        return
    if setting == "alpha":
        setting = "binary" if class_count == 2 else None
    elif setting == "colors" and view == "shown":
        setting = None
    levels = {level for mask in masks for level in mask.levels()}
    if setting in ("ids", "colors"):
        encoding = setting
        yield readings.declared(setting, table, lambda mask: encoding)
    elif setting is None:
        for preferred in ("ids", "colors") if table.colors else ("ids",):
            encoding_of = readings.choose_encoding(masks, table, preferred)
            yield readings.declared(preferred, table, encoding_of)
    # Guesses are for class lists that give no values of their own.
    may_guess = setting is None and all(table.ids.get(i) == i for i in range(class_count))
    has_white = any(max(point) > 127 for mask in masks for point in mask.points())
    allows_white = question.binary_255 and table.colors.get(readings.WHITE, 1) == 1
    is_only_white = setting == "ids" and levels <= {0, 255}
    if setting == "binary" or (
        class_count == 2 and has_white and allows_white and (may_guess or is_only_white)
    ):
        yield readings.binary(cuts_anything=setting == "binary")
    if setting == "ids_from_1" or (may_guess and _start_at_1(masks, class_count)):
        yield readings.ids_from_1(class_count)
    if may_guess and (class_count > 2 or not levels.intersection(WHITES)):
        min_step = 1 if question.any_levels else _MIN_LEVEL_STEP
        by_levels = readings.levels(masks, class_count, min_step, table.colors)
        if by_levels:
            yield by_levels


def _start_at_1(masks: List[Census], class_count: int) -> bool:
    """Whether no mask holds 0, and the id past the last class is more than a stray pixel."""
    pixels: Counter[Optional[int]] = collections.Counter()
    for mask in masks:
        pixels.update(dict(zip(mask.levels(), mask.pixels)))
    return not pixels[0] and pixels[class_count] > readings.STRAY_PIXELS


def _try(reading: readings.Reading, view: str, masks: Masks) -> Candidate:
    interpretations = {}
    for path, mask in masks.items():
        interpretation = reading.interpret(mask)
        is_only_in_alpha = view != "alpha" and len(mask.values) == 1 and mask.has_varying_alpha
        if interpretation is not None and not is_only_in_alpha:
            interpretations[path] = interpretation
    return Candidate(reading.setting, view, masks, interpretations)
