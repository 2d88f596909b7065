import subprocess
import sys
from math import inf, log, sqrt

import dp_accounting
import pytest
import torch
from scipy import integrate, stats

from rescind.algorithms.certification.secret import noised
from rescind.domain.certificates import gaussian_delta, gaussian_epsilon, noise_multiplier


@pytest.mark.parametrize(
    ("epsilon", "delta", "multiplier"),
    [
        (0.1, 1e-5, 30.749566),
        (0.5, 1e-5, 7.031827),
        (1, 1e-5, 3.730632),
        (1, 5e-6, 3.884141),
        (2, 1e-6, 2.230476),
        (8, 1e-5, 0.600229),
        (10, 1e-5, 0.499889),
        (20, 1e-5, 0.290041),
    ],
)
def test_known_multipliers(epsilon, delta, multiplier):
    assert noise_multiplier(epsilon=epsilon, delta=delta) == pytest.approx(multiplier, abs=1e-6)


@pytest.mark.parametrize("epsilon", [0.001, 0.3, 1, 7, 100])
@pytest.mark.parametrize("delta", [1e-12, 1e-8, 1e-5, 0.1])
def test_agrees_with_dp_accounting_and_errs_on_the_safe_side(epsilon, delta):
    multiplier = noise_multiplier(epsilon=epsilon, delta=delta)
    assert multiplier == pytest.approx(dp_accounting.get_sigma_gaussian(epsilon, delta), rel=1e-7)
    assert gaussian_delta(epsilon=epsilon, multiplier=multiplier) <= delta
    assert gaussian_epsilon(multiplier=multiplier, delta=delta) == pytest.approx(epsilon, rel=1e-7)


@pytest.mark.parametrize("multiplier", [0.001, 0.01, 0.05])
def test_large_epsilons_agree_with_dp_accounting(multiplier):
    expected = dp_accounting.get_epsilon_gaussian(multiplier, 1e-5)
    assert gaussian_epsilon(multiplier=multiplier, delta=1e-5) == pytest.approx(expected, rel=1e-7)


def test_delta_is_the_excess_mass_of_one_gaussian_over_the_other():
    def excess(x):
        return max(stats.norm.pdf(x, 1, 0.8) - 2 * stats.norm.pdf(x, 0, 0.8), 0)

    mass, _ = integrate.quad(excess, -5, 10, points=[0.5 + 0.64 * log(2)])
    assert gaussian_delta(epsilon=log(2), multiplier=0.8) == pytest.approx(mass, rel=1e-7)


@pytest.mark.parametrize(("epsilon", "delivered"), [(10, 2.3e-5), (20, 1.5e-3)])
def test_the_classical_formula_fails_at_large_epsilon(epsilon, delivered):
    classical = sqrt(2 * log(1.25 / 1e-5)) / epsilon
    assert gaussian_delta(epsilon=epsilon, multiplier=classical) == pytest.approx(delivered, rel=0.05)


def test_limits():
    assert gaussian_epsilon(multiplier=inf, delta=1e-5) == 0
    assert gaussian_epsilon(multiplier=0, delta=1e-5) == inf
    assert gaussian_epsilon(multiplier=1e-200, delta=1e-5) == inf
    with pytest.raises(ValueError, match="not 0 and"):
        noise_multiplier(epsilon=0, delta=1e-5)


@pytest.mark.real_secrets
def test_the_noise_is_normal_and_ignores_every_seed():
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        draws.append(noised(torch.ones(200_000, dtype=torch.float64), 0.3) - 1)
    assert stats.kstest(draws[0].numpy(), "norm", args=(0, 0.3)).pvalue > 1e-9
    assert abs(draws[0].std() / 0.3 - 1) < 0.01
    assert abs(torch.corrcoef(torch.stack(draws))[0, 1]) < 0.015


def test_the_mathematics_needs_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules); import rescind.domain.certificates;"
        "print({name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "{'rescind'}"
