"""The metrics that users judge a model by, and the floors that `gate.metric` puts on one."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .audits import Utility
    from .params.operation import GateParams

CALIBRATION_ERROR = "calibration_error"
CLASS_METRICS = ("accuracy", "balanced_accuracy", "auroc", "average_precision", "log_loss", "brier", CALIBRATION_ERROR)
NUMBER_METRICS = ("rmse", "mae", "r2")
LOWER_IS_BETTER = frozenset({"log_loss", "brier", CALIBRATION_ERROR, "rmse", "mae"})


def on_test(utility: "Utility", metric: str | None) -> float | None:
    """None for the metric means the task's own utility."""
    return utility.test if metric in (None, utility.metric) else utility.metrics.get("test", {}).get(metric or "")


def usual(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the metrics that are listed here, in this order. A task with none of them keeps all of its own."""
    return {name: metrics[name] for name in (*CLASS_METRICS, *NUMBER_METRICS) if name in metrics} or dict(metrics)


def missed_floor(policy: "GateParams", before: float | None, after: float) -> str | None:
    """The floor on `gate.metric` that a new figure misses, as the end of a sentence."""
    is_cost = policy.metric in LOWER_IS_BETTER
    if before is not None and (after - before if is_cost else before - after) > policy.max_utility_drop:
        return f"a larger {'rise' if is_cost else 'drop'} than gate.max_utility_drop ({policy.max_utility_drop:g})"
    if policy.min_utility and (after > policy.min_utility if is_cost else after < policy.min_utility):
        return f"which is {'above' if is_cost else 'below'} gate.min_utility ({policy.min_utility:g})"
    return None


def training_shortfall(policy: "GateParams", before: "Utility | None", after: "Utility") -> str | None:
    """Why a model that was trained, and so has no audit, must wait for a reviewer."""
    old, new = before and on_test(before, policy.metric), on_test(after, policy.metric)
    if new is None or not (missed := missed_floor(policy, old, new)):
        return None
    change = f"is {new:.3f}" if old is None else f"went from {old:.3f} to {new:.3f}"
    return f"Test {policy.metric or after.metric} {change}, {missed}."
