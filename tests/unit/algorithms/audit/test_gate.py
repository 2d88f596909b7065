from dataclasses import replace

import numpy as np
import pytest

from rescind.domain.audits import Attack, Audit, CanaryBound, Finding, Result, Utility
from rescind.domain.gate import confidence_for, judge, normal_reach
from rescind.domain.goals import SUPPRESSION_CAVEAT, Goal
from rescind.domain.guarantees import GuaranteeKind
from rescind.domain.params.operation import GateParams

EMPIRICAL, CERTIFIED, EXACT = GuaranteeKind


def finding(after, before=0.7, reach=0.03, unmatched=0, confidence=0.95):
    attacks = (Attack(auc, auc - reach, auc + reach, 500, 500, unmatched, confidence) for auc in (before, after))
    return Finding(*map(Result, attacks))


def utility(test=0.88, forget=0.9, unseen=None):
    return Utility("accuracy", forget, 0.9, test, unseen=unseen)


def audit(loss=None, **changes):
    findings = {"loss": loss or finding(0.52), "reference": finding(0.5)}
    return replace(Audit(utility(0.9), utility(), None, None, findings=findings), **changes)


def canary(epsilon, claimed):
    return CanaryBound(epsilon, claimed, 2.0, 400, 200, 190)


@pytest.mark.parametrize(
    ("kind", "found", "verdict"),
    [
        (EMPIRICAL, audit(), "pass"),
        (EMPIRICAL, audit(finding(0.7)), "fail"),
        (EMPIRICAL, audit(finding(0.3)), "fail"),
        (EMPIRICAL, audit(finding(0.632)), "inconclusive"),
        (EMPIRICAL, audit(findings={"loss": finding(0.632)}), "fail"),
        (EMPIRICAL, audit(findings={"loss": finding(0.632)}, share=0.5), "inconclusive"),
        (EMPIRICAL, audit(finding(0.58)), "inconclusive"),
        (EMPIRICAL, audit(finding(0.42)), "inconclusive"),
        (EMPIRICAL, audit(finding(0.5, reach=0.3)), "inconclusive"),
        (EMPIRICAL, audit(findings={}), "inconclusive"),
        (EMPIRICAL, audit(finding(0.5, before=0.5)), "pass"),
        (EMPIRICAL, audit(findings={"loss": finding(0.5, before=0.52)}), "inconclusive"),
        (EMPIRICAL, audit(findings={"loss": finding(0.56, before=0.58)}), "inconclusive"),
        (EMPIRICAL, audit(findings={"loss": finding(0.5), "margin": finding(0.52, before=0.52)}), "inconclusive"),
        (EMPIRICAL, audit(findings={"loss": finding(0.5, before=0.5), "margin": finding(0.5)}), "pass"),
        (EMPIRICAL, audit(finding(0.5, unmatched=1)), "inconclusive"),
        (EMPIRICAL, audit(failed=("u_lira",), not_run={"u_lira": "It diverged."}), "inconclusive"),
        (EMPIRICAL, audit(failed=("relearning",), not_run={"relearning": "It diverged."}), "pass"),
        (EMPIRICAL, audit(mia_u=finding(0.9).after), "pass"),
        (EMPIRICAL, audit(utility=utility(0.1)), "fail"),
        (EMPIRICAL, audit(utility=utility(None)), "inconclusive"),
        (EMPIRICAL, audit(utility=utility(float("nan"))), "inconclusive"),
        (EMPIRICAL, audit(removed_class_recall=0.01), "fail"),
        (EMPIRICAL, audit(removed_class_recall=0.0), "pass"),
        (EMPIRICAL, audit(canary=canary(1.5, None)), "pass"),
        (CERTIFIED, audit(findings={}), "pass"),
        (CERTIFIED, audit(utility=utility(0.1)), "fail"),
        (CERTIFIED, audit(removed_class_recall=0.01), "fail"),
        (CERTIFIED, audit(canary=canary(0.9, 1.0)), "pass"),
        (CERTIFIED, audit(canary=canary(1.1, 1.0)), "fail"),
        (EXACT, audit(utility=utility(0.1)), "pass"),
    ],
)
def test_verdicts(kind, found, verdict):
    judgement = judge(kind, found, GateParams())
    assert judgement.verdict == verdict and judgement.reasons


def test_the_policy_is_read():
    strict = GateParams(least_guarantee="certified")
    assert [judge(kind, audit(), strict).verdict for kind in GuaranteeKind] == ["fail", "pass", "pass"]
    for policy in (GateParams(min_utility=0.89), GateParams(max_utility_drop=0.01)):
        assert judge(EMPIRICAL, audit(), policy).verdict == "fail"
    assert judge(EMPIRICAL, audit(), GateParams(leakage_margin=0.04)).verdict == "inconclusive"


@pytest.mark.parametrize("kind", [EMPIRICAL, EXACT])
@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        (utility(forget=0.1, unseen=0.25), "pass"),
        (utility(forget=None, unseen=0.1), "pass"),
        (utility(forget=0.3, unseen=0.1), "fail"),
        (utility(forget=0.1, unseen=0.3), "fail"),
        (utility(forget=0.1, unseen=float("nan")), "fail"),
        (utility(forget=0.1, unseen=None), "inconclusive"),
        (utility(test=0.1, forget=0.1, unseen=0.1), "fail"),
    ],
)
def test_suppression_is_judged_on_utility_alone(kind, after, verdict):
    judgement = judge(kind, audit(finding(0.1), utility=after), GateParams(), Goal.SUPPRESS)
    assert (judgement.verdict, judgement.reasons[-1]) == (verdict, SUPPRESSION_CAVEAT)


@pytest.mark.parametrize("share", [0, 1.5, float("nan")])
def test_a_share_must_be_one(share):
    with pytest.raises(ValueError, match="fraction"):
        confidence_for(share)


@pytest.mark.parametrize(("wrong", "aucs"), [("pass", [0.601, 0.5, 0.5]), ("fail", [0.599, 0.401, 0.599])])
def test_errors_at_the_edge_of_the_margin_stay_in_budget_over_four_methods(wrong, aucs):
    random, error, confidence = np.random.default_rng(0), 0.01, confidence_for(1 / 4)

    def verdict():
        measured = zip(("loss", "reference", "cosine"), random.normal(aucs, error), strict=True)
        findings = {
            name: finding(auc, 0.9, normal_reach(confidence) * error, confidence=confidence) for name, auc in measured
        }
        return judge(EMPIRICAL, audit(findings=findings, share=1 / 4), GateParams(max_exposed_fraction=1)).verdict

    assert 0 < np.mean([wrong in {verdict() for _ in range(4)} for _ in range(1500)]) <= 0.05
