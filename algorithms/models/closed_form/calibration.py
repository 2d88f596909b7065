"""Turn a squared-error head's outputs into probabilities, by a temperature and, for two classes, a bias (Platt)."""

from math import log

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax


def calibrate(outputs: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """`targets` are 0 or 1. A prior holds the result where records are few or all right, and gives it if none."""
    classes, is_known = outputs.shape[1], targets.any(axis=1)
    outputs, targets, usual = outputs[is_known], targets[is_known], np.array([log(2 + 2 * log(classes)), 0])

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        logits = outputs * np.exp(point[0])
        log_odds = (
            log_softmax(logits + point[1] * (np.arange(classes) == classes - 1), axis=1) if len(logits) else logits
        )
        wrong = np.exp(log_odds) - targets
        gradient = np.array([(wrong * logits).sum(), wrong[:, -1].sum()]) + point - usual
        return ((point - usual) ** 2).sum() / 2 - (targets * log_odds).sum(), gradient

    bounds = [(-5, 6), (-9, 9) if classes == 2 else (0, 0)]
    found = minimize(loss, usual, jac=True, method="L-BFGS-B", bounds=bounds).x
    return round(float(np.exp(found[0])), 3), round(float(found[1]), 3)
