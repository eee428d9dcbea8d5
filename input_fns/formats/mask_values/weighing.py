"""Chooses one reading for all of a data set's masks.

Every reading that the class list and the settings allow is tried on every mask. Of those that
explain all values, the likeliest wins: one without a doubt against it, then one that takes the
files as they are stored, then one that rounds nothing. If several are left and they disagree,
the user must choose.
"""

import collections
import dataclasses
from typing import Counter, Iterator, List, NamedTuple, Optional

from naive_student.input_fns.formats.mask_values import doubts, readings, rounding
from naive_student.input_fns.formats.mask_values.candidates import Candidate, Masks, Question
from naive_student.input_fns.formats.mask_values.census import Census
from naive_student.input_fns.formats.mask_values.rounding import WHITES

_MIN_LEVEL_STEP = 8
_VIEWS_BY_SETTING = {
    "alpha": ("alpha",),
    "binary": ("stored", "shown"),
    "colors": ("stored", "shown"),
}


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
        about_void = doubts.about_void(candidate, question)
        candidate.doubt = about_void or doubts.about_palettes(candidate, stored, question)
    as_stored = [candidate for candidate in fitting if candidate.view == "stored"]
    if as_stored and all(candidate.doubt for candidate in as_stored):
        for candidate in fitting:
            if candidate.view == "alpha":
                candidate.doubt = "Transparency may only be there to show void or the background."
    plainest = min(fitting, key=lambda candidate: bool(candidate.doubt))
    for candidate in fitting:
        candidate.is_last_resort = doubts.is_last_resort(candidate, stored, plainest, question)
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
    return not pixels[0] and pixels[class_count] > rounding.STRAY_PIXELS


def _try(reading: readings.Reading, view: str, masks: Masks) -> Candidate:
    interpretations = {}
    for path, mask in masks.items():
        interpretation = reading.interpret(mask)
        is_only_in_alpha = view != "alpha" and len(mask.values) == 1 and mask.has_varying_alpha
        if interpretation is not None and not is_only_in_alpha:
            interpretations[path] = interpretation
    return Candidate(reading.setting, view, masks, interpretations)
