from dataclasses import replace
from itertools import pairwise
from math import inf, log, sqrt

import numpy as np
import pytest
import torch

from rescind.algorithms.models.classify.heads import Ridge, Softmax
from rescind.domain.certificates import Constants, LinearLoss, noise_multiplier
from rescind.domain.certificates.bounds import Coupling

STRONG = Constants(gradient=1, smoothness=1, strong_convexity=0.1, convex=True)
CONVEX = Constants(gradient=1, smoothness=1, convex=True)
NONCONVEX = Constants(gradient=1, smoothness=1)
EACH_KIND = pytest.mark.parametrize("constants", [STRONG, CONVEX, NONCONVEX], ids=["strong", "convex", "nonconvex"])


def coupling(constants, **changes):
    return replace(
        Coupling(constants=constants, step=0.01, steps=500, replayed=400, fraction=0.01, batch=64), **changes
    )


@pytest.mark.parametrize(
    ("constants", "mean", "markov", "bernstein", "sigma"),
    [
        (STRONG, 0.01276139, 2552.278, 0.02231093, 0.0866588),
        (CONVEX, 0.02, 4000, 0.03483318, 0.135297),
        (NONCONVEX, 1.824973, 364994.6, 3.35557, 13.03351),
    ],
)
def test_known_values(constants, mean, markov, bernstein, sigma):
    run = coupling(constants)
    found = run.drift(), run.drift() / 5e-6, run.bernstein(5e-6)
    assert found == pytest.approx((mean, markov, bernstein), rel=1e-6)
    assert found[2] * noise_multiplier(epsilon=1, delta=5e-6) == pytest.approx(sigma, rel=2e-6)


def test_the_full_batch_bound_is_below_the_papers():
    n, m = 10_000, 100
    papers = 2 * m / n * ((1 + 0.01 * n / (n - m)) ** 100 - 1) * 1.01**400
    assert coupling(NONCONVEX).drift() < papers == pytest.approx(1.854074, rel=1e-6)


@EACH_KIND
def test_closed_forms_equal_the_sums(constants):
    run = coupling(constants, step=0.07, steps=90, replayed=13, fraction=0.2, batch=5)
    slots = np.array([2 * 0.07 * run.contraction**j / 5 for j in range(13, 90)])
    assert run.drift() == pytest.approx(5 * 0.2 * slots.sum())
    tail = sqrt(2 * log(100) * 5 * 0.16 * (slots**2).sum()) + 2 / 3 * log(100) * slots.max()
    assert run.bernstein(0.01) == pytest.approx(run.drift() + tail)


@EACH_KIND
def test_nothing_removed_or_everything_replayed_leaves_no_distance(constants):
    for run in (coupling(constants, fraction=0), coupling(constants, replayed=500)):
        assert run.drift() == run.bernstein(1e-5) == 0


@EACH_KIND
def test_a_longer_replay_lowers_the_bounds(constants):
    runs = [coupling(constants, replayed=replayed) for replayed in range(0, 501, 50)]
    assert all(a.drift() > b.drift() and a.bernstein(1e-5) > b.bernstein(1e-5) for a, b in pairwise(runs))


def test_both_other_forms_tend_to_the_convex_one():
    for constants in (replace(STRONG, strong_convexity=1e-9), replace(NONCONVEX, smoothness=1e-9)):
        assert coupling(constants).drift() == pytest.approx(coupling(CONVEX).drift(), rel=1e-7)


def test_an_overflow_is_infinite():
    run = coupling(NONCONVEX, step=1, steps=10_000)
    assert run.drift() == run.bernstein(1e-5) == inf


def test_bernstein_holds_where_the_mean_and_half_the_bound_do_not():
    run = coupling(STRONG, step=1, steps=60, replayed=10, fraction=0.02, batch=16)
    hits = np.random.default_rng(0).binomial(16, 0.02, size=(100_000, 50))
    distances = hits @ (2 * 0.9 ** np.arange(10, 60) / 16)
    assert (distances > run.bernstein(0.01)).mean() <= 0.01
    assert (distances > run.bernstein(0.01) / 2).mean() > 0.01
    assert (distances > run.drift()).mean() > 0.3


def test_the_unprojected_bounds_by_hand():
    run = Coupling(constants=STRONG, step=0.5, steps=3, replayed=1, fraction=0.36, batch=2)
    rewound = 0.5 * (0.6 + 0.36 / 0.8) * sqrt(0.95**2 + 0.95**4) * sqrt(2 * 2 * 3 / 0.5 + 2 * 5 * 2)
    assert run.unprojected_drift(growth=2, floor=5, gap=3) == pytest.approx(rewound)
    trained = sqrt(0.95**3 * 16 + 45)
    descended = sqrt(0.95 * (trained + 0.6 * 3 / 0.064) ** 2 + 45) + trained
    assert run.unprojected_descent(spread=3, distance=4) == pytest.approx(descended)
    too_long = replace(run, step=0.51)
    assert too_long.unprojected_drift(growth=2, floor=5, gap=3) == inf
    assert too_long.unprojected_descent(spread=3, distance=4) == inf


@pytest.mark.parametrize(("kind", "head"), [("softmax", Softmax(4, 3)), ("squared", Ridge(4, 3))])
def test_the_constants_bound_the_real_heads_closely(kind, head):
    unprojected = LinearLoss(kind=kind, clip_norm=1.5, ridge=0.2, classes=3)
    constants = replace(unprojected, radius=4).constants()
    random, gradients, curvatures = torch.Generator().manual_seed(0), [], []
    for trial in range(120):
        features = 1.5 * torch.nn.functional.normalize(torch.randn(1, 4, generator=random).double())
        # Weights along the features reach the extremes.
        weights = (torch.randn(3, 1, generator=random) * features).flatten()
        weights *= 4 / weights.norm()

        def loss(flat, features=features, label=trial % 4 - 1):
            return head.losses(head.outputs({"weight": flat.view(3, 4)}, features), torch.tensor([label]))[0]

        gradients.append(torch.func.grad(loss)(weights).norm())
        curvatures.append(torch.linalg.eigvalsh(torch.autograd.functional.hessian(loss, weights)).max() + 0.2)
        assert loss(torch.zeros(12).double()) <= unprojected.constants().initial_loss + 1e-12
    assert 0.9 < max(gradients) / constants.gradient <= 1
    assert 0.9 < max(curvatures) / constants.smoothness <= 1 + 1e-12
