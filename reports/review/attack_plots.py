"""The attacks as pictures: AUC intervals, ROC curves and score distributions."""

from collections.abc import Mapping
from math import floor, log10

import numpy as np
from markupsafe import Markup

from ...domain.audits import ATTACKS, Finding, Histogram, Result
from ...domain.gate import CHANCE
from .canvas import COLOURS, PERCENT, as_svg, new_axes, style

_WIDTH, _HEIGHT = 280, 220


def interval_plot(findings: Mapping[str, Finding], margin: float | None) -> Markup:
    count, x_label = len(findings), "AUC: over-forgotten ← 0.5 → still a member"
    axes = new_axes("Each attack's AUC and its interval", x_label, "", 560, 66 + 34 * count, left=120)
    axes.set(xlim=(0, 1), ylim=(count - 0.5, -0.5), xticks=np.linspace(0, 1, 5))
    axes.set_yticks(range(count), [ATTACKS[name].title for name in findings], color=COLOURS["ink"])
    axes.grid(False, axis="y")
    if margin is not None:
        axes.axvspan(CHANCE - margin, CHANCE + margin, **style("band"))
    axes.axvline(CHANCE, **style("chance"))
    for row, finding in enumerate(findings.values()):
        for name, result, y in (("before", finding.before, row - 0.16), ("after", finding.after, row + 0.16)):
            attack, face = result.attack, COLOURS["paper" if name == "before" else "blue"]
            axes.plot([attack.low, attack.high], [y, y], **style(name))
            axes.plot(attack.auc, y, marker="o", markersize=8, markerfacecolor=face, clip_on=False, **style(name))
    return as_svg(axes)


def finding_plots(finding: Finding) -> list[Markup]:
    return result_plots({"before": ("Scores before", finding.before), "after": ("Scores after", finding.after)})


def result_plots(results: Mapping[str, tuple[str, Result]]) -> list[Markup]:
    """One plot of the ROC curves, each in the style of its key, then each result's scores under its title."""
    roc = _roc_plot({name: result for name, (_, result) in results.items()})
    histograms = {
        title: found
        for title, result in results.values()
        if (found := result.histogram) and any(found.members) and any(found.non_members)
    }
    scores = [_score_plot(title, histogram, list(histograms.values())) for title, histogram in histograms.items()]
    return [roc, *scores] if roc else scores


def _roc_plot(results: Mapping[str, Result]) -> Markup | None:
    """Logarithmic axes have no place for 0, so a curve starts where its attack first catches a record."""
    rates = [rate for result in results.values() for point in result.roc for rate in point if rate > 0]
    if not rates:
        return None
    ticks = 10.0 ** np.arange(floor(log10(min(*rates, 0.1)) + 1e-9), 1)
    axes = new_axes("ROC, on logarithmic axes", "false positive rate", "true positive rate", _WIDTH, _HEIGHT)
    axes.set(xscale="log", yscale="log", xlim=(ticks[0], 1), ylim=(ticks[0], 1), xticks=ticks, yticks=ticks)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PERCENT)
    axes.plot(ticks, ticks, **style("chance"))
    for name, result in results.items():
        if points := [point for point in result.roc if min(point) > 0]:
            axes.plot(*zip(*points, strict=True), clip_on=False, **style(name))
    return as_svg(axes)


def _score_plot(title: str, histogram: Histogram, together: list[Histogram]) -> Markup:
    """The histograms share their axes, unless that would squeeze one into a sliver."""
    span = max(other.high for other in together) - min(other.low for other in together)
    if any(other.high - other.low < span / 3 for other in together):
        together = [histogram]
    low, high = min(other.low for other in together), max(other.high for other in together)
    padding = 0.05 * max(abs(low), 1) if high - low <= 1e-3 * max(abs(low), abs(high), 1e-9) else 0
    tallest = max(fractions.max() for other in together for fractions in _fractions(other).values())
    axes = new_axes(title, "the attack's score", "fraction of records", _WIDTH, _HEIGHT)
    axes.set(xlim=(low - padding, high + padding), ylim=(0, 1.05 * tallest))
    axes.yaxis.set_major_formatter(PERCENT)
    for name, fractions in _fractions(histogram).items():
        axes.stairs(fractions, np.linspace(histogram.low, histogram.high, len(fractions) + 1), **style(name))
    return as_svg(axes)


def _fractions(histogram: Histogram) -> dict[str, np.ndarray]:
    """Each group as fractions of itself, since the two differ in size."""
    groups = {"forgotten": histogram.members, "held-out": histogram.non_members}
    return {name: np.array(counts) / sum(counts) for name, counts in groups.items()}
