"""Names the classes that a mean score hides: the weakest, and those that are never predicted."""

from typing import Optional, Sequence

from naive_student import errors
from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.experiments.console import percent

_WEAKEST_SHOWN = 3


def weakest(metrics: Metrics) -> str:
    """Returns text such as ' (weakest: pole 12.0, sign 31.5)', or '' if no metric is by class."""
    by_class: Metrics = next((value for value in metrics.values() if isinstance(value, dict)), {})
    scored = sorted((score, name) for name, score in by_class.items() if score is not None)
    shown = scored[: min(_WEAKEST_SHOWN, len(scored) // 2)]
    text = ", ".join(f"{name} {percent(score)}" for score, name in shown)
    return f" (weakest: {text})" if shown else ""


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
