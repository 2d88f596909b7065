"""Models next to each other: the champion, this version and a retrained one, and the rows of a comparison."""

from collections.abc import Collection, Mapping
from typing import Any

from ...domain.audits import ATTACKS
from ...domain.comparisons import ORIGINAL, RETRAIN, Comparison, Row
from ...domain.disclosure import Figures
from ...domain.goals import Goal
from ...domain.guarantees import GuaranteeKind
from ...domain.requests import id_ranges
from ...domain.versions import Status, Version
from ...domain.withholding import WITHHELD, withheld_parts
from ..disclosure import withheld_note
from ..figures import NOT_MEASURED, NOT_RUN, Table, auc, clipped, duration, interval, moment, number, rate, size
from .evidence import Evidence

_PARTS = {
    "forget": "forgotten records",
    "unseen": "unseen records like them",
    "retain": "retained records",
    "test": "test records",
}
_AIMS = {
    Goal.MATCH_RETRAIN: "A method does well when its figures are like retraining's.",
    Goal.SUPPRESS: "Under suppress, a method does well when forgotten and unseen are low, and test is high.",
}

Column = dict[str, str]


def side_by_side(evidence: Evidence) -> Table:
    version, parent, audit = evidence.version, evidence.parent, evidence.audit
    columns, notes, withheld = {}, [], evidence.withheld
    champion = evidence.champion if version.status is Status.CHALLENGER else None
    if champion and (champion.number != version.parent or not audit):
        columns[_title(champion)] = _made(champion, version) | {"test": _test_utility(champion)}
        notes.append("The champion's figure dates from when it was made, and the test records may have changed since.")
    own = _made(version, version) | _utility(version.audit["utility"], withheld)
    if audit and parent:
        before = _made(parent, version) | _utility(version.audit["utility_before"], withheld, before=True)
        for column, attack in ((before, audit.attack_before), (own, audit.attack)):
            column["auc"] = WITHHELD if Figures.ATTACKS in withheld else auc(attack)
        if audit.backdoor:
            before["backdoor"], own["backdoor"] = rate(audit.backdoor.before), rate(audit.backdoor.after)
        columns[f"{_title(parent)}, before the erasure"] = before
    marked = len(columns) + 1
    columns[f"{_title(version)}, under review"] = own

    labels = _labels(evidence)
    if audit or evidence.comparison:
        notes.append(f"Retrained: {_retraining_note(evidence)}")
        row = _retrained(evidence.retraining)
        columns["Retrained\nin a comparison"] = _retrained_column(row) if row else dict.fromkeys(labels, NOT_RUN)
        if row and evidence.retraining and evidence.retraining.audited:
            column = columns["Retrained\nin a comparison"]
            column["auc"] = column.pop("compared_auc")
    notes += filter(None, [version.details.get("sample")])
    always = {"forget", "retain", "test", "auc"} if audit else {"retain", "test"}
    rows = [[label, *(column.get(key, NOT_MEASURED) for column in columns.values())] for key, label in labels.items()]
    shown = [
        row for key, row in zip(labels, rows, strict=True) if key in always or set(row[1:]) - {NOT_MEASURED, NOT_RUN}
    ]
    return Table(["", *columns], shown, notes, marked)


def comparison_table(comparison: Comparison) -> Table:
    columns = {"forget": "Forgotten", "unseen": "Unseen", "retain": "Retained", "test": "Test"}
    withheld = comparison.rows[0].withheld or ()
    if all(row.unseen is None for row in comparison.rows) and Figures.UNSEEN not in withheld:
        del columns["unseen"]
    rows = [
        [
            f"{row.method}\n{row.guarantee or ''}",
            row.verdict or ("" if row.method == ORIGINAL else "no model"),
            *(_compared(row)[key] for key in (*columns, "compared_auc")),
            f"{duration(row.seconds)}\n{'' if row.bytes is None else size(row.bytes)}",
        ]
        for row in comparison.rows
    ]
    notes = [_AIMS[Goal(comparison.goal)], *(f"{row.method}: {row.note}" for row in comparison.rows if row.note)]
    notes += [withheld_note(withheld)] if withheld else []
    return Table(["Method", "Gate", *columns.values(), "Attack AUC", "Cost"], rows, notes)


