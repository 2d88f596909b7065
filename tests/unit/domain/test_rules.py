from datetime import date

import pytest

from rescind.domain.deadlines import Regime, due_date
from rescind.domain.guarantees import Guarantee, GuaranteeKind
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


def test_a_guarantee_is_the_weakest_of_its_ancestry():
    certified, empirical = Guarantee(CERTIFIED, "", {"epsilon": 1}), Guarantee(EMPIRICAL, "")
    assert certified.after(Guarantee(EXACT, "")) == certified
    assert certified.after(empirical).kind is empirical.after(certified).kind is EMPIRICAL
    assert "epsilon" not in certified.after(empirical).to_json()


def test_id_ranges():
    assert id_ranges(["R10", "R2", "R1", "R3", "R9", "R5"]) == "R1-R3, R5, R9-R10"
