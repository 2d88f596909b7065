import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from rescind.algorithms.evaluation.membership import Scores, attack


def scores(values, members, strata=None, subjects=None):
    strata = np.zeros(len(values), dtype=int) if strata is None else strata
    subjects = np.arange(len(values)) if subjects is None else subjects
    return Scores(*map(torch.tensor, (values, members, strata, subjects)))


def test_the_auc_is_scikit_learns_with_ties():
    random = np.random.default_rng(0)
    members = random.random(300) < 0.7
    values = np.round(random.normal(size=300) + members)
    assert attack(scores(values, members)).auc == pytest.approx(roc_auc_score(members, values))


def test_a_difference_between_clients_is_no_leak():
    strata, members = np.repeat([0, 1], 10), np.array([True] * 9 + [False, True] + [False] * 9)
    values = 1.0 - strata
    assert (roc_auc_score(members, values), attack(scores(values, members, strata)).auc) == (pytest.approx(0.9), 0.5)


def test_members_with_nothing_to_compare_are_counted_apart():
    assert attack(scores(np.arange(3.0), np.array([True, False, True]), np.array([0, 0, 1]))).unmatched_members == 1
    assert attack(scores(np.arange(2.0), np.array([True, True]))) is None


@pytest.mark.parametrize(("people", "records_each"), [(6, 1), (80, 1), (40, 8)])
def test_the_interval_covers_chance_when_records_cluster_by_subject(people, records_each):
    random, subjects = np.random.default_rng(1), np.arange(people).repeat(records_each)
    covered = 0
    for _ in range(400):
        values = random.normal(size=people)[subjects] + 0.2 * random.normal(size=len(subjects))
        found = attack(scores(values, subjects % 2 == 0, subjects // 2 % 2, subjects))
        covered += found.low <= 0.5 <= found.high
    assert covered / 400 >= 0.92
