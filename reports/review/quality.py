"""How good the model is: every metric on the test records and at each client, and its calibration."""

from markupsafe import Markup

from ...domain.metrics import LOWER_IS_BETTER, usual
from ...domain.withholding import WITHHELD, withheld_parts
from ..figures import Table, clipped, number
from .canvas import COLOURS, PERCENT, as_svg, new_axes, style
from .evidence import Evidence

_NAMES = {"auroc": "AUROC", "rmse": "RMSE", "mae": "MAE", "r2": "R²", "brier": "Brier score"}


def metrics_table(evidence: Evidence) -> Table | None:
    version = evidence.version
    columns = {f"Version {version.number}": ("utility", False)}
    if evidence.audit:
        columns = {f"Version {version.parent}\nbefore": ("utility_before", True), **columns}
    tests = {key: usual(version.audit[key].get("metrics", {}).get("test", {})) for key, _ in columns.values()}
    hidden = {key for key, before in columns.values() if "test" in withheld_parts(evidence.withheld, before=before)}
    gate_metric = version.params["gate"].get("metric")
    rows = [
        [_label(name, gate_metric), *(WITHHELD if key in hidden else number(tests[key].get(name)) for key in tests)]
        for name in tests["utility"]
    ]
    return Table(["On the test records", *columns], rows, marked=len(columns)) if len(rows) > 1 else None


def clients_table(evidence: Evidence) -> Table | None:
    """The gate's metric, and for a classifier its calibration. More columns would not fit a page."""
    version = evidence.version
    if not (found := version.by_client):
        return None
    available = list(dict.fromkeys(name for metrics in found.values() for name in metrics))
    first = version.params["gate"].get("metric") or available[0]
    names = list(
        dict.fromkeys([first, *(name for name in ("auroc", "calibration_error", "rmse") if name in available)])
    )
    rows = [[clipped(client, 24), *(number(metrics.get(name)) for name in names)] for client, metrics in found.items()]
    note = "This version, on each client's held-out records. A client with too few people among them is left out."
    return Table(["Client", *(_label(name, None) for name in names)], rows, [note])


def calibration_plot(evidence: Evidence) -> Markup | None:
    keys = {"before": "utility_before", "after": "utility"}
    curves = {
        name: points for name, key in keys.items() if (points := evidence.version.audit.get(key, {}).get("calibration"))
    }
    if "after" not in curves:
        return None
    top = min(1.1 * max(value for points in curves.values() for point in points for value in point), 1)
    axes = new_axes("Calibration on the test records", "Predicted probability", "Observed frequency", 320, 300)
    axes.set(xlim=(0, top), ylim=(0, top))
    axes.plot([0, top], [0, top], **style("chance"))
    for name, points in curves.items():
        face = COLOURS["paper" if name == "before" else "blue"]
        axes.plot(
            *zip(*points, strict=True), marker="o", markersize=5, markerfacecolor=face, clip_on=False, **style(name)
        )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PERCENT)
    return as_svg(axes)


def _label(name: str, gate_metric: str | None) -> str:
    notes = ["lower is better"] * (name in LOWER_IS_BETTER) + ["the gate's metric"] * (name == gate_metric)
    return "\n".join(filter(None, [_NAMES.get(name, name.replace("_", " ").capitalize()), "; ".join(notes)]))
