"""Take withheld figures out of audits, versions and comparisons.

Each function names what it keeps, so a figure that is added later is withheld until it is named here.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from math import nan
from typing import Any

from .attempts import Attempt
from .audits import ATTACKS, Audit, Utility
from .comparisons import ORIGINAL, Comparison, Row
from .disclosure import DEFAULT_MIN_SUBJECTS, Disclosure, Figures, SubjectCounts
from .versions import TRAINED, Version

WITHHELD = "withheld"

# A backdoor is measured on the user's own triggers, and a canary's guess is about a coin.
_AUDIT_FIELDS = ("level", "not_run", "failed", "share", "backdoor", "canary")
_ROW_FIELDS = ("guarantee", "verdict", "seconds", "bytes", "storage")
_DETAILS = {
    *("steps", "rounds", "learning_rate", "share_of_retraining", "aimed", "stop", "target_met"),
    *("public_records", "retained_records", "retained_sources"),
}

_NUMBER = r"(?<![\w@.])[-+±]?(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?%?"
_SETTINGS_AND_COUNTS = (
    rf"\b[a-z_]+(?:\.[a-z_0-9]+)+(?: is | \(|=){_NUMBER}",
    r"\b[Vv]ersion \d+",
    rf"within {_NUMBER} of chance",
    rf"{_NUMBER} (?:forgotten and {_NUMBER} held-out|public) records",
    rf"{_NUMBER} (?:forgotten records have no held-out|of the (?:holders|forget clients)|at best|rounds|steps)",
    r"^(?:Not certified\.|Canaries show|\S+ made no model,).*",
)


def disclosure_for(counts: SubjectCounts, min_subjects: int) -> Disclosure:
    return Disclosure(min_subjects, counts.forget, counts.withheld(min_subjects))


def screen_audit(audit: Audit, disclosure: Disclosure) -> Audit:
    withheld = disclosure.withheld
    if Figures.ATTACKS in withheld:
        kept = Audit(audit.utility_before, audit.utility, None, None, **_fields(audit, _AUDIT_FIELDS))
        hidden = tuple(name for name in audit.attacks_run if name not in kept.attacks_run)
        by_request = _fields(audit, ("suppressed", "removed_class_recall"))
        audit, disclosure = replace(kept, **by_request), replace(disclosure, attacks=hidden)
    if Figures.TEST in withheld:
        audit = replace(audit, constant=None)
    if Figures.BY_REQUEST in withheld:
        audit = replace(audit, suppressed=(), removed_class_recall=None)
    return replace(
        audit,
        utility_before=_screen_utility(audit.utility_before, withheld_parts(withheld, before=True)),
        utility=_screen_utility(audit.utility, withheld_parts(withheld)),
        disclosure=disclosure,
    )


def screen_text(text: str, withheld: Collection[Figures]) -> str:
    """The sentence with "[withheld]" for each number that is not known to be a setting, a count or a shown figure."""
    if not withheld:
        return text
    kept: list[str] = list(_SETTINGS_AND_COUNTS)
    if Figures.TEST_BEFORE not in withheld:
        kept.append(rf"^Test \S+ went from {_NUMBER} to {_NUMBER}")
    elif Figures.TEST not in withheld:
        text = re.sub(rf"^(Test \S+ went from ){_NUMBER}", rf"\1[{WITHHELD}]", text)
        kept.append(rf"(?<=went from \[{WITHHELD}\] to ){_NUMBER}")
    if Figures.ATTACKS not in withheld:
        kept.append(rf"^(?:{'|'.join(re.escape(kind.title) for kind in ATTACKS.values())}|.*\bAUC\b).*")
    if not {Figures.FORGET, Figures.BY_REQUEST} & set(withheld):
        kept.append(r"^On the forgotten records.*")
    return re.sub(rf"({'|'.join(kept)})|{_NUMBER}", lambda found: found[1] or f"[{WITHHELD}]", text)


def screen_texts(texts: Iterable[str], withheld: Collection[Figures]) -> tuple[str, ...]:
    return tuple(screen_text(text, withheld) for text in texts)


def screen_attempt(attempt: Attempt, withheld: Collection[Figures]) -> Attempt:
    """The reasons of a method that made no model are its error, which is no measurement."""
    reasons = screen_texts(attempt.reasons, withheld) if attempt.verdict else attempt.reasons
    return replace(attempt, why=screen_text(attempt.why, withheld), reasons=reasons)


def screen_details(details: Mapping[str, Any], withheld: Collection[Figures]) -> Mapping[str, Any]:
    """A method's details, which can hold what it measured on the records to know when to stop."""
    if Figures.ATTACKS not in withheld:
        return details
    return {key: value if key in _DETAILS else None for key, value in details.items()}


