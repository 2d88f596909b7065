"""The usual metrics of classifiers and regressors, from scikit-learn. One that the records cannot give is left out."""

import warnings
from typing import Any

import numpy as np

from ....domain.metrics import CALIBRATION_ERROR
from ...core.task import Scored

_BINS = 10
_RECORDS_IN_A_BIN = 30
_LEAST_PROBABILITY = 1e-6


def class_scores(scores: np.ndarray, labels: np.ndarray) -> Scored:
    """A ridge head's scores are cut off at 0 and 1 to make probabilities. A label of -1 is an unknown class."""
    from sklearn import metrics

    if not len(labels) or np.isnan(scores).any():
        return Scored({})
    classes, counts = np.unique(labels[labels >= 0], return_counts=True)
    probabilities = np.pad(scores, ((0, 0), (0, 1))).clip(_LEAST_PROBABILITY, 1)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    # The added last column stands for every class that the model does not know.
    truth, every, guesses = labels % probabilities.shape[1], np.arange(probabilities.shape[1]), scores.argmax(axis=1)
    with warnings.catch_warnings(action="ignore"):
        found: dict[str, Any] = {
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, guesses),
            "log_loss": metrics.log_loss(truth, probabilities, labels=every),
            "brier": metrics.brier_score_loss(truth, probabilities, labels=every, scale_by_half=scores.shape[1] == 2),
        }
    # Of two classes the rarer is the one of interest. Of more, each counts alike against the rest.
    is_binary = scores.shape[1] == len(classes) == 2
    judged = classes[[counts[::-1].argmin() ^ 1]] if is_binary else classes
    if len(classes) > 1:
        ranked = np.nan_to_num(scores, neginf=-1e30)
        for name, metric in (("auroc", metrics.roc_auc_score), ("average_precision", metrics.average_precision_score)):
            found[name] = np.mean([metric(labels == one, ranked[:, one]) for one in judged])
    claimed = np.full_like(labels, judged[0]) if is_binary else guesses
    curve = _calibration(labels == claimed, probabilities[np.arange(len(labels)), claimed])
    found[CALIBRATION_ERROR] = np.mean([abs(predicted - observed) for predicted, observed in curve])
    return Scored(
        {name: float(value) for name, value in found.items()}, curve if len(labels) >= _RECORDS_IN_A_BIN else ()
    )


def number_scores(predictions: np.ndarray, targets: np.ndarray) -> Scored:
    from sklearn import metrics

    if len(targets) < 2 or not np.isfinite(predictions).all():
        return Scored({})
    named = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    return Scored({name: float(metric(targets, predictions)) for name, metric in named.items()})


def _calibration(happened: np.ndarray, probabilities: np.ndarray) -> list[tuple[float, float]]:
    """Bins of equal size, so that none describes a few people. scikit-learn's quantile bins shrink where scores tie."""
    bins = np.array_split(probabilities.argsort(stable=True), min(max(len(happened) // _RECORDS_IN_A_BIN, 1), _BINS))
    return [(float(probabilities[rows].mean()), float(happened[rows].mean())) for rows in bins]
