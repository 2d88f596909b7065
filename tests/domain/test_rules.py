from dataclasses import replace
from datetime import date

import pytest

from rescind.domain.audits import Attack, Audit, Utility
from rescind.domain.deadlines import Regime, due_date
from rescind.domain.gate import judge
from rescind.domain.guarantees import Guarantee, GuaranteeKind
from rescind.domain.params.operation import GateParams
from rescind.domain.requests import id_ranges

EMPIRICAL, CERTIFIED, EXACT = GuaranteeKind


@pytest.mark.parametrize(
    ("received", "regime", "due", "extended"),
    [
        ("2026-01-31", "gdpr", "2026-02-28", "2026-04-30"),
        ("2028-01-31", "gdpr", "2028-02-29", "2028-04-30"),
        ("2026-12-15", "gdpr", "2027-01-15", "2027-03-15"),
        ("2026-01-31", "ccpa", "2026-03-17", "2026-05-01"),
    ],
)
def test_due_dates(received, regime, due, extended):
    dates = [due_date(date.fromisoformat(received), Regime(regime), extended=flag) for flag in (False, True)]
    assert list(map(str, dates)) == [due, extended]


def attack(auc, reach=0.03, unmatched=0):
    return Attack(auc, auc - reach, auc + reach, 500, 500, unmatched)


GOOD = Audit(Utility("accuracy", 1, 0.9, 0.9), Utility("accuracy", 0.9, 0.9, 0.88), attack(0.7), attack(0.52))
WRECKED = replace(GOOD, utility=Utility("accuracy", 0.1, 0.1, 0.1))


@pytest.mark.parametrize(
    ("kind", "audit", "verdict"),
    [
        (EMPIRICAL, GOOD, "pass"),
        (EMPIRICAL, replace(GOOD, attack=attack(0.7)), "fail"),
        (EMPIRICAL, replace(GOOD, attack=attack(0.3)), "fail"),
        (EMPIRICAL, WRECKED, "fail"),
        (EMPIRICAL, replace(GOOD, attack=attack(0.5, reach=0.3)), "inconclusive"),
        (EMPIRICAL, replace(GOOD, attack=None), "inconclusive"),
        (EMPIRICAL, replace(GOOD, attack_before=attack(0.52)), "inconclusive"),
        (EMPIRICAL, replace(GOOD, attack_before=attack(0.58), attack=attack(0.56)), "inconclusive"),
        (EMPIRICAL, replace(GOOD, attack=attack(0.5, unmatched=1)), "inconclusive"),
        (EMPIRICAL, replace(GOOD, utility=Utility("accuracy", 1, 1, None)), "inconclusive"),
        (CERTIFIED, replace(GOOD, attack=None), "pass"),
        (CERTIFIED, WRECKED, "fail"),
        (EXACT, WRECKED, "pass"),
    ],
)
def test_the_gate(kind, audit, verdict):
    assert judge(kind, audit, GateParams()).verdict == verdict


def test_a_guarantee_is_the_weakest_of_its_ancestry():
    certified, empirical = Guarantee(CERTIFIED, "", {"epsilon": 1}), Guarantee(EMPIRICAL, "")
    assert certified.after(Guarantee(EXACT, "")) == certified
    assert certified.after(empirical).kind is empirical.after(certified).kind is EMPIRICAL
    assert "epsilon" not in certified.after(empirical).to_json()


def test_id_ranges():
    assert id_ranges(["R10", "R2", "R1", "R3", "R9", "R5"]) == "R1-R3, R5, R9-R10"