def comparison_origin(comparison: Comparison, version: Version) -> str:
    """Which comparison it is, and how far its figures speak for the version."""
    seeds = "one seed" if comparison.seeds == 1 else f"means over {comparison.seeds} seeds"
    origin = f"From the comparison of {moment(comparison.created)} ({seeds})"
    if comparison.audited:
        return "The erasure retrained before its purge, and measured that model with the same audit."
    if comparison.version is not None:
        trigger = f" {comparison.trigger}" if comparison.trigger else ""
        return f"{origin}, which set version {comparison.version} against retraining on the data of that day.{trigger}"
    origin += f", which forgot {clipped(id_ranges(comparison.requests), 120)} in models of its own."
    if set(comparison.requests) != set(version.requests):
        origin += " This version serves other requests, so its forgotten and retained records are not the same."
    if comparison.goal != version.goal:
        origin += f" Its goal was {comparison.goal}, and this version's is {version.goal}."
    return origin


def _labels(evidence: Evidence) -> dict[str, str]:
    metric, audit = evidence.metric, evidence.audit
    attack = f"{ATTACKS[audit.headline].title}; " if audit and audit.headline else ""
    return {
        "method": "Made by",
        "guarantee": "Guarantee for these requests" if evidence.version.requests else "Guarantee",
        **{part: f"{metric[:1].upper()}{metric[1:]} on {records}" for part, records in _PARTS.items()},
        "auc": f"The audit's attack AUC\n{attack}0.5 is chance",
        "compared_auc": "The comparison's attack AUC\nanother attack",
        "backdoor": "Backdoor success",
        "seconds": "Time to make",
        "bytes": "Sent to and from clients",
    }


def _title(version: Version) -> str:
    return f"{version.status.capitalize()}\nversion {version.number}"


def _made(version: Version, reviewed: Version) -> Column:
    covers = set(reviewed.requests) <= set(version.excludes)
    return {
        "method": version.method,
        "guarantee": version.guarantee.kind.value if covers else "none",
        "seconds": duration(version.seconds),
        "bytes": size(version.bytes),
    }


def _utility(figures: Mapping[str, Any], withheld: Collection[Figures], *, before: bool = False) -> Column:
    hidden = withheld_parts(withheld, before=before)
    return {part: WITHHELD if part in hidden else number(figures.get(part)) for part in _PARTS}


def _test_utility(version: Version) -> str:
    disclosure = version.audit.get("disclosure") or {}
    return _utility(version.audit["utility"], disclosure.get("withheld", ()))["test"]


def _compared(row: Row) -> Column:
    """The figures of a comparison's row. A method that made no model has none to withhold."""
    is_original = row.method == ORIGINAL
    withheld = (row.withheld or ()) if row.guarantee or is_original else ()
    attack = WITHHELD if Figures.ATTACKS in withheld else interval(row.attack_auc, row.attack_low, row.attack_high)
    return _utility(vars(row), withheld, before=is_original) | {"compared_auc": attack}


def _retrained(comparison: Comparison | None) -> Row | None:
    rows = comparison.rows if comparison else ()
    return next((row for row in rows if row.method == RETRAIN and row.guarantee), None)


def _retrained_column(row: Row) -> Column:
    return _compared(row) | {
        "method": row.method,
        "guarantee": str(row.guarantee),
        "seconds": duration(row.seconds),
        "bytes": size(row.bytes),
    }


_RETRAINING_NOW = (
    "`rescind erase --method retrain` replaces this version with a retrained one. Unless erase.promotion is review, "
    "that becomes the champion at once, this version is deleted, and the requests close."
)


def _retraining_note(evidence: Evidence) -> str:
    version, comparison = evidence.version, evidence.retraining
    if comparison and _retrained(comparison):
        return comparison_origin(comparison, version)
    if version.is_imported:
        return "Rescind cannot retrain an imported model."
    if comparison:
        return "The comparison made no such model. Its notes, below, say why."
    if version.guarantee.kind is GuaranteeKind.EXACT:
        return "No comparison was run. An exact version is itself what retraining gives."
    return (
        "No comparison was run for just these requests. That needs the records, so it must come before the purge: "
        "set compare.before_purge to always, or run `rescind compare` first. "
        + _RETRAINING_NOW
        * (version.status is Status.CHALLENGER and bool(version.requests))
    ).strip()
