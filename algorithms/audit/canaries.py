"""A lower bound on ε from one further run of the pipeline, in which the forgotten subjects are the canaries."""

from dataclasses import replace
from math import exp

import torch
from torch import Tensor

from ...domain.audits import CanaryBound
from ...domain.errors import RunFailed
from ...domain.gate import ERROR_RATE
from ...domain.guarantees import Guarantee, GuaranteeKind
from ...domain.keyed import keyed_int
from ..core.model import Model
from ..evaluation.membership import Scores
from ..evaluation.metrics import signals_of
from ..unlearning.method import Erasure, Method
from .cache import AuditCache
from .epsilon import one_run_epsilon
from .redrawn_federation import Draw, redrawn
from .shadows import Shadow


def canary_bound(
    erasure: Erasure,
    method: Method,
    claim: Guarantee,
    blank: Scores,
    reference: Model,
    cache: AuditCache,
    budget: float,
) -> CanaryBound:
    """The run removes a part of what the real one does, so a certificate that covers the one covers the other."""
    labels = tuple(name for name in erasure.model.task.classes if name is not None)
    draw = Draw(erasure.federation.scope, keyed_int(erasure.params.seed, "canary"), 0, False, labels)
    subjects, subject_of = blank.subjects[blank.members].unique(return_inverse=True)
    if len(subjects) < 4 or not draw.includes(subjects).any():
        raise RunFailed(f"The requests cover too few subjects to guess at: {len(subjects)}.")
    outcome = Shadow("canaries", erasure, draw, cache).unlearned(method)
    if claim.kind is GuaranteeKind.CERTIFIED and outcome.guarantee.kind is GuaranteeKind.EMPIRICAL:
        raise RunFailed("The run with canaries earned no certificate, so it cannot test one.")
    planted = redrawn(erasure.federation, replace(draw, side=None))
    expected, losses = (signals_of(planted, model).losses[blank.members] for model in (reference, outcome.model))
    if not (expected + losses).isfinite().all():
        raise RunFailed("The canaries' losses are not finite.")
    # Wrong labels make a model less sure of everything, so a plain difference would mostly rank the reference's losses.
    trend = torch.stack([expected, torch.ones_like(expected)], dim=1)
    gains = trend @ (trend.pinverse() @ losses) - losses
    return bound_from(subject_of.bincount(gains) / subject_of.bincount(), draw.includes(subjects), claim, budget)


def bound_from(scores: Tensor, included: Tensor, claim: Guarantee, budget: float) -> CanaryBound:
    """Guess "in" for the top quarter and "out" for the bottom one, or the reverse, which finds over-forgetting."""
    by_score, quarter = included[torch.argsort(scores, stable=True)], len(scores) // 4
    right = int((~by_score[:quarter]).sum() + by_score[len(scores) - quarter :].sum())
    right = max(right, 2 * quarter - right)
    claimed, delta = None, 0.0
    if claim.kind is GuaranteeKind.CERTIFIED:
        # Two outputs that are each within (ε, δ) of retraining are within (2ε, (1 + e^ε)δ) of one another.
        claimed = float(claim.evidence["epsilon"])
        delta = min((1 + exp(min(claimed, 700))) * claim.evidence["delta"], 1.0)

    def bound(hits: int) -> float:
        alpha = ERROR_RATE * budget / 2
        return one_run_epsilon(canaries=len(scores), guesses=2 * quarter, right=hits, delta=delta, alpha=alpha) / 2

    return CanaryBound(bound(right), claimed, bound(2 * quarter), len(scores), 2 * quarter, right)
