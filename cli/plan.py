"""`rescind plan`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..domain.errors import InputError
from ..domain.plans import Option, Plan
from .options import AsJson, Settings, workspace_of
from .output import complain, counted, say, say_json, say_table
from .progress import running_flow

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def plan(
    context: typer.Context,
    share: Annotated[float, typer.Option(help="Of the training records, erased between two retrainings.")] = 0.001,
    epsilon: Annotated[float | None, typer.Option(help="By default certification.epsilon.")] = None,
    delta: Annotated[float | None, typer.Option(help="By default certification.delta.")] = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="r2d or d2d.")] = "r2d",
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the trade-off: .png, .svg or .pdf.")] = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Show the rounds, noise and accuracy of a certified erasure. Changes no model or data."""
    from ..backends.params_file import parse_settings

    workspace, overrides = workspace_of(context), parse_settings(settings or ())
    given = {"certification.epsilon": epsilon, "certification.delta": delta}
    overrides |= {key: value for key, value in given.items() if value is not None}
    if plot and (plot.suffix.lower() not in _PLOT_SUFFIXES or plot.is_dir() or not plot.parent.is_dir()):
        raise InputError(f"Cannot draw to {plot}. Name a .png, .svg or .pdf file in a folder that exists.")
    with running_flow(workspace, overrides):
        from ..flows.plan import plan

        found = plan(workspace.root, share, method, overrides)
    if plot:
        from ..reports.tradeoff import draw_tradeoff

        draw_tradeoff(found, plot)
    for gap in found.gaps:
        complain(f"These figures are estimates, and an erasure would be empirical. {gap}")
    return say_json(asdict(found)) if as_json else say_plan(found)


def say_plan(plan: Plan) -> None:
    warning = " Estimated, not proved." if plan.gaps else ""
    say(
        f"{plan.method} ({plan.mode}), removing {plan.removed:,} of {plan.records:,} records, at ε = {plan.epsilon:g} "
        f"and δ = {plan.delta:g} over {counted(plan.erasures, 'erasure')}.{warning}",
        f"Retraining takes {counted(plan.rounds, 'round')}. Test accuracy without noise is {plan.accuracy:.3f}.",
        "",
    )
    noises = ["sensitivity", "sigma", *(["markov_sigma"] if plan.mode == "sgd" else [])]
    lines = [
        [option.rounds, f"{option.cost:.0%}", *(_short(getattr(option, key)) for key in noises), option.accuracy]
        for option in plan.options
    ]
    say_table(["rounds", "cost", *noises, "accuracy"], lines)
    say("", f"As configured: {_describe(plan.configured)}")
    if plan.suggested:
        say(f"Cheapest within a point of accuracy: {_describe(plan.suggested)} It takes effect at the next training.")
    elif not plan.gaps:
        say("Nothing cheaper than retraining keeps the accuracy. Raise model.ridge or ε, or lower the share.")


def _describe(option: Option) -> str:
    work = "retraining" if option.cost == 1 else f"{counted(option.rounds, 'round')} ({option.cost:.0%} of retraining)"
    return f"certification.sigma={option.sigma:g} means {work}, at an accuracy of {option.accuracy:.3f}."


def _short(figure: float | None) -> str | None:
    return None if figure is None else f"{figure:.3g}"
