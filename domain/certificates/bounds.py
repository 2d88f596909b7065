"""Bounds on the distance between unlearned and retrained weights, before noise. One that overflows is infinite."""

from dataclasses import dataclass
from math import exp, expm1, inf, log, sqrt

from .constants import Constants

_LARGEST_EXPONENT = 700.0
UNIT_ROUNDOFF = {"float32": 2.0**-24, "float64": 2.0**-53}


@dataclass(frozen=True, kw_only=True)
class Coupling:
    """A run that ends with `replayed` steps on the retained records, against `steps` steps on those alone."""

    constants: Constants
    step: float
    """η."""
    steps: int
    """T."""
    replayed: int
    """K."""
    fraction: float
    """p: the removed fraction of the records."""
    batch: int = 1
    """b, for the bounds on batches drawn with replacement."""

    @property
    def contraction(self) -> float:
        return self.constants.contraction(self.step)

    def drift(self) -> float:
        """Σ = 2ηGp Σ_{j=K}^{T−1} ρ^j. It always holds for FedAvg and full batches, and on average for SGD."""
        return self.fraction * self.worst_drift() if self.fraction else 0.0

    def worst_drift(self) -> float:
        """Σ/p: every draw was a removed record."""
        return 2 * self.step * self.constants.gradient * self._sum_of_powers(1)

    def bernstein(self, tail: float) -> float:
        """Σ + √(2ℓ b p(1−p) Σ a_j²) + (2/3) ℓ max a_j, with a_j = 2ηGρ^j/b and ℓ = ln(1/tail)."""
        if not self.fraction or self.replayed == self.steps:
            return 0.0
        slot, logarithm = 2 * self.step * self.constants.gradient / self.batch, log(1 / tail)
        variance = self.batch * self.fraction * (1 - self.fraction) * slot**2 * self._sum_of_powers(2)
        largest = slot * max(power(self.contraction, self.replayed), power(self.contraction, self.steps - 1))
        return self.drift() + sqrt(2 * logarithm * variance) + 2 / 3 * logarithm * largest

    def diameter(self) -> float:
        """2Rρ^K: both runs were in the ball when the replay began, whatever was removed."""
        reach = self.constants.reach
        return inf if reach is None else 2 * reach * min(power(self.contraction, self.replayed), 1)

    def head_start(self) -> float:
        """Rρ^T: what D2D adds to each R2D bound, because its last T steps do not begin at the initial weights."""
        reach = self.constants.reach
        return inf if reach is None else reach * power(self.contraction, self.steps)

    def rounding(self, relative_error: float) -> float:
        """8γ(W + ηG) Σ ρ^j: how far one run strays from exact arithmetic, if each of its sums errs by at most γ."""
        constants, move = self.constants, self.step * self.constants.gradient
        largest = move * self.steps if constants.reach is None else constants.reach
        horizon = 1 / (self.step * constants.strong_convexity) if constants.strong_convexity else self.steps
        horizon *= max(power(self.contraction, self.steps), 1)
        return 8 * relative_error * (largest + move) * horizon

    def unprojected_drift(self, *, growth: float, floor: float, gap: float) -> float:
        """R2D's mean distance without G: mean‖∇ℓ‖² ≤ growth·‖∇f‖² + floor, and f starts within `gap` of its least."""
        step, smoothness, fraction = self.step, self.constants.smoothness, self.fraction
        if step * growth * smoothness > 1:
            return inf
        gradients = 2 * growth * gap / step + (1 + growth * smoothness * step) * floor * (self.steps - self.replayed)
        weight = sqrt(fraction) + fraction / sqrt(1 - fraction)
        return step * weight * sqrt(self._sum_of_powers(2) * gradients) if fraction else 0.0

    def unprojected_descent(self, *, spread: float, distance: float) -> float:
        """D2D's root mean square distance without a ball.

        At either optimum the records' gradients have a root mean square within `spread`, and both optima are within
        `distance` of the initial weights.
        """
        convexity, rate = self.constants.strong_convexity, self.contraction
        if not convexity or 2 * self.step * self.constants.smoothness > 1:
            return inf
        jitter = 2 * self.step * spread**2 / (convexity * self.batch)
        shift = sqrt(self.fraction) * spread / ((1 - self.fraction) * convexity)
        trained = sqrt(power(rate, self.steps) * distance**2 + jitter)
        return sqrt(power(rate, self.replayed) * (trained + shift) ** 2 + jitter) + trained

    def _sum_of_powers(self, exponent: int) -> float:
        """Σ_{j=K}^{T−1} ρ^(exponent·j)."""
        count = self.steps - self.replayed
        rate = exponent * log(self.contraction)
        if not count or not rate:
            return float(count)
        if rate * self.steps > _LARGEST_EXPONENT:
            return inf
        return exp(rate * self.replayed) * expm1(rate * count) / expm1(rate)


def power(base: float, exponent: int) -> float:
    logarithm = exponent * log(base)
    return inf if logarithm > _LARGEST_EXPONENT else exp(logarithm)
