"""Sharing one (ε, δ) among successive erasures.

Releases with the same σ and distances Δ₁, Δ₂, … are together one Gaussian mechanism of sensitivity √(ΣΔ²).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

from ..params.certification import CertificationParams
from .gaussian import noise_multiplier
from .routes import Route

# Leaves room for another machine's rounding when a receipt is checked.
_MARGIN = 1 - 1e-9


@dataclass(frozen=True)
class Budget:
    settings: CertificationParams

    @property
    def tail(self) -> float:
        """δ₁ of one erasure. With sgd, the tails together take half of δ."""
        return self.settings.delta / (2 * self.settings.erasures) if self.settings.mode == "sgd" else 0.0

    @property
    def multiplier(self) -> float:
        delta = self.settings.delta - self.tail * self.settings.erasures
        return noise_multiplier(epsilon=self.settings.epsilon, delta=delta) / _MARGIN

    def left(self, spent: Sequence[Route] = ()) -> float:
        """The largest distance that one more erasure may have."""
        total = self.settings.sigma / self.multiplier
        return sqrt(max(total**2 - sum(route.sensitivity**2 for route in spent), 0))

    def allowance(self, spent: Sequence[Route] = ()) -> float:
        """The distance that leaves as much for each of the erasures still to come."""
        return self.left(spent) / sqrt(max(self.settings.erasures - len(spent), 1))

    def sigma_for(self, distance: float) -> float:
        """The noise at which `distance` is the allowance."""
        return distance * self.multiplier * sqrt(self.settings.erasures) * (1 + 1e-12)

    def tolerance(self, strong_convexity: float) -> float:
        """τ of the residual route: 2τ/μ is the allowance."""
        return self.allowance() * strong_convexity / 2 * _MARGIN
