from types import SimpleNamespace

import pytest

from rescind.domain.guarantees import Guarantee, GuaranteeKind
from rescind.domain.params.operation import CompareParams
from rescind.domain.triggers import trigger

OFF = {"after_erasures": None, "after_removed_share": None, "after_utility_drop": None}


def line(*steps):
    """Each step is (guarantee, training records, test utility before, and after)."""
    versions = {
        number: SimpleNamespace(
            number=number,
            method="any",
            parent=number - 1 or None,
            guarantee=Guarantee(GuaranteeKind(kind), ""),
            training_records=records,
            audit={"utility_before": {"test": before}, "utility": {"test": after}},
        )
        for number, (kind, records, before, after) in enumerate(steps, 1)
    }
    return versions[len(versions)], versions


HISTORY = [
    ("exact", 2000, None, 0.9),
    ("empirical", 1100, 0.9, 0.5),
    ("exact", 1000, 0.5, 0.8),
    ("certified", 900, 0.8, 0.77),
    ("empirical", 800, 0.9, 0.88),
]


@pytest.mark.parametrize(
    ("rule", "met", "not_met", "words"),
    [
        ("after_erasures", 2, 3, "since version 3: 2"),
        ("after_removed_share", 0.2, 0.21, "20.0% of the training records"),
        ("after_utility_drop", 0.049, 0.051, "fell by 0.050"),
    ],
)
def test_each_rule_counts_from_the_last_rebuild(rule, met, not_met, words):
    assert words in trigger(*line(*HISTORY), CompareParams(**OFF | {rule: met}))
    assert trigger(*line(*HISTORY), CompareParams(**OFF | {rule: not_met})) is None


def test_an_exact_champion_triggers_nothing():
    assert trigger(*line(*HISTORY[:3]), CompareParams(1, 0.01, 0.01)) is None
