from dataclasses import replace

import pyarrow as pa
import pytest
import torch

from rescind.algorithms.certification.accountant import PrivacyAccountant, certified, covering_account, release
from rescind.algorithms.certification.checkpoints import Checkpoints, round_choices
from rescind.algorithms.certification.proof_inputs import describe_descent
from rescind.algorithms.certification.rounds import descend
from rescind.algorithms.certification.trainer import train_unnoised
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.apply import apply, model_errors
from rescind.algorithms.unlearning.method import Method, Outcome
from rescind.algorithms.unlearning.registry import configured, hooks_for, prepared_methods
from rescind.domain.certificates import Budget, Certificate, Residual, recompute
from rescind.domain.errors import CheckFailed, Refusal, RetrainNeeded
from rescind.domain.guarantees import Guarantee, GuaranteeKind
from rescind.domain.params.setting import Section
from support.certified import CERTIFIED, certified_run, visits_with_a_server
from support.federations import federation_of, next_erasure, params_with, selector

BOTH = pytest.mark.parametrize("name", ["r2d", "d2d"])
PUBLIC_SUBJECT = selector("subject", "s36")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return certified_run(tmp_path_factory.mktemp("certified"), {"certification.erasures": 2})


def subject(number):
    return selector("subject", f"s{number}")


def run(name, erasure, overrides=None):
    return apply(configured(name, params_with(overrides)), erasure).outcome


def contents(state_store):
    return {path: path.read_bytes() for path in state_store.folder.rglob("*.safetensors")}


def needs_retraining(name, erasure, reason, overrides=None):
    before = contents(erasure.state_store)
    with pytest.raises(RetrainNeeded, match=reason):
        run(name, erasure, overrides)
    assert contents(erasure.state_store) == before


def noise_of(model, state_store):
    return (model.weights - PrivacyAccountant.load(state_store).unnoised).std().item()


def test_training_and_retraining_release_only_noisy_weights(trained):
    assert torch.equal(
        PrivacyAccountant.load(trained.state_store).unnoised, train_unnoised(trained.federation, trained.params).weights
    )
    assert 0.02 < noise_of(trained.model, trained.state_store) < 0.09
    erasure = trained.erasure(subject(0))
    outcome = run("retrain", erasure)
    assert outcome.guarantee.kind == "exact"
    assert 0.02 < noise_of(outcome.model, erasure.state_store) < 0.09


def test_no_weights_without_noise_are_stored_unless_a_method_needs_them(tmp_path):
    assert contents(certified_run(tmp_path / "a", {"erase.methods": ["retrain"]}).state_store) == {}
    assert certified_run(tmp_path / "b", {"erase.methods": ["d2d"]}).state_store.names("") == ["certification/account"]


def test_methods_that_would_serve_training_history_are_left_out():
    params = params_with(CERTIFIED)
    assert [hook.name for hook in hooks_for(params) if hook.watches_rounds] == ["checkpoints"]
    assert "add no noise" in model_errors(configured("federaser", params), params)[0]


@BOTH
def test_auto_runs_the_fewest_rounds_that_the_noise_covers(trained, name):
    outcome = run(name, trained.erasure(subject(0)))
    evidence = outcome.guarantee.to_json()
    assert (evidence["kind"], evidence["epsilon"], evidence["delta"], evidence["sigma"]) == ("certified", 1, 1e-5, 0.05)
    assert recompute(evidence).errors == ()
    (route,) = Certificate.from_json(evidence).releases
    allowance = Budget(trained.params.certification).allowance()
    assert route.sensitivity <= allowance < replace(route, replayed=route.replayed - 1).sensitivity
    assert outcome.details["rounds"] == route.replayed


@BOTH
def test_erasures_compose_until_the_budget_is_spent_and_retraining_renews_it(trained, name):
    erasure = trained.erasure(subject(0))
    for number in (1, 2):
        outcome = run(name, erasure)
        erasure = next_erasure(erasure, outcome, subject(number))
    assert [route["removed"] for route in outcome.guarantee.evidence["releases"]] == [2, 4]
    needs_retraining(name, erasure, "budget is spent")
    renewed = run(name, next_erasure(erasure, run("retrain", erasure), subject(3)))
    assert renewed.guarantee.kind == "certified"
    assert [(route["records"], route["removed"]) for route in renewed.guarantee.evidence["releases"]] == [(426, 2)]


