"""The versions as a graph, oldest at the top, with an arrow from each parent to its child."""

from collections.abc import Mapping

from markupsafe import Markup

from ...domain.requests import id_ranges
from ...domain.versions import TRAINED, Version
from ..figures import clipped
from .svg import element, line, picture, text

SHOWN = 8
_LEFT, _WIDTH, _HEIGHT, _STEP = 44, 360, 44, 64


def lineage_graph(versions: Mapping[int, Version], reviewed: Version) -> Markup:
    """Of many versions, its parent and those made nearest to it."""
    nearest = sorted(versions, key=lambda number: (number != reviewed.parent, abs(number - reviewed.number)))
    tops = {number: 2 + place * _STEP for place, number in enumerate(sorted(nearest[:SHOWN]))}
    parts = []
    for number, top in tops.items():
        version = versions[number]
        if version.parent in tops:
            parts += _arrow(tops[version.parent], top)
        style = "node reviewed" if number == reviewed.number else "node"
        parts.append(element("rect", style, x=_LEFT, y=top, width=_WIDTH, height=_HEIGHT, rx=5))
        parts.append(text(f"Version {number}, {version.status}", _LEFT + 10, top + 18, "title"))
        claim = "" if version.method == TRAINED else f"{version.guarantee.kind}, {version.verdict}"
        parts.append(text(claim, _LEFT + _WIDTH - 10, top + 18, "end"))
        parts.append(text(clipped(_origin(version), 52), _LEFT + 10, top + 35, "faint"))
    return picture("The lineage of the versions", _LEFT + _WIDTH + 2, max(tops.values()) + _HEIGHT + 2, parts)


def _origin(version: Version) -> str:
    parent = f" from version {version.parent}" if version.parent else ""
    requests = f", for {id_ranges(version.requests)}" if version.requests else ""
    return f"{version.method}{parent}{requests}"


def _arrow(parent_top: int, child_top: int) -> list[Markup]:
    """Straight down to the next box, or else around the side."""
    if child_top - parent_top == _STEP:
        x, y = _LEFT + 40, child_top
        return [
            line([(x, parent_top + _HEIGHT), (x, y)], "edge"),
            line([(x - 4, y - 7), (x, y), (x + 4, y - 7)], "edge"),
        ]
    lane, start, y = _LEFT - min(6 * (child_top - parent_top) / _STEP, 42), parent_top + 30, child_top + 14
    around = [(_LEFT, start), (lane, start), (lane, y), (_LEFT, y)]
    return [line(around, "edge"), line([(_LEFT - 7, y - 4), (_LEFT, y), (_LEFT - 7, y + 4)], "edge")]
