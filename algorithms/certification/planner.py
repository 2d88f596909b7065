"""Trade rounds against noise, for a removed fraction that no request has named yet."""

from dataclasses import replace
from decimal import ROUND_CEILING, Context
from math import ceil, inf
from statistics import fmean
from typing import Literal

import torch

from ...domain.certificates import Budget, Descent
from ...domain.errors import InputError, Refusal
from ...domain.params import Params
from ...domain.plans import Option, Plan
from ...domain.progress import progress
from ..core.model import Model
from ..evaluation.metrics import utility_on_test
from ..federation.federation import Federation
from ..federation.scope import Part
from .checkpoints import round_choices
from .estimates import estimate_constants
from .preconditions import DESCENT_MODES, mode_errors, proof_gaps
from .proof_inputs import at_least, describe_descent, least_covered
from .trainer import train_unnoised

TOLERATED_LOSS = 0.01
_OPTIONS = 20
_NOISE_DRAWS = 10
# Noise above this leaves nothing to measure, and would overflow single precision further on.
_LARGEST_SIGMA = 1e6


def make_plan(federation: Federation, params: Params, fraction: float, method: Literal["r2d", "d2d"] = "r2d") -> Plan:
    """Trains once in memory, on all the retained records. The state store is not read: it still holds erased ones."""
    refuse_unplannable(params, fraction)
    removed = _removed_records(federation, fraction)
    progress.info("Training once without noise")
    model, gaps = train_unnoised(federation, params), proof_gaps(params, method)
    estimates = estimate_constants(federation, model, params) if gaps else None
    records, settings, budget = federation.count(), params.certification, Budget(params.certification)
    unplayed = describe_descent(method, params, model.task, records=records, removed=removed, estimates=estimates)
    choices = round_choices(method, unplayed.rounds)

    def option(descent: Descent, sigma: float | None = None) -> Option:
        sigma = _rounded_up(budget.sigma_for(descent.sensitivity)) if sigma is None else sigma
        figures = descent.sensitivity, sigma, budget.sigma_for(descent.bounds().get("markov", inf))
        accuracy = noisy_accuracy(federation, model, sigma, params.seed) if sigma <= _LARGEST_SIGMA else None
        finite = (figure if figure < inf else None for figure in figures)
        return Option(descent.replayed, descent.replayed / descent.rounds, *finite, accuracy=accuracy)

    progress.info("Measuring accuracy under noise")
    shown = sorted({*choices[:: ceil((len(choices) - 1) / _OPTIONS)], unplayed.rounds})
    options = tuple(option(replace(unplayed, replayed=rounds)) for rounds in shown)
    covered = at_least(unplayed, choices) if gaps else least_covered(unplayed, choices, budget.allowance())
    retraining = replace(unplayed, route="r2d", replayed=unplayed.rounds)
    clean = noisy_accuracy(federation, model, 0.0, params.seed)
    good = (row for row in options if row.cost < 1 and (row.accuracy or 0) >= clean - TOLERATED_LOSS)
    return Plan(
        method=method,
        mode=settings.mode,
        epsilon=settings.epsilon,
        delta=settings.delta,
        erasures=settings.erasures,
        records=records,
        removed=removed,
        rounds=unplayed.rounds,
        gaps=tuple(gaps),
        accuracy=clean,
        options=options,
        configured=option(covered or retraining, settings.sigma),
        suggested=None if gaps else next(good, None),
    )


def refuse_unplannable(params: Params, fraction: float) -> None:
    if not 0 < fraction < 1:
        raise InputError(f"The share is {fraction:g}. Give one between 0 and 1, such as 0.001 for 0.1%.")
    if errors := mode_errors(params, DESCENT_MODES):
        raise Refusal("There is no certified erasure to plan for these parameters:", errors)


def noisy_accuracy(federation: Federation, model: Model, sigma: float, seed: int) -> float:
    """The mean test accuracy under noise. The draws are seeded, as none is released, and each takes both signs."""
    weights, random = model.weights, torch.Generator().manual_seed(seed)
    draws = (torch.randn(len(weights), generator=random).to(weights) for _ in range(_NOISE_DRAWS if sigma else 1))
    noisy = (weights + sign * sigma * draw for draw in draws for sign in ((1, -1) if sigma else (1,)))
    return fmean(utility_on_test(federation, model.with_weights(draw)) for draw in noisy)


def _removed_records(federation: Federation, fraction: float) -> int:
    if not federation.server.count(Part.TEST) + federation.count(Part.TEST):
        raise InputError("A plan measures accuracy on the test records, and there are none. Raise data.splits.test.")
    if (removed := max(ceil(round(fraction * federation.count(), 9)), 1)) >= federation.count():
        raise InputError(f"A share of {fraction:g} leaves none of the {federation.count():,} records. Lower it.")
    return removed


def _rounded_up(sigma: float) -> float:
    """σ to two digits, which can be copied into the params and still be enough."""
    return float(Context(prec=2, rounding=ROUND_CEILING).create_decimal_from_float(sigma))