def test_a_fixed_rewind_is_held_to_what_is_left(trained):
    needs_retraining("r2d", trained.erasure(subject(0)), "methods.r2d.rewind=2 ", {"methods.r2d.rewind": 2})
    erasure = trained.erasure(subject(0))
    outcome = run("r2d", erasure, {"methods.r2d.rewind": 8})
    needs_retraining("r2d", next_erasure(erasure, outcome, subject(1)), "noise covers", {"methods.r2d.rewind": 10})


def test_too_little_noise_means_retraining(tmp_path):
    needs_retraining("r2d", certified_run(tmp_path, {"certification.sigma": 1e-7}).erasure(subject(0)), "no r2d run")


def test_rewinding_discards_the_checkpoints_that_it_passed(trained):
    erasure = trained.erasure(subject(0))
    rounds = run("r2d", erasure).details["rounds"]
    assert Checkpoints(30).rewinds(erasure.state_store) == list(range(rounds, 31))
    assert len(round_choices("r2d", 12_345)) <= 101


@BOTH
def test_another_method_in_between_ends_the_proof_and_clears_the_weights(trained, name):
    erasure = trained.erasure(subject(0))
    later = next_erasure(erasure, run("finetune", erasure), subject(1))
    needs_retraining(name, later, "Another method")
    assert PrivacyAccountant.load(later.state_store).unnoised is None
    assert Checkpoints(30).rewinds(later.state_store) == [30]


@BOTH
def test_erasing_what_the_preprocessing_was_fitted_on_means_retraining(trained, name):
    needs_retraining(name, trained.erasure(subject(0), PUBLIC_SUBJECT), "public records")
    needs_retraining(name, trained.erasure(selector("class", "low")), "public records")


def test_other_records_than_training_saw_mean_retraining(trained, tmp_path):
    held = trained.federation.within(Scope(frozenset([subject(1)]), frozenset([subject(0)])))
    needs_retraining("r2d", replace(trained.erasure(), federation=held), "added, held or released")
    records = visits_with_a_server()
    swapped = records.set_column(
        0, "id", pa.array([*records["id"].to_pylist()[:9], "new", *records["id"].to_pylist()[10:]])
    )
    federation = federation_of(swapped, trained.params, tmp_path).within(Scope(forget=frozenset([subject(0)])))
    needs_retraining("r2d", replace(trained.erasure(), federation=federation), "added, held or released")


def test_the_noise_cannot_be_changed_after_training(trained):
    params = params_with(CERTIFIED | {"certification.erasures": 2, "certification.sigma": 5})
    needs_retraining("r2d", replace(trained.erasure(subject(0)), params=params), "other values of certification.sigma")


def test_fedavg_serves_whole_clients_only(tmp_path):
    trained = certified_run(tmp_path, {"certification.mode": "fedavg", "federation.rounds": 10})
    with pytest.raises(Refusal, match="whole clients only"):
        run("r2d", trained.erasure(subject(0)))
    applied = apply(configured("r2d", trained.params), trained.erasure(selector("client", "c1")))
    assert applied.outcome.guarantee.kind == "certified"
    assert applied.contacted == {"c0", "c2", "c3"}


@pytest.mark.parametrize(
    ("name", "overrides", "fix"),
    [
        ("r2d", {"model.clip_norm": None}, "model.clip_norm"),
        ("r2d", {"federation.learning_rate": 2.9}, "up to 2.857"),
        ("r2d", {"model.head": "mlp", "model.activation": "smelu"}, "model.head=mlp"),
        ("d2d", {"model.head": "mlp", "model.activation": "smelu"}, "model.head=mlp"),
        ("d2d", {"model.ridge": 0}, "strongly convex"),
    ],
)
def test_without_provable_constants_the_result_is_empirical(tmp_path, name, overrides, fix):
    outcome = run(name, certified_run(tmp_path, {"federation.rounds": 6} | overrides).erasure(subject(0)))
    assert outcome.guarantee.kind == "empirical"
    assert list(outcome.guarantee.evidence) == ["estimate"]
    assert "estimated" in outcome.guarantee.statement
    assert fix in outcome.warnings[0]