def screen_warnings(warnings: Iterable[str], withheld: Collection[Figures]) -> tuple[str, ...]:
    return screen_texts(warnings, withheld if Figures.ATTACKS in withheld else ())


def screen_row(row: Row, withheld: tuple[Figures, ...]) -> Row:
    if not withheld:
        return replace(row, withheld=())
    parts = withheld_parts(withheld, before=row.method == ORIGINAL)
    shown = [part for part in ("forget", "retain", "test", "unseen") if part not in parts]
    shown += ["attack_auc", "attack_low", "attack_high"] * (Figures.ATTACKS not in withheld)
    # The score is a function of the forgotten utility, and of the test utility before and after.
    shown += ["uis"] * (not {Figures.FORGET, Figures.TEST_BEFORE} & set(withheld))
    return Row(
        row.method,
        **_fields(row, (*_ROW_FIELDS, *shown)),
        note=screen_warnings([row.note], withheld)[0] if row.note and row.guarantee else row.note,
        details=screen_details(row.details, withheld),
        metrics={part: dict.fromkeys(named) if part in parts else named for part, named in row.metrics.items()},
        by_client=row.by_client,
        withheld=withheld,
    )


def publishable(version: Version) -> Version:
    """The version as it may be shown. An audit that has no count of people is taken to be about one person."""
    if version.method == TRAINED or version.audit.get("disclosure"):
        return version
    audit = Audit.from_json(version.audit)
    utility = audit.utility_before
    withheld = _if_uncounted(has_forget=utility.forget is not None, has_unseen=utility.unseen is not None)
    return replace(
        version,
        audit=screen_audit(audit, Disclosure(DEFAULT_MIN_SUBJECTS, None, withheld)).to_json(),
        reasons=screen_texts(version.reasons, withheld),
        attempts=tuple(screen_attempt(attempt, withheld) for attempt in version.attempts),
        details=screen_details(version.details, withheld),
        warnings=screen_warnings(version.warnings, withheld),
    )


def publishable_comparison(comparison: Comparison) -> Comparison:
    """The comparison as it may be shown. Rows that have no count of people are taken to be about one person."""
    rows = comparison.rows
    withheld = _if_uncounted(
        has_forget=any(row.forget is not None for row in rows), has_unseen=any(row.unseen is not None for row in rows)
    )
    return replace(comparison, rows=tuple(screen_row(row, withheld) if row.withheld is None else row for row in rows))


def withheld_parts(withheld: Collection[Figures], *, before: bool = False) -> set[str]:
    """The parts of a utility that are withheld. `before` stands for the model that had not forgotten yet."""
    parts = {Figures.FORGET, Figures.RETAIN, Figures.UNSEEN, Figures.TEST} & set(withheld)
    return {*parts, *[Figures.TEST] * (before and Figures.TEST_BEFORE in withheld)}


def _if_uncounted(*, has_forget: bool, has_unseen: bool) -> tuple[Figures, ...]:
    unseen = int(has_unseen)
    return SubjectCounts(int(has_forget), unseen, unseen, unseen).withheld(DEFAULT_MIN_SUBJECTS)


def _screen_utility(utility: Utility, parts: Collection[str]) -> Utility:
    if not parts:
        return utility
    shown = {part: getattr(utility, part) for part in ("forget", "retain", "test", "unseen") if part not in parts}
    # The stored form of NaN is null, so every key stays.
    metrics = {part: named if part in shown else dict.fromkeys(named, nan) for part, named in utility.metrics.items()}
    figures: dict[str, Any] = dict.fromkeys(("forget", "retain", "test")) | shown
    return Utility(utility.metric, metrics=metrics, calibration=utility.calibration * ("test" in shown), **figures)


def _fields(record: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}
