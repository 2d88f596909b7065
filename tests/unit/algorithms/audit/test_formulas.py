import numpy as np
import pytest
import torch
from scipy.stats import binom, norm
from sklearn.metrics import roc_curve

from rescind.algorithms.audit.canaries import bound_from
from rescind.algorithms.audit.curves import result_of
from rescind.algorithms.audit.epsilon import one_run_epsilon
from rescind.algorithms.audit.likelihood import lira_offline, lira_online, log_odds, log_ratio, rmia, rmia_ratios
from rescind.algorithms.audit.many_runs import forgetting_quality, many_runs_epsilon, points
from rescind.algorithms.evaluation.membership import Scores, attack
from rescind.domain.guarantees import Guarantee, GuaranteeKind


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def result(values, members, strata=None, subjects=None):
    strata = np.zeros(len(values), dtype=int) if strata is None else strata
    subjects = np.arange(len(values)) if subjects is None else subjects
    return result_of(Scores(*map(torch.tensor, (values, members, strata, subjects))), np.arange(len(values)))


def test_the_score_is_the_logit_margin():
    logits = torch.randn(50, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 3
    assert torch.allclose(log_odds(-logits.log_softmax(1)[:, 0]), logits[:, 0] - logits[:, 1:].logsumexp(1))
    assert log_odds(tensor([0, 1e4])).isfinite().all()


def test_lira_by_hand():
    assert log_ratio(*map(tensor, (2, 2, 1, 0, 1))) == 2


@pytest.mark.parametrize("count", [8, 64])
def test_lira_is_the_ratio_of_fitted_densities(count):
    random = np.random.default_rng(0)
    included = random.permuted(np.arange(count)[:, None].repeat(5, 1) % 2 == 0, axis=0)
    shadows, target = random.normal(size=(count, 5)) + included + 100 * np.arange(5), 100.0 * np.arange(5)
    fits = []
    for side in (included, ~included):
        samples = np.array([shadows[side[:, record], record] for record in range(5)])
        variances = samples.var(axis=1, ddof=1)
        fits.append(norm(samples.mean(axis=1), np.sqrt(variances if count == 64 else variances.mean())))
    inputs = tensor(target), tensor(shadows), torch.tensor(included)
    assert np.allclose(lira_online(*inputs), fits[0].logpdf(target) - fits[1].logpdf(target))
    assert np.allclose(norm.cdf(lira_offline(*inputs)), fits[1].cdf(target))


def test_shadows_that_all_agree_give_finite_scores():
    assert lira_online(torch.ones(3), torch.zeros(4, 3), (torch.arange(4) < 2)[:, None].expand(4, 3)).isfinite().all()


def test_rmia_by_hand():
    assert rmia(tensor([2, 0, 9]), tensor([0.5, 1, 3, 4])).tolist() == [0.5, 0, 1]
    inputs = -tensor([0.6]).log(), -tensor([[0.2], [0.9], [0.4]]).log(), torch.tensor([[False], [True], [False]])
    assert rmia_ratios(*inputs, a=1).exp().item() == pytest.approx(0.6 / 0.3)
    assert rmia_ratios(*inputs).exp().item() == pytest.approx(0.6 / ((1.3 * 0.3 + 0.7) / 2))
    assert rmia(tensor([torch.nan]), tensor([1])).isnan() and rmia(tensor([1]), tensor([torch.nan])).isnan()


@pytest.mark.parametrize(
    ("positives", "negatives", "runs", "epsilon"),
    [
        (0, 0, 16, 1.3498),
        (0, 0, 100, 3.2813),
        (0, 0, 1000, 5.6006),
        (10, 10, 100, 1.5422),
        (10, 700, 1000, 2.6972),
        (50, 50, 100, 0),
        (100, 100, 100, 0),
    ],
)
def test_the_bound_from_many_runs(positives, negatives, runs, epsilon):
    found = many_runs_epsilon(false_positives=positives, false_negatives=negatives, runs=runs)
    assert found == pytest.approx(epsilon, abs=1e-4)


@pytest.mark.parametrize(
    ("guesses", "right", "epsilon"), [(100, 75, 0.7022), (100, 100, 3.4930), (1000, 600, 0.2975), (100, 0, 0)]
)
def test_the_bound_from_one_run(guesses, right, epsilon):
    assert one_run_epsilon(canaries=guesses, guesses=guesses, right=right) == pytest.approx(epsilon, abs=1e-4)


def test_delta_lowers_the_bound_as_the_formula_says():
    epsilon = one_run_epsilon(canaries=400, guesses=100, right=80, delta=1e-4)
    mass = binom(100, np.exp(epsilon) / (1 + np.exp(epsilon))).pmf(np.arange(101))
    assert mass[80:].sum() + 0.08 * max(mass[80 - i : 80].sum() / i for i in range(1, 81)) == pytest.approx(0.05)
    assert 0 < epsilon < one_run_epsilon(canaries=400, guesses=100, right=80)


@pytest.mark.parametrize("sign", [1, -1])
def test_canaries_refute_a_false_claim_but_not_one_that_is_just_true(sign):
    """Randomised response whose two outputs are each within ε = 1 of a common one, and so within 2 of each other."""
    generator, refuted = torch.Generator().manual_seed(0), {1.0: 0, 0.5: 0}
    for _ in range(20):
        included, truthful = torch.rand(2, 2000, generator=generator) < tensor([[0.5], [1 / (1 + np.exp(-2))]])
        for epsilon in refuted:
            claim = Guarantee(GuaranteeKind.CERTIFIED, "", {"epsilon": epsilon, "delta": 1e-7})
            bound = bound_from(sign * (included == truthful).double(), included, claim, 1)
            refuted[epsilon] += bound.epsilon > bound.claimed
    assert refuted[1.0] <= 2 and refuted[0.5] == 20


def test_the_interval_at_chance_has_the_known_width():
    found = attack(Scores(torch.zeros(200), torch.arange(200) < 100, torch.zeros(200).long(), torch.arange(200)))
    assert (found.auc, (found.high - found.auc) / 1.96) == (0.5, pytest.approx(0.041, abs=5e-4))


def test_the_curve_is_scikit_learns_and_small_samples_get_no_rate():
    random = np.random.default_rng(0)
    members = np.arange(2000) < 500
    values = np.round(random.normal(size=2000) + members, 1)
    found, (fpr, tpr, _) = result(values, members), roc_curve(members, values)
    assert found.tpr_at_1_percent.value == pytest.approx(np.interp(0.01, fpr, tpr), rel=1e-3)
    assert np.allclose([np.interp(x, fpr, tpr) - y for x, y in found.roc], 0, atol=1e-3) and found.roc[-1] == (1, 1)
    assert (sum(found.histogram.members), sum(found.histogram.non_members)) == (500, 1500)
    assert found.exposed[0].score == values[int(found.exposed[0].record)] == values[members].max()
    assert result(-values, members).exposed[0].score == -values[members].max()
    assert found.tpr_at_01_percent is None
    assert result(values, members, subjects=np.arange(2000) // 2).tpr_at_1_percent is None


def test_a_difference_between_clients_does_not_lift_the_curve():
    strata, members = np.repeat([0, 1], 10), np.array([True] * 9 + [False, True] + [False] * 9)
    assert all(tpr == pytest.approx(fpr) for fpr, tpr in result(1.0 - strata, members, strata).roc)


def test_the_low_rate_s_interval_covers_the_truth_when_records_cluster():
    random, subjects = np.random.default_rng(0), np.arange(1300).repeat(2)
    members, truth, covered = subjects < 300, norm.sf(norm.isf(0.01) - 1), 0
    for _ in range(100):
        rate = result(random.normal(size=1300)[subjects] + members, members, subjects=subjects).tpr_at_1_percent
        covered += rate.low <= truth <= rate.high < 0.25
    assert covered >= 95


def test_infinite_scores_leave_finite_figures():
    found = result(np.array([np.inf, 1, 0, -np.inf]), np.array([True, True, False, False]))
    assert found.attack.auc == 1 and np.isfinite([found.exposed[0].score, found.histogram.low]).all()


def test_forgetting_quality():
    assert [points(epsilon, 512) for epsilon in (0.2, 0.7, 1.2, 50)] == [1, 0.5, 0.25, 0]
    first, other = np.random.default_rng(0).normal(size=(2, 64, 40))
    assert forgetting_quality(first, other) == pytest.approx(0.19, abs=0.06)
    assert forgetting_quality(first + 20, other) == forgetting_quality(0 * first, other) == 0
