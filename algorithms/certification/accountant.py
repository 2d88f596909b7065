"""The state store's record of what lies behind a certified model: its weights before noise, and the budget spent."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from ...domain import schema
from ...domain.certificates import Budget, Certificate, Descent, Route
from ...domain.certificates.certificate import route_from_json, route_to_json
from ...domain.errors import RetrainNeeded
from ...domain.guarantees import Guarantee, GuaranteeKind
from ...domain.params import Params
from ...domain.params.parser import as_values, flattened
from ...domain.sites import OperationKind
from ..core.model import Model
from ..core.state_store import StateStore
from ..core.streams import keyed_draws
from ..federation.federation import Federation
from ..federation.hooks import TrainingHook
from ..federation.operations import operation
from ..federation.scope import Part
from ..federation.site import Site
from .secret import noised

_ENTRY = "certification/account"
_MODULUS = 2**64
SHARED_BATCHES = (
    "For this model and the earlier certified ones together, the claim holds against retrainings that share their "
    "batches with one another, and not against independent ones."
)


@dataclass(frozen=True)
class PrivacyAccountant:
    unnoised: Tensor | None
    """None once a method without a proof has replaced the model."""
    model_digest: str
    """The digest of the released model."""
    settings: Mapping[str, Any]
    """The params that training ran with, under dotted keys."""
    trained_records: int
    retained_roll: int
    """A checksum of which records each client retains."""
    public_roll: int
    releases: tuple[Route, ...] = ()
    """The certified erasures since training."""

    @classmethod
    def opened(cls, unnoised: Model, released: Model, federation: Federation, params: Params) -> "PrivacyAccountant":
        rolls = _client_roll(federation, Part.RETAINED), _roll(federation.server, Part.PUBLIC)
        return cls(unnoised.weights, released.digest, _settings(params), federation.count(), *rolls)

    @classmethod
    def load(cls, state_store: StateStore) -> "PrivacyAccountant | None":
        if not state_store.has(_ENTRY):
            return None
        entry = state_store.get(_ENTRY)
        releases = tuple(map(route_from_json, entry.about["releases"]))
        return cls(entry.tensors.get("unnoised"), **{**entry.about, "releases": releases})

    def store(self, state_store: StateStore) -> None:
        about = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "unnoised"}
        about["releases"] = list(map(route_to_json, self.releases))
        state_store.put(_ENTRY, {} if self.unnoised is None else {"unnoised": self.unnoised}, **about)

    @property
    def trained_in(self) -> Literal["float32", "float64"]:
        """The first release trained a softmax head in single precision, and its checkpoints may still be in use."""
        earlier = {route.trained_in for route in self.releases if isinstance(route, Descent)}
        is_double = self.unnoised is not None and self.unnoised.dtype == torch.float64
        return "float64" if is_double and "float32" not in earlier else "float32"

    def obstacles(self, model: Model, federation: Federation, params: Params) -> list[str]:
        """Why no proof covers an erasure from this model."""
        if self.unnoised is None or self.model_digest != model.digest:
            return ["Another method has changed the model since its certified training."]
        obstacles = []
        if changed := [key for key, value in _settings(params).items() if self.settings.get(key, value) != value]:
            obstacles.append(f"The model was trained with other values of {', '.join(changed)}.")
        if _roll(federation.server, Part.PUBLIC) != self.public_roll:
            obstacles.append("The server's public records change, and the preprocessing was fitted on them.")
        present = _client_roll(federation, Part.RETAINED) + _client_roll(federation, Part.FORGET)
        if present % _MODULUS != self.retained_roll:
            obstacles.append("Records have been added, held or released since the model was made.")
        if len(self.releases) >= params.certification.erasures:
            obstacles.append(f"The budget is spent: certification.erasures is {params.certification.erasures}.")
        return obstacles


class AccountantHook(TrainingHook):
    name: ClassVar[str] = "certification"
    holds: ClassVar[str] = "the model's weights before noise, and the budget spent"

    def after_erasure(self, state_store: StateStore, federation: Federation, model: Model) -> None:
        accountant = PrivacyAccountant.load(state_store)
        if accountant is not None and accountant.model_digest != model.digest:
            replace(accountant, unnoised=None).store(state_store)


def covering_account(
    state_store: StateStore, model: Model, federation: Federation, params: Params
) -> PrivacyAccountant:
    """The first call of a certified method. Raises `RetrainNeeded` unless a proof can cover the model's ancestry."""
    accountant = PrivacyAccountant.load(state_store)
    if accountant is None:
        raise retrain_needed("The model did not come from certified training.")
    if obstacles := accountant.obstacles(model, federation, params):
        raise retrain_needed(" ".join(obstacles))
    return accountant


def release(
    accountant: PrivacyAccountant,
    unnoised: Model,
    route: Route,
    state_store: StateStore,
    federation: Federation,
    params: Params,
) -> Model:
    """The last call of a certified method: add the noise, and enter the release in the state store."""
    released = with_noise(unnoised, params)
    replace(
        accountant,
        unnoised=unnoised.weights,
        model_digest=released.digest,
        retained_roll=_client_roll(federation, Part.RETAINED),
        releases=(*accountant.releases, route),
    ).store(state_store)
    return released


def with_noise(unnoised: Model, params: Params) -> Model:
    """The model to release. It is rounded to the head's own precision after the noise, which cannot weaken that."""
    precision = unnoised.task.initial_weights(params.seed).dtype
    return unnoised.with_weights(noised(unnoised.weights, params.certification.sigma).to(precision))


def certified(accountant: PrivacyAccountant, route: Route, params: Params, what_was_done: str) -> Guarantee:
    """`accountant` is the one from before the release."""
    settings = params.certification
    if not route.sensitivity <= Budget(settings).left(accountant.releases):
        raise retrain_needed("The noise that this model was trained for does not cover the erasure.")
    certificate = Certificate(
        epsilon=settings.epsilon, delta=settings.delta, sigma=settings.sigma, releases=(*accountant.releases, route)
    )
    statement = (
        f"{what_was_done} With its noise, the model is (ε = {settings.epsilon:g}, δ = {settings.delta:g})-"
        "indistinguishable from one trained, with the same noise, without the erased records. Earlier models and "
        "the state store are not covered."
    )
    if len(certificate.releases) > 1 and getattr(route, "sampling", "full_batch") != "full_batch":
        statement += f" {SHARED_BATCHES}"
    if any(route.tail for route in certificate.releases):
        statement += " The proof assumes that the requests do not depend on the batches that training drew."
    return Guarantee(GuaranteeKind.CERTIFIED, statement, certificate.to_json())


def retrain_needed(reason: str) -> RetrainNeeded:
    return RetrainNeeded(f"{reason} Only retraining can serve this erasure.")


def _settings(params: Params) -> dict[str, Any]:
    values = as_values(params)
    return flattened({name: values[name] for name in ("seed", "task", "model", "federation", "certification")})


def _client_roll(federation: Federation, part: Part) -> int:
    """Upkeep, which is no part of a method's traffic."""
    return sum(federation.metered().run(_roll, federation.clients(part), part=part).values()) % _MODULUS


@operation(OperationKind.COUNTS)
def _roll(site: Site, part: Part) -> int:
    streams = site.read([schema.RECORD_STREAM])[schema.RECORD_STREAM].to_numpy()
    return sum(keyed_draws(torch.tensor(streams[site.mask(part)]), site.stream).tolist()) % _MODULUS
