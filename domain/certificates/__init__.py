"""The mathematics of a certificate, in the standard library alone. docs/methods/proofs.md has the proofs."""

from .budget import Budget
from .certificate import Certificate, Recomputed, recompute
from .constants import Constants, LinearLoss, NetworkLoss, ProvedLoss
from .gaussian import gaussian_delta, gaussian_epsilon, noise_multiplier
from .routes import Descent, Residual, Route

__all__ = [
    "Budget",
    "Certificate",
    "Constants",
    "Descent",
    "LinearLoss",
    "NetworkLoss",
    "ProvedLoss",
    "Recomputed",
    "Residual",
    "Route",
    "gaussian_delta",
    "gaussian_epsilon",
    "noise_multiplier",
    "recompute",
]
