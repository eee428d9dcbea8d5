"""Converts metrics between nested dicts (for JSON) and flat ones, and compares models by one."""

import math
from typing import Any, Dict, Mapping, Optional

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


def selection_score(metrics: Mapping[str, Any], name: str) -> float:
    """Returns the metric with this flat name such that higher is better, or -inf if undefined."""
    value = flatten(metrics).get(name)
    if value is None:
        return -math.inf
    return -value if name == "loss" else value
