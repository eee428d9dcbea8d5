"""Checks what `labeling.threshold` and `labeling.keep_share` leave of any round's pseudo-labels."""

import itertools
from typing import List, NamedTuple, Sequence

import numpy as np

from naive_student.base import errors
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store.stage_records import LabelResult

# A class gets a warning when its share of the labels changes by this factor, unless it is rare.
_SWING_FACTOR = 3
_RARE_SHARE = 0.005
_FEW_KEPT = 0.01  # As a share of what the teacher has labelled.


class Nouns(NamedTuple):
    """What messages call the thing that has one label, and one unlabelled example."""

    unit: str
    example: str


def check_something_is_kept(plan: Plan, result: LabelResult, nouns: Nouns) -> None:
    """Otherwise the round would pass for a student, and have learnt nothing from its teacher."""
    if any(result.below_threshold) and not any(result.chosen):
        raise errors.InputError(
            f"{plan.name}: labeling.threshold = {plan.labeling.threshold!r} keeps no {nouns.unit}, "
            f"so the unlabelled {nouns.example}s would teach nothing. {_lower_it(result)}"
        )


def _lower_it(result: LabelResult) -> str:
    return f"The teacher's mean confidence is {result.confidence:.2f}. Lower the threshold."


def warnings(
    plan: Plan, result: LabelResult, reference: str, reference_counts: Sequence[int], nouns: Nouns
) -> List[str]:
    """Warns of classes that have vanished from the pseudo-labels, or whose share swings.

    Where a `labeling.*` setting has removed a class, the warning names that setting.

    Args:
      plan: The student's.
      result: Its label stage's.
      reference: Names the labels to compare with.
      reference_counts: How many of those each class has.
      nouns: For the messages.
    """
    kept, dropped = np.array(result.pixels), np.array(result.below_threshold)

    def names(is_chosen: np.ndarray) -> List[str]:
        return list(itertools.compress(result.class_names, is_chosen))

    lines = []
    setting = f"{plan.name}: labeling.threshold = {plan.labeling.threshold!r}"
    if kept.sum() < _FEW_KEPT * (kept.sum() + dropped.sum()):
        lines.append(
            f"{setting} keeps under {_FEW_KEPT:.0%} of the {nouns.unit}s, so the unlabelled "
            f"{nouns.example}s teach next to nothing. {_lower_it(result)}"
        )
    filtered_out = names((dropped > 0) & (kept == 0))
    if filtered_out:
        lines.append(
            f"{setting} keeps no {nouns.unit} of {errors.short_list(filtered_out, 12)}, though the "
            "teacher predicts some. Lower it, for all classes or by name."
        )
    left_out = names((kept > 0) & (np.array(result.chosen) == 0))
    if left_out:
        lines.append(
            f"{plan.name}: labeling.keep_share = {plan.labeling.keep_share} keeps no "
            f"{nouns.example} with {errors.short_list(left_out, 12)}. Raise it."
        )
    classes = list(zip(result.class_names, _shares(reference_counts), _shares(kept)))
    lost = [name for name, old, new in classes if old and not new and name not in filtered_out]
    if lost:
        lines.append(
            f"The pseudo-labels have lost classes that {reference} have: "
            f"{errors.short_list(lost, 12)}. Label more of them, or train the teacher longer."
        )
    swung = [
        f"{name} {old:.1%} to {new:.1%}"
        for name, old, new in classes
        if new and max(new, old) > max(_RARE_SHARE, _SWING_FACTOR * min(new, old))
    ]
    if swung:
        lines.append(
            f"Class shares swing from {reference} to the new pseudo-labels: "
            f"{errors.short_list(swung, 12)}."
        )
    return lines


def _shares(counts: Sequence[int]) -> np.ndarray:
    return np.array(counts) / max(sum(counts), 1)
