"""Scores from shadow models: LiRA (Carlini et al. 2022) and RMIA (Zarifzadeh et al. 2024).

`shadows` is (shadow models, records), and `included` says which of them trained on which.
"""

import torch
from torch import Tensor

OWN_VARIANCE_FROM = 64
"""With fewer shadows, one variance for all records is the better estimate."""
RMIA_A = 0.3
_LEAST_LOSS = 1e-7
"""Single precision rounds a smaller cross-entropy to 0."""
_LEAST_DEVIATION = 1e-6


def log_odds(losses: Tensor) -> Tensor:
    """φ = log p − log(1 − p) for p = exp(−loss). For a classifier, z_y − logsumexp of the other logits."""
    losses = losses.clamp(min=_LEAST_LOSS)
    return -losses - (-torch.expm1(-losses)).log()


def lira_online(target: Tensor, shadows: Tensor, included: Tensor) -> Tensor:
    return log_ratio(target, *_gaussian(shadows, included), *_gaussian(shadows, ~included))


def lira_offline(target: Tensor, shadows: Tensor, included: Tensor) -> Tensor:
    """Standard deviations above the shadows that lacked the record, which ranks as the paper's Φ of it does."""
    mean, deviation = _gaussian(shadows, ~included)
    return (target - mean) / deviation


def log_ratio(target: Tensor, mean_in: Tensor, deviation_in: Tensor, mean_out: Tensor, deviation_out: Tensor) -> Tensor:
    inside, outside = (target - mean_in) / deviation_in, (target - mean_out) / deviation_out
    return (outside.square() - inside.square()) / 2 + (deviation_out / deviation_in).log()


def rmia_ratios(losses: Tensor, shadow_losses: Tensor, included: Tensor, a: float = RMIA_A) -> Tensor:
    """log q: the probability under the target, over the offline estimate of its mean under all models."""
    mean_out = (-shadow_losses).exp().where(~included, 0).sum(0) / (~included).sum(0)
    return -losses - (((1 + a) * mean_out + 1 - a) / 2).log()


def rmia(ratios: Tensor, population: Tensor) -> Tensor:
    """The fraction of the population whose ratio is lower, which is the test with γ = 1."""
    if population.isnan().any():
        return torch.full_like(ratios, torch.nan)
    fractions = torch.searchsorted(population.sort().values, ratios).double() / len(population)
    return fractions.masked_fill(ratios.isnan(), torch.nan)


def _gaussian(shadows: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
    """Each record's mean and deviation. The latter is of residuals, so differences between records are left out."""
    count = which.sum(0)
    mean = shadows.where(which, 0).sum(0) / count
    variance = (shadows - mean).where(which, 0).square().sum(0) / (count - 1)
    variance = variance if len(shadows) >= OWN_VARIANCE_FROM else variance.mean()
    return mean, variance.sqrt().clamp(min=_LEAST_DEVIATION)
