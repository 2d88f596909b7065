import json
from dataclasses import asdict

import pytest

from rescind.algorithms.certification.planner import make_plan
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.registry import configured
from rescind.cli.plan import say_plan
from rescind.domain.errors import InputError, Refusal
from rescind.reports.tradeoff import draw_tradeoff
from support.certified import CERTIFIED, certified_run, visits_with_a_server
from support.federations import federation_of, params_with, selector

TWO_RECORDS = 2 / 432


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    return federation_of(visits_with_a_server(), params_with(CERTIFIED), tmp_path_factory.mktemp("plans"))


def plan_for(federation, overrides=None, fraction=TWO_RECORDS, method="r2d"):
    return make_plan(federation, params_with(CERTIFIED | (overrides or {})), fraction, method)


@pytest.mark.parametrize(("method", "mode"), [("r2d", "sgd"), ("d2d", "full_batch")])
def test_an_erasure_does_what_the_plan_said(federation, tmp_path, method, mode):
    plan = plan_for(federation, {"certification.mode": mode}, method=method)
    for place, option in enumerate([plan.configured, plan.options[5]]):
        trained = certified_run(
            tmp_path / str(place), {"certification.mode": mode, "certification.sigma": option.sigma}
        )
        outcome = apply(configured(method, trained.params), trained.erasure(selector("subject", "s0"))).outcome
        assert outcome.details["rounds"] == option.rounds
        assert outcome.guarantee.evidence["sensitivity"] == option.sensitivity
    assert all((option.markov_sigma is None) == (mode != "sgd") for option in plan.options)


def test_the_suggestion_is_the_cheapest_that_keeps_the_accuracy(federation):
    plan = plan_for(federation)
    assert plan.options[0].accuracy < plan.accuracy - 0.1
    assert (plan.options[-1].cost, plan.options[-1].accuracy) == (1, plan.accuracy) and plan.options[-1].sigma < 1e-6
    kept = [option for option in plan.options if option.accuracy >= plan.accuracy - 0.01]
    assert plan.suggested == kept[0] != kept[-1]


def test_too_little_noise_is_planned_as_retraining(federation, capsys):
    say_plan(plan_for(federation, {"certification.sigma": 1e-9}))
    assert "certification.sigma=1e-09 means retraining" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["r2d", "d2d"])
def test_a_plan_without_a_proof_says_so_and_can_be_shown(federation, tmp_path, capsys, method):
    plan = plan_for(federation, {"model.head": "mlp", "model.activation": "smelu"}, method=method)
    assert (len(plan.gaps), plan.suggested, plan.configured.cost) == (1, None, 0.5)
    json.dumps(asdict(plan), allow_nan=False)
    say_plan(plan)
    assert "Estimated, not proved" in capsys.readouterr().out
    draw_tradeoff(plan, tmp_path / "plan.svg")
    assert "Estimated, not proved" in (tmp_path / "plan.svg").read_text()


@pytest.mark.parametrize("fraction", [0, 1, 0.9999, -0.1, float("nan")])
def test_a_fraction_that_means_nothing_is_refused(federation, fraction):
    with pytest.raises(InputError, match="share"):
        plan_for(federation, fraction=fraction)


def test_default_training_has_nothing_to_plan(federation):
    with pytest.raises(Refusal, match=r"certification\.mode=fedavg or sgd or full_batch"):
        make_plan(federation, params_with(), 0.01)
