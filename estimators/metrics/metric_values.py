"""Metrics as plain values: nested for JSON, flat for TensorFlow, and ranked for model selection."""

import math
from typing import Any, Dict, Mapping, Optional

# Fractions by name, or None where undefined. A nested dict holds one value for each class.
Metrics = Dict[str, Any]


def flatten(metrics: Mapping[str, Any]) -> Dict[str, Optional[float]]:
    """Turns {'iou': {'sky': x}} into {'iou/sky': x}."""
    flat = {}
    for name, value in metrics.items():
        flat.update(
            {f"{name}/{key}": item for key, item in value.items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return flat


def nest(flat: Mapping[str, float]) -> Dict[str, Any]:
    """Undoes `flatten`, giving plain floats, and None for NaN."""
    metrics: Dict[str, Any] = {}
    for name, value in flat.items():
        group, slash, key = name.partition("/")
        place = metrics.setdefault(group, {}) if slash else metrics
        place[key or group] = float(value) if math.isfinite(value) else None
    return metrics


def selection_score(metrics: Mapping[str, Any], name: str) -> float:
    """Returns a metric such that higher is better. An undefined one loses to any other."""
    value = flatten(metrics).get(name)
    return -math.inf if value is None else -value if name == "loss" else value
