"""A plan's trade-off: the noise and the accuracy that each number of rounds gives."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ..domain.plans import Plan

_LINE, _MARK, _FAINT = "#1f5fa8", "#c2571a", "#6b6b6b"


def draw_tradeoff(plan: Plan, path: Path) -> None:
    """The suffix chooses the format."""
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    noise, accuracy = figure.subplots(1, 2, sharex=True)
    figure.suptitle(
        f"{plan.method} ({plan.mode}): {plan.removed:,} of {plan.records:,} records removed, ε = {plan.epsilon:g}, "
        f"δ = {plan.delta:g} over {plan.erasures} erasure{'s' * (plan.erasures > 1)}"
        + (". Estimated, not proved" if plan.gaps else "")
    )
    _curve(noise, plan, "sigma", label="needed", color=_LINE, marker=".")
    _curve(noise, plan, "markov_sigma", label="by Markov's inequality", color=_FAINT, linestyle=":")
    noise.set(yscale="log", ylabel="Noise σ on each weight")
    _curve(accuracy, plan, "accuracy", label="with that noise", color=_LINE, marker=".")
    accuracy.axhline(plan.accuracy, label="without noise", color=_FAINT, linestyle="--", linewidth=1)
    accuracy.set(ylabel="Test accuracy")
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))

    configured = plan.configured
    for axes, value in ((noise, configured.sigma), (accuracy, configured.accuracy)):
        axes.plot([configured.cost], [value], "o", color=_MARK, label=f"certification.sigma = {configured.sigma:g}")
        axes.set(xlabel=f"Cost, as a share of retraining's {plan.rounds:,} rounds", xlim=(-0.02, 1.02))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(loc="lower left" if axes is noise else "lower right", fontsize="small")
    figure.savefig(path, dpi=110)


def _curve(axes: Axes, plan: Plan, field: str, **style: Any) -> None:
    if points := [(option.cost, value) for option in plan.options if (value := getattr(option, field))]:
        axes.plot(*zip(*points, strict=True), **style)
