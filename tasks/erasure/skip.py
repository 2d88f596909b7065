"""When `auto` goes straight on to retraining: an attempt could not pass, or is expected to cost more than it saves."""

from ...algorithms.audit.auditor import Auditor
from ...algorithms.audit.levels import audit_costs
from ...algorithms.unlearning.escalation import Candidate
from ...algorithms.unlearning.method import Method
from ...algorithms.unlearning.registry import AUTO
from ...domain.batching import Batch
from ...domain.gate import Verdict
from ...domain.goals import Goal
from ...domain.guarantees import GuaranteeKind
from ...domain.snapshot import Snapshot
from ...domain.triggers import compares_before_purge
from ...domain.versions import Status, Version
from .choose import Choice

_ATTEMPTS_REMEMBERED, _VERSIONS_REMEMBERED = 4, 10
"""The limit on versions lets a method that has failed get another try."""


def why_skip(
    snapshot: Snapshot,
    batch: Batch,
    choice: Choice,
    candidate: Candidate,
    auditor: Auditor,
    fraction: float,
    *,
    scoring: bool = True,
) -> str | None:
    """Without `scoring`, it does not find out whether the attacks detect the records in the old model."""
    method, last = candidate.method, choice.escalation.candidates[-1].method
    ends_in_a_pass = last.guarantee is GuaranteeKind.EXACT and batch.goal is not Goal.SUPPRESS
    if choice.name != AUTO or not ends_in_a_pass or method.guarantee is GuaranteeKind.EXACT:
        return None
    if (unreviewed := unreviewed_parent(batch.parent)) or method.guarantee is not GuaranteeKind.EMPIRICAL:
        return unreviewed
    why_no_pass = auditor.why_no_pass if scoring else auditor.why_untestable
    return why_no_pass(fraction) or _why_dearer(snapshot, batch, method, auditor, fraction)


def unreviewed_parent(parent: Version | None) -> str | None:
    if parent and parent.status is Status.CHALLENGER and parent.verdict is not Verdict.PASS:
        return f"It builds on version {parent.number}, which was inconclusive and never promoted."
    return None


def _why_dearer(snapshot: Snapshot, batch: Batch, method: Method, auditor: Auditor, fraction: float) -> str | None:
    """An attempt costs c retrainings, and saves one with probability p. It pays only if c < p."""
    erasure = auditor.erasure
    if batch.parent and compares_before_purge(erasure.params, snapshot, batch.parent):
        return "Retraining is cheap, and compare.before_purge would run it beside this attempt anyway."
    audit = next(cost for cost in audit_costs(erasure, method) if cost.level == auditor.level)
    cost = (method.expected_cost(erasure) or 0.0) + audit.trainings
    chance = auditor.pass_chance(fraction, on_half=method.calibrates(erasure)) * _past_success(snapshot, method)
    if cost < chance:
        return None
    return f"With its audit it would cost {cost:.0%} of a retraining, and its chance to pass is about {chance:.0%}."


def _past_success(snapshot: Snapshot, method: Method) -> float:
    """The share of its recent attempts that passed, counting one more that did."""
    recent = sorted(snapshot.versions)[-_VERSIONS_REMEMBERED:]
    attempts = (attempt for number in recent for attempt in snapshot.versions[number].attempts)
    verdicts = [one.verdict for one in attempts if one.method == method.name and one.verdict][-_ATTEMPTS_REMEMBERED:]
    return (verdicts.count(Verdict.PASS) + 1) / (len(verdicts) + 1)
