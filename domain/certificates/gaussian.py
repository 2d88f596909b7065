"""The analytic Gaussian mechanism (Balle and Wang 2018). A multiplier is σ over the sensitivity."""

from collections.abc import Callable
from functools import cache
from math import erfc, exp, expm1, inf, log, log1p, pi, sqrt

_LARGEST = 1e300
_ROUNDING = 1e-15


def gaussian_delta(*, epsilon: float, multiplier: float) -> float:
    """δ = Φ(1/(2s) − εs) − e^ε Φ(−1/(2s) − εs), which is exact."""
    if multiplier == 0:
        return 1.0
    if multiplier == inf:
        return 0.0
    first = _log_normal_cdf(1 / (2 * multiplier) - epsilon * multiplier)
    second = epsilon + _log_normal_cdf(-1 / (2 * multiplier) - epsilon * multiplier)
    # Where the terms agree to rounding, their difference is taken as that rounding and never as 0.
    return exp(first) * -expm1(min(second - first, -_ROUNDING)) if first > -inf else 0.0


@cache
def noise_multiplier(*, epsilon: float, delta: float) -> float:
    """The least multiplier that gives (ε, δ). The classical √(2 ln(1.25/δ))/ε is too small when ε is large."""
    if not (0 < epsilon < inf and 0 < delta < 1):
        raise ValueError(f"ε must be above 0 and δ between 0 and 1, not {epsilon} and {delta}")
    return _least(lambda multiplier: gaussian_delta(epsilon=epsilon, multiplier=multiplier) <= delta)


def gaussian_epsilon(*, multiplier: float, delta: float) -> float:
    """The least ε that the multiplier gives at δ."""
    if gaussian_delta(epsilon=0, multiplier=multiplier) <= delta:
        return 0.0
    return _least(lambda epsilon: gaussian_delta(epsilon=epsilon, multiplier=multiplier) <= delta)


def _least(suffices: Callable[[float], bool]) -> float:
    """Bisects to the last bit, and returns the end that suffices."""
    low, high = 0.0, 1.0
    while not suffices(high):
        if high > _LARGEST:
            return inf
        low, high = high, 2 * high
    while low < (middle := (low + high) / 2) < high:
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high


def _log_normal_cdf(x: float) -> float:
    if x > 0:
        return log1p(-erfc(x / sqrt(2)) / 2)
    if x > -35:
        return log(erfc(-x / sqrt(2)) / 2)
    # erfc is about to underflow. The asymptotic series, whose next term is below 1e-14.
    y = 1 / (x * x)
    return -x * x / 2 - log(-x * sqrt(2 * pi)) + log1p(y * (-1 + y * (3 + y * (-15 + y * (105 - 945 * y)))))
