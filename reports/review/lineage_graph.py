"""The versions as a graph, oldest at the top, with an arrow from each parent to its child."""

from collections.abc import Mapping

from markupsafe import Markup

from ...domain.requests import id_ranges
from ...domain.versions import TRAINED, Version
from ..figures import clipped
from ..templates import render

SHOWN = 8


def lineage_graph(versions: Mapping[int, Version], reviewed: Version) -> Markup:
    """Of many versions it shows the reviewed one's parent, and those made nearest to it."""
    nearest = sorted(versions, key=lambda number: (number != reviewed.parent, abs(number - reviewed.number)))
    rows = {number: row for row, number in enumerate(sorted(nearest[:SHOWN]))}
    nodes = [
        {
            "title": f"Version {version.number}, {version.status}",
            "claim": "" if version.method == TRAINED else f"{version.guarantee.kind}, {version.verdict}",
            "origin": clipped(_origin(version), 52),
            "is_reviewed": version.number == reviewed.number,
            "rows_to_parent": rows[version.number] - rows[version.parent] if version.parent in rows else 0,
        }
        for version in map(versions.__getitem__, rows)
    ]
    return Markup(render("review/lineage.html", nodes=nodes))


def _origin(version: Version) -> str:
    parent = f" from version {version.parent}" if version.parent else ""
    requests = f", for {id_ranges(version.requests)}" if version.requests else ""
    return f"{version.method}{parent}{requests}"
