"""The certificate, as stored in a guarantee's evidence, and its check from the stored inputs alone."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, is_dataclass
from math import hypot, inf, isclose, isfinite
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from ..aliases import released_as
from .constants import NetworkLoss
from .gaussian import noise_multiplier
from .routes import Descent, Residual, Route

FORMAT_VERSION = 1
_LATER_FIELDS = ("trained_in", "width", "weak_convexity")
"""The fields that a certificate of the first release lacks."""


@dataclass(frozen=True, kw_only=True)
class Certificate:
    epsilon: float
    delta: float
    sigma: float
    releases: tuple[Route, ...]
    """Every erasure since training from scratch, this one last. (ε, δ) covers them together."""

    @property
    def sensitivity(self) -> float:
        return hypot(*(route.sensitivity for route in self.releases))

    @property
    def gaussian_delta(self) -> float:
        return self.delta - sum(route.tail for route in self.releases)

    @property
    def least_sigma(self) -> float:
        return self.sensitivity * noise_multiplier(epsilon=self.epsilon, delta=self.gaussian_delta)

    def errors(self) -> list[str]:
        errors = [f"erasure {n}: {error}" for n, route in enumerate(self.releases, 1) for error in route.errors()]
        errors = errors or self._succession_errors()
        if not self.releases:
            errors.append("it lists no erasure.")
        if not (self.epsilon > 0 and self.delta < 1 and self.gaussian_delta > 0):
            errors.append("ε must be above 0, and δ below 1 and above the sum of the tails.")
        if not self.sigma > 0:
            errors.append("σ is 0, so the model has no noise.")
        if not errors and not self.sigma >= self.least_sigma:
            errors.append(
                f"σ is {self.sigma:.6g}, and a sensitivity of {self.sensitivity:.6g} needs {self.least_sigma:.6g} "
                f"for ε = {self.epsilon:g}, δ = {self.delta:g}."
            )
        return errors

    def to_json(self) -> dict[str, Any]:
        return {
            "certificate_format": FORMAT_VERSION,
            "epsilon": self.epsilon,
            "delta": self.delta,
            "sensitivity": self.sensitivity,
            "sigma": self.sigma,
            "releases": [route_to_json(route) for route in self.releases],
        }

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Certificate":
        """Raises ValueError for anything that is missing, or of the wrong type or sign."""
        if (version := values.get("certificate_format")) != FORMAT_VERSION:
            raise ValueError(f"its format is {version!r}, and this version of Rescind reads {FORMAT_VERSION}")
        if not isinstance(releases := values.get("releases"), list | tuple):
            raise ValueError("releases is not a list")
        numbers = {name: _read(float, values.get(name), name) for name in ("epsilon", "delta", "sigma")}
        return cls(**numbers, releases=tuple(map(route_from_json, releases)))

    def _succession_errors(self) -> list[str]:
        descents = [route for route in self.releases if isinstance(route, Descent)]
        trainings = {
            (route.sampling, route.learning_rate, route.rounds, route.records, route.loss) for route in descents
        }
        removed = [route.removed for route in descents]
        if len(trainings) > 1 or removed != sorted(removed) or any(route.first for route in descents[1:]):
            return ["the erasures do not follow one training, each counting the records that earlier ones removed."]
        return []


@released_as(faults="errors")
@dataclass(frozen=True)
class Recomputed:
    sensitivity: float | None
    least_sigma: float | None
    """Both are None if the inputs prove nothing."""
    errors: tuple[str, ...]
    """Empty only if the certificate holds."""


def recompute(evidence: Mapping[str, Any]) -> Recomputed:
    """Work out the bound and σ again from a certificate's inputs. Keys that are not the certificate's are ignored."""
    try:
        certificate = Certificate.from_json(evidence)
        errors = certificate.errors()
        if certificate.gaussian_delta <= 0 or any(route.errors() for route in certificate.releases):
            return Recomputed(None, None, tuple(errors))
        sensitivity = certificate.sensitivity
        if not _agrees(evidence.get("sensitivity"), sensitivity):
            errors.append(f"the stated sensitivity is not what the inputs give, {sensitivity:.6g}.")
        for n, (stated, route) in enumerate(zip(evidence["releases"], certificate.releases, strict=True), 1):
            if not _agrees(stated.get("bounds"), route_to_json(route)["bounds"]):
                errors.append(f"erasure {n}: the stated bounds are not what the inputs give.")
        return Recomputed(sensitivity, certificate.least_sigma, tuple(errors))
    except (ValueError, ArithmeticError) as error:
        return Recomputed(None, None, (f"it cannot be worked out: {error}.",))


def route_to_json(route: Route) -> dict[str, Any]:
    return {**asdict(route), "bounds": {name: bound for name, bound in route.bounds().items() if bound < inf}}


def route_from_json(values: Any) -> Route:
    is_residual = isinstance(values, Mapping) and values.get("route") == Residual.route
    return _read(Residual if is_residual else Descent, values, "a release")


def _read(kind: Any, value: Any, name: str) -> Any:
    """A JSON value as the annotated type. Every number in a certificate is finite and not negative."""
    if isinstance(kind, UnionType):
        is_network = (
            NetworkLoss in get_args(kind) and isinstance(value, Mapping) and value.get("kind") == NetworkLoss.kind
        )
        return None if value is None else _read(NetworkLoss if is_network else get_args(kind)[0], value, name)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, Mapping):
        given = {name: getattr(kind, name) for name in _LATER_FIELDS if hasattr(kind, name)} | dict(value)
        return kind(**{field.name: _read(field.type, given.get(field.name), field.name) for field in fields(kind)})
    if (get_origin(kind) is Literal and value in get_args(kind)) or (kind is bool and type(value) is bool):
        return value
    if kind in (int, float) and type(value) in (int, kind) and isfinite(value) and value >= 0:
        return value
    raise ValueError(f"{name} is missing, negative or of the wrong type")


def _agrees(stated: Any, due: Any) -> bool:
    if isinstance(due, dict):
        same_names = isinstance(stated, Mapping) and stated.keys() == due.keys()
        return same_names and all(_agrees(stated[name], due[name]) for name in due)
    return type(stated) in (int, float) and isclose(stated, due, rel_tol=1e-9, abs_tol=1e-300)
