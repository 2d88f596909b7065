"""A comparison as pictures: how much each method forgets, against what it costs."""

from collections.abc import Mapping, Sequence
from itertools import chain, product
from math import ceil, floor, isfinite, log10

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from ...domain.comparisons import ORIGINAL, RETRAIN, Comparison, Row
from ..figures import clipped
from .canvas import COLOURS, FONT_SIZE, PLAIN, as_svg, new_axes, style

_LETTER, _LINE = 7.0, 14.0
_LEAST_RANGE = 0.15


def cost_plots(comparison: Comparison, method: str) -> list[Markup]:
    """`method` stands out. The original model is a level, since its cost is no erasure's."""
    panels = [("forget", "Forgetting against cost", "utility on forgotten records")]
    panels.append(("attack_auc", "Leakage against cost", "attack AUC"))
    return [plot for panel in panels if (plot := _cost_plot(comparison.rows, method, *panel))]


def _cost_plot(rows: Sequence[Row], method: str, figure: str, title: str, y_label: str) -> Markup | None:
    values = {row.method: value for row in rows if (value := getattr(row, figure)) is not None and isfinite(value)}
    costs = {row.method: row.seconds for row in rows if row.seconds and row.method in values.keys() - {ORIGINAL}}
    if not costs:
        return None
    # Without their intervals, or on a narrow axis, differences that are only noise would look large.
    spans = {
        row.method: (row.attack_low, row.attack_high)
        for row in rows
        if figure == "attack_auc" and row.method in costs and row.attack_low is not None and row.attack_high is not None
    }
    extent = [*values.values(), *chain(*spans.values())]
    low, high = max(min(*extent, max(extent) - _LEAST_RANGE), 0), max(*extent, _LEAST_RANGE)
    first = floor(log10(min(costs.values())))
    axes = new_axes(title, "seconds, on a logarithmic axis", y_label, 420, max(260, 100 + 16 * len(costs)))
    axes.set(xscale="log", xlim=(10.0**first, 10.0 ** max(ceil(log10(max(costs.values()))), first + 1)))
    axes.set(ylim=(low - 0.05 * (high - low), high + 0.05 * (high - low)))
    axes.xaxis.set_major_formatter(PLAIN)
    for name, level in {ORIGINAL: "before", RETRAIN: "chance"}.items():
        if name in values:
            axes.axhline(values[name], **style(level))
    for name, span in spans.items():
        axes.plot([costs[name]] * 2, span, **style("whisker"))
    _label(axes, {name: (seconds, values[name]) for name, seconds in costs.items()})
    for name, seconds in costs.items():
        mark = style("after" if name == method else "other")
        axes.plot(seconds, values[name], marker="o", markersize=7, clip_on=False, **mark)
    return as_svg(axes)


def _label(axes: Axes, points: Mapping[str, tuple[float, float]]) -> None:
    """Name each point at the nearest place that covers no other point or name."""
    pixels = {name: axes.transData.transform(point) for name, point in points.items()}
    taken, to_data = [_box(x - 4, y, 8) for x, y in pixels.values()], axes.transData.inverted().transform
    for name, (x, y) in pixels.items():
        text = clipped(name, 16)
        width, frame = len(text) * _LETTER, axes.bbox
        places = [
            _box(left, y + lines * direction * _LINE, width)
            for lines, direction, left in product(range(20), (1, -1), (x + 8, x - 8 - width))
            if frame.x0 < left < frame.x1 + 20 - width and frame.containsy(y + lines * direction * _LINE)
        ]
        taken.append(box := next((place for place in places if not place.count_overlaps(taken)), places[0]))
        side, end = (
            "left" if box.x0 > x else "right",
            to_data((box.x0 if box.x0 > x else box.x1, (box.y0 + box.y1) / 2)),
        )
        axes.plot(*zip(points[name], end, strict=True), **style("leader"))
        font = {"fontsize": FONT_SIZE, "color": COLOURS["ink"], "parse_math": False}
        axes.text(end[0], end[1], text, ha=side, va="center", gid="class:halo", **font)


def _box(left: float, middle: float, width: float) -> Bbox:
    return Bbox.from_bounds(left, middle - _LINE / 2 + 0.25, width, _LINE - 0.5)
