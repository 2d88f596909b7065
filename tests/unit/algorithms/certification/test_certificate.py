import json
from dataclasses import replace
from math import hypot
from pathlib import Path

import dp_accounting
import pytest

from rescind.domain.certificates import Budget, Certificate, Descent, LinearLoss, Residual, recompute
from rescind.domain.params.certification import CertificationParams
from rescind.domain.params.parser import flattened

LOSS = LinearLoss(kind="softmax", clip_norm=1, ridge=0.01, classes=10)
REWIND = Descent(
    route="r2d",
    sampling="sgd",
    learning_rate=3.5,
    rounds=400,
    replayed=200,
    local_steps=1,
    batch_size=64,
    records=10_000,
    removed=10,
    tail=2.5e-6,
    constants=LOSS.constants(),
    loss=LOSS,
)
LATER = replace(REWIND, route="d2d", removed=30, first=False)


def evidence(*releases, sigma=0.05):
    return json.loads(json.dumps(Certificate(epsilon=1, delta=1e-5, sigma=sigma, releases=releases).to_json()))


def test_a_stored_certificate_of_format_1_still_holds():
    stored = json.loads((Path(__file__).parent / "certificate-format-1.json").read_text())
    assert Certificate.from_json(stored).releases == (REWIND, LATER)
    assert recompute({**stored, "kind": "certified"}).errors == ()


def test_the_least_sigma_is_the_edge():
    least = recompute(evidence(REWIND)).least_sigma
    assert least == pytest.approx(REWIND.sensitivity * dp_accounting.get_sigma_gaussian(1, 7.5e-6))
    assert recompute(evidence(REWIND, sigma=least)).errors == ()
    assert "needs" in recompute(evidence(REWIND, sigma=least * 0.999999)).errors[0]


def test_releases_compose_as_dp_accounting_composes_them():
    routes = [Residual(tolerance=tolerance, strong_convexity=0.1) for tolerance in (1e-4, 3e-4)]
    found = recompute(evidence(*routes))
    assert found.sensitivity == pytest.approx(hypot(0.002, 0.006))
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    for route in routes:
        accountant.compose(dp_accounting.GaussianDpEvent(found.least_sigma / route.sensitivity))
    assert accountant.get_epsilon(1e-5) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("mode", ["sgd", "full_batch"])
def test_the_allowances_fill_the_budget_exactly(mode):
    budget, spent = Budget(CertificationParams(mode=mode, sigma=0.05, erasures=3)), []
    for _ in range(3):
        spent.append(Residual(tolerance=budget.allowance(spent) / 2, strong_convexity=1))
    least = hypot(*(route.sensitivity for route in spent)) * dp_accounting.get_sigma_gaussian(1, 1e-5 - 3 * budget.tail)
    assert 0.04999 < least < 0.05
    assert budget.left(spent) == pytest.approx(0, abs=1e-9)
    assert budget.sigma_for(budget.allowance()) == pytest.approx(0.05)


def convex(route):
    loss = replace(LOSS, ridge=0, radius=1e-4)
    return replace(route, loss=loss, constants=loss.constants())


@pytest.mark.parametrize(
    ("releases", "error"),
    [
        ([replace(REWIND, learning_rate=3.9)], "step size"),
        ([replace(REWIND, constants=replace(REWIND.constants, gradient=0.1))], "not those of the loss"),
        ([replace(REWIND, loss=None)], "estimates"),
        ([replace(REWIND, replayed=20)], "needs"),
        ([replace(REWIND, removed=10_000)], "no record is retained"),
        ([replace(REWIND, local_steps=2)], "only fedavg"),
        ([replace(REWIND, tail=1e-5)], "sum of the tails"),
        ([convex(replace(REWIND, route="d2d"))], "strongly convex"),
        ([REWIND, replace(LATER, removed=5)], "do not follow one training"),
        ([REWIND, replace(LATER, first=True)], "do not follow one training"),
        ([], "no erasure"),
    ],
)
def test_sums_that_add_up_do_not_hide_a_broken_assumption(releases, error):
    assert any(error in found for found in recompute(evidence(*releases)).errors)


@pytest.mark.parametrize("bad", [None, "1", -1, float("nan"), float("inf"), [], 10**400])
def test_any_value_of_the_wrong_kind_is_an_error_and_no_crash(bad):
    good = evidence(REWIND)
    paths = [[key] for key in good] + [["releases", 0, *key.split(".")] for key in flattened(good["releases"][0])]
    for *parents, leaf in paths:
        node = broken = evidence(REWIND)
        for parent in parents:
            node = node[parent]
        if node[leaf] != bad:
            node[leaf] = bad
            assert recompute(broken).errors, leaf


def test_an_understated_sensitivity_is_caught():
    assert "stated sensitivity" in recompute({**evidence(REWIND), "sensitivity": 1e-9}).errors[0]
