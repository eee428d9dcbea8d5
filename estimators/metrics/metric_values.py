"""Converts metrics between nested dicts (for JSON) and flat ones, and compares models by one."""

import math
import re
import statistics
from typing import Any, Dict, Mapping, NamedTuple, Optional

# Fractions by name, or None where undefined. A nested dict holds one value for each class. Each
# task chooses the names, so this cannot be a record.
Metrics = Dict[str, Any]
_WEAKEST_SHOWN = 3


def flatten(metrics: Mapping[str, Any]) -> Dict[str, Optional[float]]:
    """Turns {'iou': {'sky': x}} into {'iou/sky': x}."""
    flat = {}
    for name, value in metrics.items():
        if isinstance(value, dict):
            flat.update({f"{name}/{class_name}": value[class_name] for class_name in value})
        else:
            flat[name] = value
    return flat


def of_eval_result(flat: Mapping[str, float]) -> Metrics:
    """Undoes `flatten` on what `Estimator.evaluate` returns. NaN becomes None."""
    metrics: Metrics = {}
    for flat_name, value in flat.items():
        name, slash, class_name = flat_name.partition("/")
        parent = metrics.setdefault(name, {}) if slash else metrics
        parent[class_name or name] = float(value) if math.isfinite(value) else None
    metrics.pop("global_step", None)
    return metrics


def can_rank(metrics: Mapping[str, Any], name: str) -> bool:
    """Whether a metric can tell a better model from a worse one, on the images that were scored.

    Where they hold one class, or no instance, a model that finds nothing would be perfect.

    Args:
      metrics: Any model's, on those images. A class that they lack has no IoU and no recall.
      name: The deciding metric's flat name.
    """
    is_built_in = "miou" in metrics or "top_5" in metrics
    by_class = metrics.get("iou", metrics.get("recall"))
    if not (is_built_in and isinstance(by_class, dict)):
        return True
    present = [class_name for class_name, value in by_class.items() if value is not None]
    top_k, of_class = re.fullmatch(r"top_(\d+)", name), name.partition("/")[2]
    if top_k and int(top_k[1]) >= len(by_class):  # Every model is always right.
        return False
    if of_class in by_class and of_class not in present:
        return False
    if re.fullmatch("ap|[psr]q(_things)?", name) and metrics.get("ap") is None:
        return False
    return len(present) > 1


def _pq_of_present_classes(metrics: Mapping[str, Any]) -> float:
    """COCO's PQ takes in an absent class once it is predicted, as 0, so never finding it pays."""
    scored = {name: pq for name, pq in metrics["class_pq"].items() if pq is not None}
    present = [pq for name, pq in scored.items() if metrics["iou"][name] is not None]
    return statistics.mean(present) if 0 < len(present) < len(scored) else metrics["pq"]


def selection_score(
    metrics: Mapping[str, Any], name: str, higher_is_better: Optional[bool] = None
) -> float:
    """Returns the metric with this flat name such that higher is better, or -inf if undefined.

    Unless `higher_is_better` is given, it holds for every metric but 'loss'. PQ is taken over the
    classes that the scored images hold.
    """
    value = flatten(metrics).get(name)
    if value is None:
        return -math.inf
    if name == "pq" and {"class_pq", "iou"} <= set(metrics):
        value = _pq_of_present_classes(metrics)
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


def weakest(metrics: Metrics) -> str:
    """Returns text such as ' (weakest: pole 12.0, sign 31.5)', or '' if no metric is by class."""
    by_class: Metrics = next((value for value in metrics.values() if isinstance(value, dict)), {})
    scored = sorted((score, name) for name, score in by_class.items() if score is not None)
    shown = scored[: min(_WEAKEST_SHOWN, len(scored) // 2)]
    text = ", ".join(f"{name} {100 * score:.1f}" for score, name in shown)
    return f" (weakest: {text})" if shown else ""
