"""Lower bounds on ε from an attack's successes."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv, expit
from scipy.stats import binom

_LARGEST_EPSILON = 50.0


def clopper_pearson(hits: float, trials: float, tail: float) -> tuple[float, float]:
    """Limits on a rate, each wrong with probability at most `tail`. The counts may be effective ones."""
    low = betaincinv(hits, trials - hits + 1, tail) if hits > 0 else 0.0
    high = betaincinv(hits + 1, trials - hits, 1 - tail) if hits < trials else 1.0
    return float(low), float(high)


def one_run_epsilon(*, canaries: int, guesses: int, right: int, delta: float = 0.0, alpha: float = 0.05) -> float:
    """The largest ε that the guesses refute, where a fair coin included each canary (Steinke et al. 2023).

    It concerns any two sets of coins. A claim of being within ε of retraining allows those to be 2ε apart.
    """

    def excess(epsilon: float) -> float:
        at_least = binom.sf(right - 1 - np.arange(right + 1), guesses, expit(epsilon))
        slope = np.max((at_least[1:] - at_least[0]) / np.arange(1, right + 1), initial=0.0)
        return float(at_least[0] + 2 * canaries * delta * slope - alpha)

    return 0.0 if excess(0.0) >= 0 else float(brentq(excess, 0.0, _LARGEST_EPSILON))  # pyright: ignore[reportArgumentType]
