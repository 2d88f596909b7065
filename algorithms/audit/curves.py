"""An attack's result beyond its mean: the ROC curve, its low end, the scores' distributions and the outliers."""

import numpy as np

from ...domain.audits import Exposed, Histogram, Rate, Result
from ...domain.gate import CHANCE
from ..evaluation.membership import Scores, attack, comparable, fraction_below, tail_attacks, two_sided_attack
from .epsilon import clopper_pearson

FALSE_POSITIVES_NEEDED = 10
"""A TPR is given only at an FPR that about this many held-out subjects stand behind."""
_ROC_POINTS, _BINS, _EXPOSED = 20, 20, 5
_LARGEST = 1e30


def result_of(scores: Scores, names: np.ndarray, confidence: float = 0.95) -> Result | None:
    """An attack's whole result, or None where `attack` gives none. `names` holds each record's pseudonym."""
    if (found := attack(scores, confidence)) is None:
        return None
    values, members, strata, subjects = (column.numpy() for column in vars(scores).values())
    values, weights, outranks = values.clip(-_LARGEST, _LARGEST), np.zeros(len(values)), np.zeros(len(values))
    for inside, outside in comparable(members, strata):
        # The held-out records of a stratum weigh what its members do, so that with no leak TPR equals FPR.
        weights[inside], weights[outside] = 1, inside.sum() / outside.sum()
        outranks[inside] = fraction_below(values[inside], values[outside])
    kept = weights > 0
    values, members, subjects, weights = values[kept], members[kept], subjects[kept], weights[kept]
    outranks, names = outranks[kept], names[kept]
    curve = Roc(values, members, subjects, weights)
    outliers = np.lexsort((values[members], outranks[members]))[:: 1 if found.auc < CHANCE else -1][:_EXPOSED]
    return Result(
        found,
        curve.rate_at(0.01, confidence),
        curve.rate_at(0.001, confidence),
        tuple((_short(fpr), _short(curve.at(fpr))) for fpr in curve.log_spaced(found.non_members)),
        _histogram(values, members),
        tuple(
            Exposed(str(names[row]), _short(values[row]), _short(float(outranks[row])))
            for row in np.flatnonzero(members)[outliers]
        ),
        two_sided_attack(scores, confidence),
        *tail_attacks(scores, confidence),
    )


class Roc:
    """The ROC curve of one threshold for all strata. Ties give a straight stretch, as a coin between them would."""

    def __init__(self, values: np.ndarray, members: np.ndarray, subjects: np.ndarray, weights: np.ndarray) -> None:
        rank = np.unique(-values, return_inverse=True)[1]
        self.fpr, self.tpr = (
            np.append(0, np.bincount(rank, weights * side).cumsum()) / weights[side].sum()
            for side in (~members, members)
        )
        self.outsiders, self.insiders = (
            _effective_count(subjects[side], weights[side]) for side in (~members, members)
        )

    def at(self, fpr: float) -> float:
        return float(np.interp(fpr, self.fpr, self.tpr))

    def log_spaced(self, non_members: int) -> np.ndarray:
        return np.unique([*np.geomspace(1 / non_members, 1, _ROC_POINTS).round(9), 1.0])

    def rate_at(self, fpr: float, confidence: float) -> Rate | None:
        """The TPR at an FPR. The threshold and the rate above it are both uncertain, and each gets half the error."""
        if round(self.outsiders * fpr, 6) < FALSE_POSITIVES_NEEDED:
            return None
        tail = (1 - confidence) / 4
        thresholds = clopper_pearson(fpr * self.outsiders, self.outsiders, tail)
        lows, highs = (clopper_pearson(self.at(limit) * self.insiders, self.insiders, tail) for limit in thresholds)
        return Rate(_short(self.at(fpr)), _short(lows[0]), _short(highs[1]))


def _effective_count(subjects: np.ndarray, weights: np.ndarray) -> float:
    """Kish's effective sample size, as if all of a subject's records scored alike."""
    by_subject = np.bincount(np.unique(subjects, return_inverse=True)[1], weights)
    return float(by_subject.sum() ** 2 / np.square(by_subject).sum())


def _histogram(values: np.ndarray, members: np.ndarray) -> Histogram:
    low, high = map(_short, np.quantile(values, [0.01, 0.99]))
    high = high if high > low else low + max(abs(low), 1.0)
    bins = ((values - low) / (high - low) * _BINS).clip(0, _BINS - 1).astype(int)
    inside, outside = (tuple(np.bincount(bins[side], minlength=_BINS).tolist()) for side in (members, ~members))
    return Histogram(low, high, inside, outside)


def _short(value: float) -> float:
    return float(f"{value:.4g}")
