"""The attacks as pictures: AUC intervals, ROC curves and score distributions."""

from collections.abc import Mapping
from itertools import pairwise

from markupsafe import Markup

from ...domain.audits import ATTACKS, Finding, Histogram, Result
from ...domain.gate import CHANCE
from .svg import Axes, Scale, dot, text

_WIDTH, _HEIGHT = 280, 220


def interval_plot(findings: Mapping[str, Finding], margin: float | None) -> Markup:
    count = len(findings)
    axes = Axes(Scale(0, 1, [0, 0.25, 0.5, 0.75, 1]), Scale(0, count, ()), 560, 64 + 34 * count, left=120)
    marks = []
    if margin is not None:
        corners = [(CHANCE - margin, 0), (CHANCE + margin, 0), (CHANCE + margin, count), (CHANCE - margin, count)]
        marks.append(axes.line(corners, "band"))
    marks.append(axes.upright(CHANCE, "chance"))
    for place, (name, finding) in enumerate(findings.items()):
        middle = count - place - 0.5
        marks.append(text(ATTACKS[name].title, axes.left - 10, axes.at(0, middle)[1] + 4, "end"))
        for style, result, y in (("before", finding.before, middle + 0.16), ("after", finding.after, middle - 0.16)):
            attack = result.attack
            marks.append(axes.line([(max(attack.low, 0), y), (min(attack.high, 1), y)], style))
            marks.append(dot(*axes.at(attack.auc, y), style))
    return axes.draw("Each attack's AUC and its interval", "AUC: over-forgotten ← 0.5 → still a member", "", marks)


def _roc_plot(results: Mapping[str, Result]) -> Markup | None:
    """By style. Logarithmic axes have no place for 0, so a curve starts where its attack first catches a record."""
    curves = {style: [point for point in result.roc if min(point) > 0] for style, result in results.items()}
    rates = [rate for result in results.values() for point in result.roc for rate in point if rate > 0]
    if not rates:
        return None
    scale = Scale.decades(min(*rates, 0.1), 1, percent=True)
    axes = Axes(scale, scale, _WIDTH, _HEIGHT)
    marks = [axes.line([(scale.low, scale.low), (1, 1)], "chance")]
    marks += [axes.line(points, style) for style, points in curves.items()]
    return axes.draw("ROC, on logarithmic axes", "false positive rate", "true positive rate", marks)


def finding_plots(finding: Finding) -> list[Markup]:
    return result_plots({"before": ("Scores before", finding.before), "after": ("Scores after", finding.after)})


def result_plots(results: Mapping[str, tuple[str, Result]]) -> list[Markup]:
    """One plot of the ROC curves, by style, then each result's scores under its title."""
    roc = _roc_plot({style: result for style, (_, result) in results.items()})
    histograms = {
        title: found
        for title, result in results.values()
        if (found := result.histogram) and any(found.members) and any(found.non_members)
    }
    together = list(histograms.values())
    scores = [_score_plot(one, title, _score_axes(one, together)) for title, one in histograms.items()]
    return [roc, *scores] if roc else scores


def _score_axes(histogram: Histogram, together: list[Histogram]) -> Axes:
    """The same for all, unless that would squeeze one into a sliver."""
    low, high = min(one.low for one in together), max(one.high for one in together)
    if any(one.high - one.low < (high - low) / 3 for one in together):
        return _score_axes(histogram, [histogram])
    tallest = max(max(shares) for one in together for shares in _shares(one).values())
    return Axes(Scale.linear(low, high), Scale.linear(0, tallest, percent=True), _WIDTH, _HEIGHT)


def _shares(histogram: Histogram) -> dict[str, list[float]]:
    """Each group as shares of itself, since the two differ in size."""
    groups = {"forgotten": histogram.members, "held-out": histogram.non_members}
    return {style: [count / sum(counts) for count in counts] for style, counts in groups.items()}


def _score_plot(histogram: Histogram, title: str, axes: Axes) -> Markup:
    low, high, bins = histogram.low, histogram.high, len(histogram.members)
    edges = [low + (high - low) * place / bins for place in range(bins + 1)]
    marks = []
    for style, heights in _shares(histogram).items():
        steps = [(x, height) for pair, height in zip(pairwise(edges), heights, strict=True) for x in pair]
        marks.append(axes.line([(low, 0), *steps, (high, 0)], style))
    return axes.draw(title, "the attack's score", "share of records", marks)
