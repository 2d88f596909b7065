"""The top of the page: the verdict, its reasons, the guarantee, the goal and what is left to decide."""

from dataclasses import dataclass
from math import isfinite

from ...domain.comparisons import RETRAIN
from ...domain.gate import Verdict
from ...domain.goals import SUPPRESSION_CAVEAT, Goal
from ...domain.guarantees import GuaranteeKind
from ...domain.metrics import on_test
from ...domain.requests import ERASED_STATES, PENDING_STATES, RequestKind, id_ranges
from ...domain.versions import TRAINED, Status, state_end
from ..disclosure import audit_note
from ..figures import clipped, duration, moment
from ..receipt import MEANINGS
from .evidence import Change, Evidence

_DOUBTS = {
    Verdict.FAIL: "This version does not meet the workspace's policy, and cannot be promoted.",
    Verdict.INCONCLUSIVE: "The evidence does not show that the erasure worked, nor that it failed.",
}
_PASSES = {
    GuaranteeKind.EXACT: "This version is what training gives without the records.",
    GuaranteeKind.CERTIFIED: "The records' influence is bounded, and utility is within the policy.",
    GuaranteeKind.EMPIRICAL: "The attacks that were run found no trace beyond the policy's margin. That is no proof.",
}
_NOUNS = {
    RequestKind.CLIENT: ("whole client", "whole clients"),
    RequestKind.CLASS: ("whole class", "whole classes"),
    RequestKind.SUBJECT: ("person", "people"),
    RequestKind.RECORD: ("single record", "single records"),
}
_UNAUDITED = "`rescind train` registered this version. Only its utility was measured."
_SUPPRESSED = "The model fails on these records as the policy asks. Their influence may remain."
_GOALS = {
    Goal.MATCH_RETRAIN: ["Match retraining: the model should behave as if it had never been trained on the records."],
    Goal.SUPPRESS: [
        "Suppress: the model should fail on this class or speaker, on unseen records too.",
        SUPPRESSION_CAVEAT,
    ],
}


@dataclass(frozen=True)
class Summary:
    tone: str
    word: str
    sentence: str
    rows: list[tuple[str, list[str]]]


def summarise(evidence: Evidence, *, with_commands: bool = True) -> Summary:
    version = evidence.version
    trained = version.method == TRAINED
    rows = [
        ("Erased", _erased(evidence)),
        ("Cost", [] if trained else _cost(evidence)),
        ("Why", [reason for reason in version.reasons if reason != SUPPRESSION_CAVEAT]),
        ("Withheld", [note] if (note := audit_note(evidence.audit and evidence.audit.disclosure)) else []),
        ("Guarantee", _guarantee(evidence)),
        ("Goal", [] if trained else _GOALS[version.goal]),
        ("Requests", _requests(evidence)),
        ("Offered because", _trigger(evidence)),
        ("Warnings", [*_uncovered(evidence), *version.warnings]),
        ("Still stored", _kept(evidence)),
        ("Decision", _decision(evidence) if with_commands else _meanwhile(evidence)),
    ]
    rows = [(label, texts) for label, texts in rows if texts]
    if trained and version.verdict is Verdict.PASS:
        return Summary("none", "Not audited", _UNAUDITED, rows)
    passed = _SUPPRESSED if version.goal is Goal.SUPPRESS else _PASSES[version.guarantee.kind]
    sentence = _UNAUDITED if trained else _DOUBTS.get(version.verdict, passed)
    return Summary(version.verdict.value, version.verdict.capitalize(), sentence, rows)


def decided_by(change: Change) -> str | None:
    if change.detail.get("by") == "policy":
        return "the workspace's policy"
    return change.detail.get("who") or ("a reviewer" if change.detail.get("by") else None)


def _erased(evidence: Evidence) -> list[str]:
    """Clients and classes come first and by name, since one of them outweighs many people."""
    texts = []
    for kind, noun in _NOUNS.items():
        if requests := [request for request in evidence.served if request.kind is kind]:
            names = f" ({clipped(', '.join(request.shown for request in requests), 120)})"
            records = sum(request.records or 0 for request in requests)
            what = f"{len(requests):,} {noun[len(requests) != 1]}"
            what += names * (kind in (RequestKind.CLIENT, RequestKind.CLASS))
            texts.append(
                f"{what}." if kind is RequestKind.RECORD else f"{what}, with {records:,} record{'s' * (records != 1)}."
            )
    return texts


