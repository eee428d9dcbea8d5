"""Warns of classes that a split has and a model never predicts, which a mean score hides."""

from typing import Optional, Sequence

from naive_student import errors


def warning(
    confusion: Optional[Sequence[Sequence[int]]], class_names: Sequence[str], split: str
) -> Optional[str]:
    """Returns the warning, or None if no class is missed.

    Args:
      confusion: Counts as [true class, predicted class]. A plug-in task may have none, or one that
        is not by class.
      class_names: In id order.
      split: The name of what was scored.
    """
    if confusion is None or len(confusion) != len(class_names):
        return None
    missed = [
        name
        for name, as_truth, as_prediction in zip(class_names, confusion, zip(*confusion))
        if any(as_truth) and not any(as_prediction)
    ]
    if not missed:
        return None
    return (
        f"Classes that the model never predicts on {split}, so that their IoU or recall is 0: "
        f"{errors.short_list(missed, 12)}. Label more of them, or train longer."
    )
