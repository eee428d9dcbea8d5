"""Converts metrics between nested dicts (for JSON) and flat ones, and compares models by one."""

import math
from typing import Any, Dict, Mapping, NamedTuple, Optional

# Fractions by name, or None where undefined. A nested dict holds one value for each class. Each
# task chooses the names, so this cannot be a record.
Metrics = Dict[str, Any]


def flatten(metrics: Mapping[str, Any]) -> Dict[str, Optional[float]]:
    """Turns {'iou': {'sky': x}} into {'iou/sky': x}."""
    flat = {}
    for name, value in metrics.items():
        if isinstance(value, dict):
            flat.update({f"{name}/{class_name}": value[class_name] for class_name in value})
        else:
            flat[name] = value
    return flat


def nest(flat: Mapping[str, float]) -> Metrics:
    """Undoes `flatten`, giving plain floats, and None for NaN."""
    metrics: Metrics = {}
    for flat_name, value in flat.items():
        name, slash, class_name = flat_name.partition("/")
        parent = metrics.setdefault(name, {}) if slash else metrics
        parent[class_name or name] = float(value) if math.isfinite(value) else None
    return metrics


def selection_score(
    metrics: Mapping[str, Any], name: str, higher_is_better: Optional[bool] = None
) -> float:
    """Returns the metric with this flat name such that higher is better, or -inf if undefined.

    Unless `higher_is_better` is given, it holds for every metric but 'loss'.
    """
    value = flatten(metrics).get(name)
    if value is None:
        return -math.inf
    if higher_is_better is None:
        higher_is_better = name != "loss"
    return value if higher_is_better else -value


class Objective(NamedTuple):
    """The validation metric that ranks checkpoints, rounds and trials.

    Attributes:
      metric: Its flat name.
      higher_is_better: Its direction.
      in_percent: Whether it is a fraction that is shown in percent.
    """

    metric: str
    higher_is_better: bool
    in_percent: bool = False

    @classmethod
    def of_task(cls, metric: str) -> "Objective":
        """Returns the objective for the loss, or for one of an image task's fractions."""
        return cls(metric, metric != "loss", metric != "loss")

    def score(self, metrics: Mapping[str, Any]) -> float:
        """Returns its value such that higher is better, or -inf if it is undefined."""
        return selection_score(metrics, self.metric, self.higher_is_better)

    def formatted(self, value: Optional[float]) -> str:
        """Returns one of its values as text. An undefined one is a dash."""
        if value is None:
            return "-"
        return f"{100 * value:.1f}" if self.in_percent else f"{value:.4g}"