def _cost(evidence: Evidence) -> list[str]:
    version, audit = evidence.version, evidence.audit
    assert audit is not None
    metric = version.params["gate"].get("metric")
    before, after = (on_test(utility, metric) for utility in (audit.utility_before, audit.utility))
    name, work = (metric or evidence.metric).replace("_", " "), f"{version.method} took {duration(version.seconds)}."
    if after is None or not isfinite(after):
        return [work]
    change = f"went from {before:.3f} to {after:.3f}" if before is not None and isfinite(before) else f"is {after:.3f}"
    return [f"On the test records, {name} {change}. {work}"]


def _guarantee(evidence: Evidence) -> list[str]:
    guarantee = evidence.version.guarantee
    kind = f"{guarantee.kind.capitalize()}."
    if evidence.version.method == TRAINED:
        return [f"{kind} {guarantee.statement}"]
    if guarantee.kind is GuaranteeKind.CERTIFIED and "epsilon" in guarantee.evidence:
        kind = "Certified, with ε = {epsilon:g} and δ = {delta:g}.".format_map(guarantee.evidence)
    return [f"{kind} {MEANINGS[guarantee.kind]}", guarantee.statement]


def _requests(evidence: Evidence) -> list[str]:
    if not evidence.served:
        return []
    text = f"{clipped(id_ranges(request.id for request in evidence.served), 120)}."
    if removed := evidence.version.removed_records:
        text += f" Stored records that this erasure removes: {removed:,}."
    if due := min((request.due for request in evidence.served if request.state in PENDING_STATES), default=None):
        days = (due - evidence.written.date()).days
        text += f" Overdue since {due}." if days < 0 else f" Due by {due}."
    return [text]


def _trigger(evidence: Evidence) -> list[str]:
    version, comparison = evidence.version, evidence.comparison
    is_offer = version.method == RETRAIN and not version.requests
    return [comparison.trigger] if is_offer and comparison and comparison.trigger else []


def _uncovered(evidence: Evidence) -> list[str]:
    covered = set(evidence.version.excludes)
    later = [
        request.id
        for request in evidence.requests
        if request.state in PENDING_STATES | ERASED_STATES and request.id not in covered
    ]
    if not later or not evidence.version.status.has_weights:
        return []
    return [f"This version does not cover {clipped(id_ranges(later), 120)}: it may have learned from that data."]


def _kept(evidence: Evidence) -> list[str]:
    if not (evidence.version.kept_state and evidence.version.status.has_weights):
        return []
    kept = f"For later erasures, and still shaped by the erased records: {'; '.join(evidence.version.kept_state)}."
    return [f"{kept} That is private to the workspace, and {state_end(evidence.version)}."]


def _decision(evidence: Evidence) -> list[str]:
    version = evidence.version
    if version.status is Status.CHALLENGER:
        return [*_choices(evidence), *_meanwhile(evidence)]
    verbs = {Status.CHAMPION.value: "Promoted", Status.REJECTED.value: "Rejected"}
    texts = []
    for change in [change for change in evidence.changes if change.what in verbs][-1:]:
        texts.append(f"{verbs[change.what]} by {decided_by(change) or 'a reviewer'} on {moment(change.at)}.")
        if change.detail.get("by") != "policy":
            reason = change.detail.get("reason")
            texts.append(f"The reason given: “{reason}”" if reason else "No reason was given.")
    if version.status is not Status.CHAMPION:
        texts.append(f"It is {version.status}{'' if version.status.has_weights else ', and its weights are deleted'}.")
    return texts


def _choices(evidence: Evidence) -> list[str]:
    number, verdict = evidence.version.number, evidence.version.verdict
    can_retrain = bool(evidence.version.requests) and not evidence.version.is_imported
    reject = f"`rescind reject {number}` deletes its weights{', and the next erasure retrains' * can_retrain}."
    if evidence.version.requests and evidence.version.is_imported:
        reject += " That is final: the records are purged, so only another checkpoint could then close the requests."
    if verdict is Verdict.FAIL:
        return ["`rescind erase` retrains the model from scratch for its requests." if can_retrain else reject]
    promote = f"`rescind promote {number}` makes it the champion."
    if verdict is Verdict.INCONCLUSIVE:
        promote = (
            f"`rescind promote {number} --reason TEXT` accepts it all the same. The receipts will show the reason."
        )
    return [promote, reject]


def _meanwhile(evidence: Evidence) -> list[str]:
    champion = evidence.champion
    if champion is None or set(evidence.version.requests) <= set(champion.excludes):
        return []
    return [f"Meanwhile the champion is version {champion.number}, which has not forgotten these records."]
