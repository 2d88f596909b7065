import pytest
import torch

from rescind.algorithms.certification import solver as converging
from rescind.algorithms.certification.accountant import PrivacyAccountant
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.fedremoval import method
from rescind.algorithms.unlearning.registry import configured
from rescind.domain.certificates import recompute
from rescind.domain.errors import CheckFailed, Refusal, RetrainNeeded, RunFailed
from support.federations import Trained, next_erasure, params_with, selector
from support.pictures import LINEARISED, digit_images

RESIDUAL = {**LINEARISED, "certification.mode": "residual", "certification.erasures": 2}
LINEAR = {"model.linearise": False, "model.solver": "fedavg"}
MODELS = {"mlp": {}, "cnn": {}, "ridge": LINEAR, "softmax": LINEAR}
RECORDS = digit_images(100, classes=3)
CLIENT = selector("client", "c0")
# The analytic Gaussian mechanism's σ/Δ at ε = 1, δ = 1e-5, from dp_accounting.
MULTIPLIER = 3.730632


def trained_with(folder, head="ridge", **more):
    return Trained(RECORDS, params_with({**RESIDUAL, **MODELS[head], "model.head": head, **more}), folder)


def erased(erasure, name="fedremoval"):
    return apply(configured(name, erasure.params), erasure).outcome


def unnoised(erasure):
    return PrivacyAccountant.load(erasure.state_store).unnoised


@pytest.fixture(scope="module")
def ridge(tmp_path_factory):
    return trained_with(tmp_path_factory.mktemp("ridge"))


@pytest.mark.parametrize("head", MODELS)
def test_before_noise_it_is_within_the_certified_distance_of_a_real_retraining(tmp_path, head):
    trained = trained_with(tmp_path, head)
    erasure, reference = trained.erasure(CLIENT), trained.erasure(CLIENT)
    before = unnoised(erasure)
    outcome, _ = erased(erasure), erased(reference, "retrain")
    evidence = outcome.guarantee.evidence
    assert (outcome.guarantee.kind, recompute(evidence).errors) == ("certified", ())
    assert evidence["sensitivity"] == pytest.approx(2 * evidence["releases"][0]["tolerance"] / 0.01)
    assert evidence["sigma"] == pytest.approx(evidence["sensitivity"] * MULTIPLIER * 2**0.5)
    assert torch.dist(unnoised(erasure), unnoised(reference)) <= evidence["sensitivity"]
    assert torch.dist(before, unnoised(reference)) > 10 * evidence["sensitivity"]
    for released, hidden in ((trained.model, before), (outcome.model, unnoised(erasure))):
        assert (released.weights - hidden).std() == pytest.approx(evidence["sigma"], rel=0.4)
    assert not outcome.details and "distance_to_optimum_at_most" not in evidence


def test_successive_requests_compose_until_the_budget_is_spent(ridge):
    first = ridge.erasure(CLIENT)
    second = next_erasure(first, earlier := erased(first), selector("subject", "s21"))
    later = erased(second)
    evidence = later.guarantee.evidence
    assert (later.guarantee.kind, len(evidence["releases"])) == ("certified", 2)
    assert evidence["sensitivity"] == pytest.approx(2**0.5 * earlier.guarantee.evidence["sensitivity"])
    assert evidence["sigma"] == pytest.approx(evidence["sensitivity"] * MULTIPLIER)
    with pytest.raises(RetrainNeeded, match="budget is spent"):
        erased(next_erasure(second, later, selector("client", "c2")))


def test_a_run_that_hits_the_cap_gets_no_certificate_and_changes_nothing(ridge, tmp_path, monkeypatch):
    erasure = ridge.erasure(CLIENT)
    monkeypatch.setattr(converging, "MAX_ROUNDS", 1)
    with pytest.raises(RunFailed, match="no certificate"):
        erased(erasure)
    assert PrivacyAccountant.load(erasure.state_store).releases == ()
    with pytest.raises(RunFailed, match="no certificate"):
        trained_with(tmp_path, "softmax")


def test_a_solver_that_does_nothing_gets_no_certificate(ridge, monkeypatch):
    monkeypatch.setattr(method, "converge", lambda federation, model, tolerance: model)
    with pytest.raises(CheckFailed, match="above the tolerance"):
        erased(ridge.erasure(CLIENT))


def test_erasing_a_public_record_gets_no_certificate(ridge):
    with pytest.raises(RetrainNeeded, match="public records"):
        erased(ridge.erasure(CLIENT, selector("record", f"r{RECORDS['split'].to_pylist().index('public')}")))


def test_every_error_is_listed_before_training(tmp_path):
    wrong = {"model.linearise": False, "model.fit_on": "clients", "model.ridge": 0, "certification.radius": 5}
    with pytest.raises(Refusal) as refusal:
        trained_with(tmp_path, "mlp", **wrong)
    assert all(key in str(refusal.value) for key in wrong)


def test_a_model_with_noise_from_another_mode_is_not_denoised_by_a_newton_step(tmp_path):
    with pytest.raises(Refusal, match=r"certification\.mode=residual"):
        trained_with(tmp_path, **{"certification.mode": "full_batch"})
