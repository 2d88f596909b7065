"""The metrics against their definitions."""

import numpy as np
import pytest

from rescind.algorithms.models.classify.scoring import class_scores


def drawn(rate=0.2, count=3000):
    random = np.random.default_rng(0)
    risks = random.beta(2, 2 / rate - 2, count)
    return risks, (random.random(count) < risks).astype(int)


def scored(risks, labels):
    return class_scores(np.stack([1 - risks, risks], axis=1), labels).metrics


def test_two_classes():
    risks, labels = drawn()
    ill, well, hits = risks[labels == 1], risks[labels == 0], labels[np.argsort(-risks)]
    expected = {
        "auroc": (ill[:, None] > well).mean(),
        "average_precision": (hits.cumsum() / np.arange(1, len(hits) + 1))[hits == 1].mean(),
        "balanced_accuracy": ((ill > 0.5).mean() + (well < 0.5).mean()) / 2,
        "brier": np.mean((risks - labels) ** 2),
        "log_loss": -np.log(np.where(labels, risks, 1 - risks)).mean(),
    }
    found = scored(risks, labels)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert found["calibration_error"] < 0.03


def test_collapsed_risks_keep_their_auroc_and_lose_their_calibration():
    risks, labels = drawn()
    collapsed = scored(risks / 10, labels)
    assert collapsed["auroc"] == scored(risks, labels)["auroc"]
    assert collapsed["calibration_error"] == pytest.approx(labels.mean() - risks.mean() / 10, abs=1e-3)


def test_the_rarer_class_is_the_one_of_interest_whatever_its_name():
    risks, labels = drawn()
    assert scored(1 - risks, 1 - labels) == pytest.approx(scored(risks, labels))


def test_records_of_one_class_give_no_auroc_and_an_unknown_class_counts_as_wrong():
    assert "auroc" not in scored(np.full(5, 0.1), np.zeros(5, int))
    assert scored(np.full(2, 0.1), np.array([0, -1]))["balanced_accuracy"] == 0.5
