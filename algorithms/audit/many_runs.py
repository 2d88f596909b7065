"""Measures that need many independent runs of a method, which a benchmark can afford and an erasure cannot."""

from math import ceil, floor, log
from statistics import fmean

import numpy as np

from .epsilon import clopper_pearson

_DELTA, _CAP = 1e-5, 50.0


def many_runs_epsilon(
    *, false_positives: int, false_negatives: int, runs: int, delta: float = 0.0, alpha: float = 0.05
) -> float:
    """A lower bound on ε, from a fixed test on `runs` independent runs with the record and as many without."""
    fpr, fnr = (clopper_pearson(errors, runs, alpha / 2)[1] for errors in (false_positives, false_negatives))
    return log(max(1.0, (1 - delta - fpr) / fnr, (1 - delta - fnr) / fpr))


def forgetting_quality(unlearned: np.ndarray, retrained: np.ndarray) -> float:
    """The score of the NeurIPS 2023 unlearning competition, from log odds as (runs, records).

    It is no confidence bound, and a perfect method scores near 0.2. Always show it for retraining against retraining.
    """
    pairs = zip(unlearned.T, retrained.T, strict=True)
    return fmean(points(_separation(*samples), len(unlearned)) for samples in pairs)


def points(epsilon: float, runs: int) -> float:
    return 2.0 ** -floor(2 * epsilon) if epsilon < ceil(log(runs - 1)) else 0.0


def _separation(*samples: np.ndarray) -> float:
    """The largest ε that any threshold or interval on one record's score suggests."""
    (narrow, wide), (lower, higher) = sorted(samples, key=np.ptp), sorted(samples, key=np.median)
    if np.ptp(narrow) <= 0.01 * np.ptp(wide):
        return _CAP
    thresholds = np.linspace(np.min(samples), np.max(samples), ceil(100 * np.ptp(samples)) + 1)
    rights = np.max(narrow) + np.linspace(-2, 2, 400)[:, None]
    lefts = rights - np.ptp(narrow) + np.linspace(-2, 2, 400)
    return max(_best_rule(higher, lower, thresholds, np.array(np.inf)), _best_rule(narrow, wide, lefts, rights))


def _best_rule(positives: np.ndarray, negatives: np.ndarray, lefts: np.ndarray, rights: np.ndarray) -> float:
    def fraction_inside(sample: np.ndarray) -> np.ndarray:
        ordered = np.sort(sample)
        return (ordered.searchsorted(rights, "right") - ordered.searchsorted(lefts)).clip(min=0) / len(sample)

    fpr, fnr = fraction_inside(negatives), 1 - fraction_inside(positives)
    if ((fpr == 0) & (fnr == 0)).any():
        return _CAP
    usable = (fpr > 0) & (fnr > 0)
    fpr, fnr = fpr[usable], fnr[usable]
    return log(np.maximum((1 - _DELTA - fpr) / fnr, (1 - _DELTA - fnr) / fpr).max(initial=1.0))
