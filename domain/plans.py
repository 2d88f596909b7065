"""What a certified erasure would cost, worked out before any request. None means too large to state."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Option:
    rounds: int
    """The rounds rewound by r2d, or added by d2d."""
    cost: float
    """Those rounds as a fraction of retraining's."""
    sensitivity: float | None
    sigma: float | None
    """The `certification.sigma` that covers them, rounded up."""
    markov_sigma: float | None
    """sgd only: the same from the mean distance and Markov's inequality."""
    accuracy: float | None
    """The accuracy on the test records, averaged over draws of that noise."""


@dataclass(frozen=True)
class Plan:
    method: str
    mode: str
    epsilon: float
    delta: float
    erasures: int
    records: int
    removed: int
    rounds: int
    """The rounds of training."""
    gaps: tuple[str, ...]
    """Why the figures are only estimates. Empty if they are proved."""
    accuracy: float
    """The test accuracy without noise."""
    options: tuple[Option, ...]
    configured: Option
    """The option at the params' own `certification.sigma`. A cost of 1 means that `erase` would retrain."""
    suggested: Option | None
    """The cheapest option that is cheaper than retraining and loses at most a point of accuracy. Needs a proof."""
