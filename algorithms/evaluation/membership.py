"""How well a score tells forgotten records from held-out ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np
import torch
from torch import Tensor

from ...domain.audits import Attack
from ...domain.gate import normal_reach

TAIL = 0.1


@dataclass(frozen=True)
class Scores:
    values: Tensor
    """Higher looks more like a member."""
    members: Tensor
    strata: Tensor
    """Records are compared only within a stratum, since clients and classes differ with no leak at all."""
    subjects: Tensor

    @classmethod
    def joined(cls, parts: Sequence["Scores"]) -> "Scores":
        empty = cls(*(torch.empty(0, dtype=kind) for kind in (torch.float64, torch.bool, torch.int64, torch.int64)))
        return cls(*(torch.cat([vars(part)[name] for part in (empty, *parts)]) for name in vars(empty)))

    def has_length(self, count: int) -> bool:
        return all(column.shape == (count,) for column in vars(self).values()) and self.members.dtype == torch.bool

    def take(self, which: Tensor) -> "Scores":
        return Scores(*(column[which] for column in vars(self).values()))


def attack(scores: Scores, confidence: float = 0.95, *, tie_factor: float = 1.0) -> Attack | None:
    """The strata's AUCs, weighted by members, with an interval. None if no member has a non-member to match,
    or if a score is NaN: those would all tie, and pass for chance.

    The variance is DeLong's, summed by subject. Small samples make it too small, so it is never taken below the
    variance that chance alone gives with one record a subject. `tie_factor` scales that, for scores with known ties.
    """
    values, members, strata, subjects = (column.numpy() for column in vars(scores).values())
    if np.isnan(values).any():
        return None
    influence, weighted_auc, chance_variance, compared = np.zeros(len(values)), 0.0, 0.0, np.zeros(len(values), bool)
    for inside, outside in comparable(members, strata):
        wins, losses = (
            fraction_below(values[inside], values[outside]),
            1 - fraction_below(values[outside], values[inside]),
        )
        weight, auc = inside.sum(), wins.mean()
        influence[inside] = wins - auc
        influence[outside] = (losses - auc) * weight / outside.sum()
        m, n = len(np.unique(subjects[inside])), len(np.unique(subjects[outside]))
        weighted_auc += weight * auc
        chance_variance += tie_factor * weight**2 * (m + n + 1) / (12 * m * n)
        compared |= inside | outside
    total = int((compared & members).sum())
    if total == 0:
        return None
    by_subject = np.bincount(np.unique(subjects, return_inverse=True)[1], weights=influence)
    auc, error = float(weighted_auc / total), sqrt(max(np.square(by_subject).sum(), chance_variance)) / total
    reach, counts = normal_reach(confidence) * error, (total, int(compared.sum()) - total, int(members.sum()) - total)
    return Attack(auc, max(auc - reach, 0.0), min(auc + reach, 1.0), *counts, confidence)


def two_sided_attack(scores: Scores, confidence: float = 0.95) -> Attack | None:
    """The attack that takes any unusual score for a member's, whether it is high or low."""
    return attack(replace(scores, values=(_places(scores) - 0.5).abs()), confidence)


def tail_attacks(scores: Scores, confidence: float = 0.95) -> list[Attack | None]:
    """The attacks that name only the highest, and only the lowest, of each stratum's scores."""
    places, tie_factor = _places(scores), 3 * TAIL * (1 - TAIL)
    tails = (places > 1 - TAIL, places < TAIL)
    return [attack(replace(scores, values=tail.double()), confidence, tie_factor=tie_factor) for tail in tails]


def rescaled(values: Tensor, reference: Tensor | None = None) -> Tensor:
    """The values as normal quantiles, less what the reference's explain. No increasing function changes the result.

    It treats members and non-members alike, so it cannot make a leak where there is none.
    """
    own = _normal_quantiles(values)
    if reference is None:
        return own
    explaining = _normal_quantiles(reference)
    residuals = own - explaining * (own @ explaining) / (explaining @ explaining).clamp(min=1e-12)
    # Where the reference explains everything, rounding errors would otherwise rank the records.
    return residuals.round(decimals=9)


def _normal_quantiles(values: Tensor) -> Tensor:
    quantiles = torch.special.ndtri(torch.from_numpy(fraction_below(values.numpy(), values.numpy())))
    return (quantiles - quantiles.mean()).masked_fill(values.isnan(), torch.nan)


def _places(scores: Scores) -> Tensor:
    """Where each score lies among all those of its stratum, from 0 to 1."""
    values, strata, places = scores.values.numpy(), scores.strata.numpy(), np.zeros(len(scores.values))
    for stratum in np.unique(strata):
        places[strata == stratum] = fraction_below(values[strata == stratum], values[strata == stratum])
    return torch.from_numpy(places)


def comparable(members: np.ndarray, strata: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Masks of the members and the non-members of each stratum that has both."""
    for stratum in np.intersect1d(strata[members], strata[~members]):
        yield (strata == stratum) & members, (strata == stratum) & ~members


def fraction_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each value, the fraction of the others that are lower, with ties as half."""
    ordered = np.sort(others)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(others))
