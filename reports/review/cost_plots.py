"""A comparison as pictures: how much each method forgets, against what it costs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from math import isfinite

from markupsafe import Markup

from ...domain.comparisons import ORIGINAL, RETRAIN, Comparison, Row
from ..figures import clipped
from .svg import Axes, Point, Scale, dot, line, text

_LETTER, _LINE = 7.0, 13.0
_LEAST_RANGE = 0.15


@dataclass(frozen=True)
class _Box:
    left: float
    middle: float
    width: float

    def touches(self, other: "_Box") -> bool:
        apart = self.left > other.left + other.width or other.left > self.left + self.width
        return not apart and abs(self.middle - other.middle) < _LINE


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
    low, high = min(extent), max(extent)
    x_scale = Scale.decades(min(costs.values()), max(costs.values()))
    axes = Axes(
        x_scale,
        Scale.linear(max(min(low, high - _LEAST_RANGE), 0), max(high, _LEAST_RANGE)),
        420,
        max(260, 100 + 16 * len(costs)),
    )
    levels = {ORIGINAL: "before", RETRAIN: "chance"}
    marks = [axes.level(values[name], style) for name, style in levels.items() if name in values]
    marks += [axes.line([(costs[name], end) for end in span], "whisker") for name, span in spans.items()]
    points = {name: axes.at(seconds, values[name]) for name, seconds in costs.items()}
    taken = [_Box(x - 4, y, 8) for x, y in points.values()]
    for name, (x, y) in points.items():
        label = clipped(name, 16)
        places = list(_places((x, y), len(label) * _LETTER, axes))
        box = next((place for place in places if not any(map(place.touches, taken))), places[0])
        taken.append(box)
        side = box.left if box.left > x else box.left + box.width
        marks += [line([(x, y), (side, box.middle)], "leader")] * (box.middle != y)
        marks.append(text(label, side, box.middle + 4, "halo" if box.left > x else "halo end"))
    marks += [dot(*point, "after" if name == method else "other") for name, point in points.items()]
    return axes.draw(title, "seconds, on a logarithmic axis", y_label, marks)


def _places(point: Point, width: float, axes: Axes) -> Iterator[_Box]:
    """For a label, the nearest first."""
    x, y = point
    for lines, direction, left in product(range(20), (-1, 1), (x + 8, x - 8 - width)):
        middle = y + lines * direction * (_LINE + 1)
        if axes.left < left < axes.width - width and axes.top <= middle <= axes.height - axes.bottom:
            yield _Box(left, middle, width)
