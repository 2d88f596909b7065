"""Hold a method's certificate against what really happened. Sums that add up are not enough."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import sqrt
from typing import Any, cast

import torch
from torch import Tensor

from ...domain.certificates import Budget, Certificate, Descent, Residual, recompute
from ...domain.params import Params
from ...domain.sites import OperationKind
from ..core.model import Model
from ..core.task import LearningTask
from ..federation.fedavg import Update
from ..federation.federation import Federation
from ..federation.operations import operation
from ..federation.site import Site
from ..federation.traffic import Traffic, payload_bytes
from .accountant import PrivacyAccountant
from .preconditions import DESCENT_MODES, mode_errors, proof_gaps
from .proof_inputs import describe_descent
from .trainer import gradient_length

# Honest noise fails its check less than once in e^30 releases (Laurent and Massart 2000, Lemma 1).
_LOG_ODDS = 30.0


@dataclass(frozen=True)
class Claim:
    model: Model
    evidence: Mapping[str, Any]
    accountant: PrivacyAccountant | None
    """The accountant as the method left it."""
    traffic: Traffic


def claim_errors(
    claim: Claim, parent: PrivacyAccountant | None, old: Model, federation: Federation, params: Params
) -> list[str]:
    """`parent` is the accountant of the `old` model, from before the method ran."""
    if errors := recompute(claim.evidence).errors:
        return list(errors)
    if parent is None:
        return ["the model did not come from certified training."]
    if obstacles := parent.obstacles(old, federation, params):
        return obstacles
    certificate, accountant, settings = Certificate.from_json(claim.evidence), claim.accountant, params.certification
    if (certificate.epsilon, certificate.delta, certificate.sigma) != (
        settings.epsilon,
        settings.delta,
        settings.sigma,
    ):
        return ["its ε, δ and σ are not those that the model was trained for."]
    if certificate.releases[:-1] != parent.releases:
        return ["it does not list the earlier erasures."]
    if accountant is None or accountant.unnoised is None or accountant.releases != certificate.releases:
        return ["no release was entered in the state store."]
    if accountant.model_digest != claim.model.digest or claim.model.task.digest != old.task.digest:
        return ["the model is not the one that was released."]
    if not _is_noise(claim.model.weights.double() - accountant.unnoised.double(), settings.sigma):
        return [f"the weights do not carry noise of σ = {settings.sigma:g}."]
    unnoised, route = claim.model.with_weights(accountant.unnoised), certificate.releases[-1]
    if isinstance(route, Residual):
        return _residual_errors(route, unnoised, federation, params)
    return _descent_errors(route, unnoised, parent, claim.traffic, federation, params)


def partial_clients(federation: Federation) -> int:
    """How many clients lose some of their records and keep others."""
    return len(set(federation.forget_clients()) & set(federation.clients()))


def _is_noise(difference: Tensor, sigma: float) -> bool:
    size, squares = len(difference), difference.square().sum().item() / sigma**2
    return squares > 0 and -2 * sqrt(size * _LOG_ODDS) <= squares - size <= 2 * sqrt(size * _LOG_ODDS) + 2 * _LOG_ODDS


def _residual_errors(route: Residual, unnoised: Model, federation: Federation, params: Params) -> list[str]:
    if errors := mode_errors(params, ["residual"]):
        return errors
    ridge = unnoised.task.ridge
    if route != Residual(tolerance=Budget(params.certification).tolerance(ridge), strong_convexity=ridge):
        return ["its tolerance and ridge are not those of training."]
    if not gradient_length(federation, unnoised) <= route.tolerance:
        return ["the gradient on the retained records is above the tolerance."]
    return []


def _descent_errors(
    route: Descent, unnoised: Model, parent: PrivacyAccountant, traffic: Traffic, federation: Federation, params: Params
) -> list[str]:
    if errors := mode_errors(params, DESCENT_MODES) or proof_gaps(params, route.route):
        return errors
    records, task = parent.trained_records, unnoised.task
    due = describe_descent(
        route.route,
        params,
        task,
        records=records,
        removed=records - federation.count(),
        first=not parent.releases,
        trained_in=parent.trained_in,
    )
    if route != replace(due, replayed=route.replayed):
        return ["its inputs are not those of this training and these requests."]
    if route.sampling == "fedavg" and partial_clients(federation):
        return ["the bound for fedavg covers whole clients only."]
    unmoved = (
        route.replayed and federation.forget_clients() and torch.equal(unnoised.weights, cast(Tensor, parent.unnoised))
    )
    one_round = len(federation.clients()) * payload_bytes(Update(unnoised.weights, 0))
    if unmoved or traffic.bytes_up < route.replayed * one_round:
        return [f"the clients did not run {route.replayed} rounds."]
    assert route.loss is not None
    if max(federation.metered().run(_longest_features, task=task).values()) > route.loss.clip_norm:
        return ["a record's features are longer than model.clip_norm."]
    return []


@operation(OperationKind.STATISTICS)
def _longest_features(site: Site, task: LearningTask) -> float:
    return site.records(task)["features"].double().norm(dim=1).max().item()
