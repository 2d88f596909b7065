"""A receipt in words, as the technical sections of the terminal and the page. It adds no fact of its own."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..domain.audits import ATTACKS, Attack, Audit
from ..domain.disclosure import Figures
from ..domain.goals import Goal
from ..domain.guarantees import GuaranteeKind
from ..domain.receipts.documents import Document
from ..domain.receipts.statements import is_statement
from ..domain.versions import TRAINED, UNCHANGED
from ..domain.withholding import WITHHELD, withheld_parts
from .checks import other_checks
from .disclosure import audit_note
from .figures import NOT_MEASURED

MEANINGS = {
    GuaranteeKind.EXACT: "The model is what a fresh run without the records produces, up to rounding.",
    GuaranteeKind.CERTIFIED: "A proof bounds how well the model can be told from one trained without the records.",
    GuaranteeKind.EMPIRICAL: "No proof covers the model. Only the audits below speak for it.",
}
_PROMOTIONS = {"policy": "automatically, by the workspace's policy", "reviewer": "by a reviewer's decision"}
_COVERAGE = {
    True: "Any training records of this request, pooled with all others that this version removed.",
    False: "None of this request's records. These figures say nothing about them.",
}


@dataclass(frozen=True)
class Section:
    title: str
    rows: list[tuple[str, str]]
    """Labels and their texts. The items of a plain list have an empty label."""


def title(receipt: Document) -> str:
    return f"{'Statement' if is_statement(receipt) else 'Erasure receipt'} for request {receipt['request']['id']}"


def deleted_records(receipt: Document) -> int:
    return receipt["request"]["records"] - receipt.get("unconfirmed", {}).get("records", 0)


def summary(receipt: Document) -> str:
    if is_statement(receipt):
        return " ".join([receipt["statement"], *receipt["limits"]])
    count, guarantee = deleted_records(receipt), receipt["guarantee"]
    where = "at the sites and their coordinator" if "sites" in receipt else "from the workspace"
    deleted = f"{count:,} stored record{' was' if count == 1 else 's were'} deleted {where}."
    if receipt["model"] is None:
        return " ".join([deleted, guarantee["statement"], *receipt.get("limits", ())])
    first = [*receipt["earlier_steps"], receipt][0]
    story = f"Model version {first['model']['version']} was {_how_made(first)}"
    # It alone can have tested these records, so a later version's pass must not hide its verdict.
    if first is not receipt and (verdict := first["audit"]["verdict"]) != "pass":
        story += f", and its gate's verdict was {verdict}"
    champion = "It" if first is receipt else f"Version {receipt['model']['version']}, which followed it,"
    promoted = f"{champion} became the champion {_PROMOTIONS[receipt['promoted_by']]}"
    if (verdict := receipt["audit"]["verdict"]) != "pass":
        promoted += f", although its gate's verdict was {verdict}"
    claim = f"The guarantee is {guarantee['kind']}. {MEANINGS[guarantee['kind']]}"
    return " ".join([deleted, f"{story}.", f"{promoted}.", claim, *receipt.get("limits", ())])


def sections(receipt: Document) -> list[Section]:
    if is_statement(receipt):
        return _statement(receipt)
    found = [Section("Request", _request(receipt))]
    if receipt["model"]:
        found += _step(receipt, "Champion")
    for step in reversed(receipt["earlier_steps"]):
        found += _step(step, "Earlier step")
    chain = [("Number in the chain", receipt["sequence"]), ("Hash of the one before", receipt["previous"])]
    return [
        *found,
        Section("Purged", _purged(receipt)),
        *([Section("Signed by the sites", _sites(receipt))] if receipt.get("sites") else []),
        Section("Not reached", [("", text) for text in receipt["not_reached"]]),
        Section("Signature", _texts(*chain, ("Ed25519 key", receipt["key"]), ("Signature", receipt["signature"]))),
    ]


def _statement(statement: Document) -> list[Section]:
    request, dates = statement["request"], statement["dates"]
    facts = [
        (f"Pseudonym of the {request['kind']}", request["pseudonym"]),
        *((name.capitalize(), day) for name, day in dates.items()),
    ]
    return [
        Section("Request", _texts(*facts, ("Hash of the data", statement["data"]))),
        Section("Signature", _texts(("Ed25519 key", statement["key"]), ("Signature", statement["signature"]))),
    ]


def _how_made(step: Document) -> str:
    if step["method"] == TRAINED:
        is_trained = step["guarantee"]["kind"] == GuaranteeKind.EXACT
        return "trained from scratch without that data" if is_trained else "imported as a pretrained model"
    if step["method"] == UNCHANGED:
        return "registered with its parent's weights unchanged, since no record was left to unlearn"
    aim = "fail on such data" if step.get("goal") == Goal.SUPPRESS else "remove that data's influence"
    return f"made by the method {step['method']!r} to {aim}"


def _request(receipt: Document) -> list[tuple[str, str]]:
    request, dates = receipt["request"], receipt["dates"]
    late = ", after the due date" * (dates["closed"] > dates["due"])
    return _texts(
        (f"Pseudonym of the {request['kind']}", request["pseudonym"]),
        ("Goal", request.get("goal")),
        ("Received", dates["received"]),
        ("Due", f"{dates['due']} ({request['regime'].upper()}{', extended' * request['extended']})"),
        ("Data erased", dates["data_erased"]),
        ("Model replaced", dates["model_replaced"]),
        ("Closed", dates["closed"] + late),
        ("Reviewer's reason to accept it", receipt.get("accepted_because")),
    )


def _step(step: Document, role: str) -> list[Section]:
    model, guarantee = step["model"], step["guarantee"]
    others = [attempt for attempt in step.get("attempts", ()) if attempt["method"] != step["method"]]
    facts = _texts(
        ("Method", step["method"]),
        *(("Other method", attempt_line(attempt)) for attempt in others),
        ("Model hash", model["digest"]),
        ("Parent", model["parent"] and f"version {model['parent']}, {model['parent_digest']}"),
        ("Data hash", model["data"]),
        ("Code", model["code_version"]),
        ("Guarantee", f"{guarantee['kind']}. {guarantee['statement']}"),
    )
    evidence = {name: value for name, value in guarantee.items() if name not in ("kind", "statement")}
    return [
        Section(f"{role}: version {model['version']}", facts),
        *([Section(f"Evidence for version {model['version']}", list(_flattened(evidence)))] if evidence else []),
        Section(f"Audit of version {model['version']}", _audit(step)),
    ]


def attempt_line(attempt: Mapping[str, Any]) -> str:
    outcome = " ".join([f"{attempt['verdict'] or 'no model'}.", *attempt["reasons"]])
    return f"{attempt['method']}: {outcome if attempt['reasons'] else attempt['why']}"


def _audit(step: Document) -> list[tuple[str, str]]:
    audit = step["audit"]
    # Training measures only utility.
    results = None if step["method"] == TRAINED else Audit.from_json(audit["results"])
    disclosure = results.disclosure if results else None
    withheld = disclosure.withheld if disclosure else ()
    return _texts(
        ("Records tested", _COVERAGE[audit["covers_request"]]),
        ("Verdict", " ".join([f"{audit['verdict']}.", *audit["reasons"]])),
        *(("Warning", warning) for warning in audit["warnings"]),
        ("Sample", audit.get("sample")),
        ("Withheld", audit_note(disclosure)),
        *_utility(audit["results"], withheld),
        *(_attacks(results, withheld) if results else ()),
        ("Attacks run", "; ".join(audit["attacks_run"]) or "none"),
        ("Attacks not run", "; ".join(audit["attacks_not_run"])),
    )


def _utility(results: Document, withheld: Collection[Figures]) -> Iterator[tuple[str, str]]:
    before = results.get("utility_before", {}) | dict.fromkeys(withheld_parts(withheld, before=True), WITHHELD)
    after = results["utility"] | dict.fromkeys(withheld_parts(withheld), WITHHELD)
    parts = {"forget": "forgotten", "retain": "retained", "test": "test"}
    parts |= {"unseen": "their unseen"} if after.get("unseen") is not None else {}
    for part, name in parts.items():
        yield f"{after['metric']}, {name} records", _change(_figure(before.get(part)), _figure(after[part]))


def _attacks(audit: Audit, withheld: Collection[Figures]) -> Iterator[tuple[str, str]]:
    headline = _change(_auc(audit.attack_before), _auc(audit.attack))
    yield "Attack AUC (0.5 is chance)", WITHHELD if Figures.ATTACKS in withheld else headline
    if audit.headline:
        yield "That attack", ATTACKS[audit.headline].title
    for name, finding in audit.findings.items():
        if name != audit.headline:
            yield f"AUC of {ATTACKS[name].title}", _change(_auc(finding.before.attack), _auc(finding.after.attack))
    if audit.attack:
        yield "Attack's sample", _sample(audit.attack)
    if audit.mia_u:
        yield ATTACKS["mia_u"].title, f"{ATTACKS['mia_u'].sentence} Its AUC is {_auc(audit.mia_u.attack)}."
    for label, texts in other_checks(audit):
        yield label, " ".join(texts)
    for name in audit.failed:
        yield ATTACKS[name].title, f"Due to run, and gave no result. {audit.not_run[name]}"


def _purged(receipt: Document) -> list[tuple[str, str]]:
    purged = receipt["purged"]
    files = "; ".join(f"{store}: {count:,}" for store, count in purged["batch_files"].items())
    return _texts(
        ("Records of this request", f"{deleted_records(receipt):,}"),
        ("Not confirmed deleted", receipt.get("unconfirmed", {}).get("records") or None),
        ("Data hash before", receipt["data"]["before"]),
        ("Data hash after", receipt["data"]["after"]),
        ("Files, for the whole batch", files),
        *((f"Weights of version {version['version']}", version["digest"]) for version in purged["versions"]),
    )


def _sites(receipt: Document) -> list[tuple[str, str]]:
    rows = [
        (one["site"], f"Records deleted on {one['date']}: {one['records']:,}. Ed25519 key {one['key']}")
        for one in receipt["sites"]
    ]
    limits = dict.fromkeys(str(text) for one in receipt["sites"] for text in one["not_reached"])
    return [*rows, *(("Not reached at a site", text) for text in limits)]


def _change(before: str | None, after: str | None) -> str:
    if before is None or after == WITHHELD:
        return after or NOT_MEASURED
    return f"{before} before, {after or NOT_MEASURED} after"


def _figure(value: float | str | None) -> str | None:
    return f"{value:.3f}" if isinstance(value, int | float) else value


def _auc(attack: Attack | None) -> str | None:
    if attack is None:
        return None
    return f"{attack.auc:.3f} ({attack.confidence * 100:.4g}% interval {attack.low:.3f} to {attack.high:.3f})"


def _sample(attack: Attack) -> str:
    unmatched = f"; {count:,} more had none to be compared with" if (count := attack.unmatched_members) else ""
    return f"{attack.members:,} forgotten and {attack.non_members:,} held-out records{unmatched}"


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """One row for each object, which lists its plain values."""
    items: dict[Any, Any] = dict(enumerate(value, 1)) if isinstance(value, list) else value
    plain = {name: item for name, item in items.items() if not isinstance(item, dict | list) and item is not None}
    shown = {name: f"{item:.6g}" if isinstance(item, float) else str(item) for name, item in plain.items()}
    if not path:
        yield from ((str(name).replace("_", " "), text) for name, text in shown.items())
    elif shown:
        yield path, ", ".join(f"{name}={text}" for name, text in shown.items())
    for name, item in items.items():
        if isinstance(item, dict | list):
            yield from _flattened(item, f"{path} {name}".strip())


def _texts(*rows: tuple[str, Any]) -> list[tuple[str, str]]:
    return [(label, str(value)) for label, value in rows if value is not None]
