"""How well a score tells forgotten records from held-out ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
import torch
from torch import Tensor

from ...domain.audits import Attack
from ...domain.gate import normal_reach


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

    def take(self, which: Tensor) -> "Scores":
        return Scores(*(column[which] for column in vars(self).values()))


def attack(scores: Scores, confidence: float = 0.95) -> Attack | None:
    """The strata's AUCs, weighted by members, with an interval. None if no member has a non-member to match,
    or if a score is NaN: those would all tie, and pass for chance.

    The variance is DeLong's, summed by subject. Small samples make it too small, so it is never taken below the
    variance that chance alone gives with one record a subject.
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
        chance_variance += weight**2 * (m + n + 1) / (12 * m * n)
        compared |= inside | outside
    total = int((compared & members).sum())
    if total == 0:
        return None
    by_subject = np.bincount(np.unique(subjects, return_inverse=True)[1], weights=influence)
    auc, error = float(weighted_auc / total), sqrt(max(np.square(by_subject).sum(), chance_variance)) / total
    reach, counts = normal_reach(confidence) * error, (total, int(compared.sum()) - total, int(members.sum()) - total)
    return Attack(auc, max(auc - reach, 0.0), min(auc + reach, 1.0), *counts, confidence)


def comparable(members: np.ndarray, strata: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Masks of the members and the non-members of each stratum that has both."""
    for stratum in np.intersect1d(strata[members], strata[~members]):
        yield (strata == stratum) & members, (strata == stratum) & ~members


def fraction_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each value, the fraction of the others that are lower, with ties as half."""
    ordered = np.sort(others)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(others))