def test_an_empirical_erasure_ends_the_proof(tmp_path):
    erasure = certified_run(tmp_path, {"model.ridge": 0, "certification.sigma": 100}).erasure(subject(0))
    needs_retraining("r2d", next_erasure(erasure, run("d2d", erasure), subject(1)), "had no certificate")


def test_every_error_is_refused_at_once_before_training(trained, tmp_path):
    wrong = {"model.head": "mlp", "federation.client_fraction": 0.5}
    with pytest.raises(Refusal) as refused:
        prepared_methods(params_with(wrong | {"erase.methods": ["r2d"], "methods.r2d.rewind": 31}))
    fixes = ["certification.mode=", "model.fit_on=public", "model.activation=smelu", "client_fraction=1", "from 0 to"]
    assert all(fix in error for fix, error in zip(fixes, refused.value.errors, strict=True))
    with pytest.raises(Refusal) as refused:
        train(trained.federation, params_with(wrong | {"certification.mode": "sgd"}), StateStore(tmp_path))
    assert len(refused.value.errors) == 3
    with pytest.raises(Refusal, match="contrastive loss"):
        prepared_methods(params_with({"task": "retrieve", "erase.methods": ["d2d"]}))
    with pytest.raises(Refusal, match="inside Whisper"):
        prepared_methods(params_with({"task": "transcribe", "erase.methods": ["d2d"]}))


class Pretender(Method[Section]):
    """Claims a certificate for whatever `act` does."""

    name, summary, guarantee = "pretender", "", GuaranteeKind.CERTIFIED

    def __init__(self, act):
        self.act = act

    def run(self, erasure):
        federation, params = erasure.federation, erasure.params
        accountant = covering_account(erasure.state_store, erasure.model, federation, params)
        route = describe_descent("d2d", params, erasure.model.task, records=432, removed=2)
        old = erasure.model.with_weights(accountant.unnoised)

        def finish(model, **changes):
            claimed = changes.pop("route", None) or replace(route, **{"replayed": 20} | changes)
            released = release(accountant, model, claimed, erasure.state_store, federation, params)
            return Outcome(released, certified(accountant, claimed, params, ""))

        return self.act(erasure, old, finish)


def honest(erasure, old, finish, **changes):
    return finish(descend(erasure.federation, old, erasure.params, 20), **changes)


def without_noise(erasure, old, finish):
    outcome, accountant = honest(erasure, old, finish), PrivacyAccountant.load(erasure.state_store)
    bare = outcome.model.with_weights(accountant.unnoised)
    replace(accountant, model_digest=bare.digest).store(erasure.state_store)
    return replace(outcome, model=bare)


def with_a_smaller_sigma(erasure, old, finish):
    outcome = honest(erasure, old, finish)
    return replace(
        outcome, guarantee=replace(outcome.guarantee, evidence={**outcome.guarantee.evidence, "sigma": 1e-9})
    )


def discarding_its_work(erasure, old, finish):
    descend(erasure.federation, old, erasure.params, 20)
    return finish(old)


def test_the_pretender_passes_when_it_is_honest(trained):
    assert apply(Pretender(honest), trained.erasure(subject(0))).outcome.guarantee.kind == "certified"


@pytest.mark.parametrize(
    ("act", "error"),
    [
        (lambda erasure, old, finish: Outcome(erasure.model, Guarantee(GuaranteeKind.CERTIFIED, "")), "format"),
        (lambda erasure, old, finish: replace(finish(old), model=erasure.model), "not the one that was released"),
        (lambda erasure, old, finish: finish(old), "did not run 20 rounds"),
        (discarding_its_work, "did not run 20 rounds"),
        (lambda erasure, old, finish: honest(erasure, old, finish, replayed=21), "did not run 21 rounds"),
        (lambda erasure, old, finish: finish(old, replayed=0, removed=0), "not those of this training"),
        (lambda erasure, old, finish: finish(old, route=Residual(tolerance=1e-9, strong_convexity=0.1)), "residual"),
        (without_noise, "do not carry noise"),
        (with_a_smaller_sigma, "needs"),
    ],
)
def test_a_method_that_does_not_do_what_it_claims_gets_no_certificate(trained, act, error):
    with pytest.raises(CheckFailed, match=f"claims a certificate.*{error}"):
        apply(Pretender(act), trained.erasure(subject(0)))
