"""From evidence to a verdict. Missing evidence is inconclusive, never a pass."""

from dataclasses import dataclass
from enum import StrEnum

from .audits import Attack, Audit
from .guarantees import GuaranteeKind
from .params.operation import GateParams

CHANCE = 0.5


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reasons: tuple[str, ...]


def judge(guarantee: GuaranteeKind, audit: Audit, policy: GateParams) -> Judgement:
    if guarantee is GuaranteeKind.EXACT:
        return Judgement(Verdict.PASS, ("The model is what training without these records gives.",))
    findings = [_utility(audit, policy)]
    if guarantee is GuaranteeKind.EMPIRICAL:
        findings.append(_leakage(audit.attack_before, audit.attack, policy.leakage_margin))
    verdicts = {verdict for verdict, _ in findings}
    worst = next(verdict for verdict in (Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS) if verdict in verdicts)
    return Judgement(worst, tuple(reason for verdict, reason in findings if verdict is worst))


def _utility(audit: Audit, policy: GateParams) -> tuple[Verdict, str]:
    before, after = audit.utility_before.test, audit.utility.test
    if before is None or after is None:
        return Verdict.INCONCLUSIVE, "There are no test records to measure utility on."
    change = f"Test {audit.utility.metric} went from {before:.3f} to {after:.3f}"
    if before - after > policy.max_utility_drop:
        return Verdict.FAIL, f"{change}, a larger drop than gate.max_utility_drop ({policy.max_utility_drop:g})."
    return Verdict.PASS, f"{change}."


def _leakage(before: Attack | None, after: Attack | None, margin: float) -> tuple[Verdict, str]:
    if before is None or after is None:
        return Verdict.INCONCLUSIVE, "The attack could not run: it needs forgotten records and held-out ones like them."
    found = f"The attack's AUC is {after.auc:.2f} ({after.low:.2f} to {after.high:.2f})"
    if after.low > CHANCE + margin:
        return Verdict.FAIL, f"{found}: the records still look like training data."
    if after.high < CHANCE - margin:
        return Verdict.FAIL, f"{found}: the records are over-forgotten, which also gives them away."
    if after.low < CHANCE - margin or after.high > CHANCE + margin:
        return Verdict.INCONCLUSIVE, f"{found}, and the interval is not within {margin:g} of chance."
    if before.low <= max(CHANCE, after.auc):
        return Verdict.INCONCLUSIVE, f"{found}, but it does no better on the old model ({before.auc:.2f})."
    if after.unmatched_members:
        return Verdict.INCONCLUSIVE, f"{found}, but {after.unmatched_members} records had nothing to be compared with."
    return Verdict.PASS, f"{found}, within {margin:g} of chance; on the old model it was {before.auc:.2f}."
