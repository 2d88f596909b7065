"""The gate's verdict. Missing evidence is never a pass. docs/reference/attacks.md argues the error rates."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum
from math import isfinite, sqrt
from statistics import NormalDist

from .audits import ATTACKS, Attack, Audit, ConstantPredictor, Suppressed
from .goals import SUPPRESSION_CAVEAT, Goal
from .guarantees import GuaranteeKind
from .metrics import CALIBRATION_ERROR, missed_floor, on_test
from .params.operation import GateParams

CHANCE = 0.5
ERROR_RATE = 0.05
"""The probability of a wrong pass, and of a wrong fail, over all the attacks and methods that one request tries."""
ALARM_RATE = 0.1
"""The most that a perfect erasure risks being left inconclusive by a leak that the sample only seems to show."""
NO_RECORDS = "A membership attack needs forgotten records and held-out ones like them."


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reasons: tuple[str, ...]


Checks = Iterator[tuple[Verdict, str]]


def judge(guarantee: GuaranteeKind, audit: Audit, policy: GateParams, goal: Goal = Goal.MATCH_RETRAIN) -> Judgement:
    """The worst verdict of any check, with the reasons of the checks that gave it."""
    checks, caveats = [*_strength(guarantee, policy), *_canary(audit)], []
    if goal is Goal.SUPPRESS:
        caveats = [SUPPRESSION_CAVEAT]
        checks += [*_suppression(audit, policy.max_suppressed_utility), *_utility(audit, policy)]
    elif guarantee is GuaranteeKind.EXACT:
        checks.append((Verdict.PASS, "The model is what training without these records gives."))
    else:
        checks += [*_utility(audit, policy), *_calibration(audit, policy.max_calibration_rise), *_removed_class(audit)]
        if guarantee is GuaranteeKind.EMPIRICAL:
            checks += [*_leakage(audit, policy.leakage_margin), *_partial_leak(audit, policy.max_exposed_fraction)]
            caveats = list(_not_excluded(audit))
    verdicts = {verdict for verdict, _ in checks}
    worst = next(verdict for verdict in (Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS) if verdict in verdicts)
    caveats = [] if worst is Verdict.FAIL and goal is not Goal.SUPPRESS else caveats
    return Judgement(worst, (*(reason for verdict, reason in checks if verdict is worst), *caveats))


def confidence_for(budget: float) -> float:
    """The confidence of an attempt's intervals. A wrong pass needs one wrong end, so each may use all the budget."""
    if not 0 < budget <= 1:
        raise ValueError(f"a fraction of the error budget must be above 0 and at most 1, not {budget}")
    return max(0.95, 1 - 2 * ERROR_RATE * budget)


def normal_reach(confidence: float) -> float:
    """Standard errors from the middle of an interval to each end."""
    return NormalDist().inv_cdf((1 + confidence) / 2)


def simultaneous(attack: Attack, attacks: int, budget: float) -> tuple[float, float]:
    """The interval, widened so that it holds for all the attempt's attacks at once (Bonferroni)."""
    reach = _standard_error(attack) * normal_reach(1 - ERROR_RATE * budget / attacks)
    return attack.auc - reach, attack.auc + reach


def possibly_exposed(audit: Audit) -> float | None:
    """The largest fraction of the records that could be as exposed as in the old model, by the attack best on that."""
    if not (best := max(audit.findings.values(), key=lambda finding: finding.before.attack.auc, default=None)):
        return None
    before, after = best.before.attack.auc - CHANCE, best.after.attack
    return min(max(after.high - CHANCE, CHANCE - after.low) / before, 1.0) if before > 0 else 1.0


def why_too_few(blind: Attack | None, margin: float) -> str | None:
    """Why no model could pass on these records. An attack that ties them all has the narrowest interval there is."""
    if blind is None:
        return NO_RECORDS
    if blind.unmatched_members:
        return _unmatched(blind.unmatched_members)
    if (reach := blind.high - CHANCE) > margin:
        counts = f"{blind.members} forgotten and {blind.non_members} held-out records"
        return f"With {counts} an AUC is known to ±{reach:.2f} at best, and gate.leakage_margin is {margin:g}."
    return None


def pass_chance(blind: Attack, margin: float) -> float:
    """The chance that one attack's interval on a perfect erasure fits the margin. A pass needs that of all."""
    room = margin - (blind.high - CHANCE)
    return max(2 * NormalDist().cdf(room / _standard_error(blind)) - 1, 0.0)


def vouching(attacks: Collection[str]) -> list[str]:
    """Those whose drop from the old model to the new shows anything. Rescaling the outputs blinds the others."""
    return [name for name in attacks if name in ("margin", "rank")] or list(attacks)


def why_undetected(before: Collection[Attack], budget: float) -> str | None:
    """Why these attacks on the old model could vouch for no new one."""
    if any(simultaneous(attack, len(before), budget)[0] > CHANCE for attack in before):
        return None
    best = max((attack.auc for attack in before), default=CHANCE)
    return f"No attack detects the records in the old model (best AUC {best:.2f}), so none can vouch for a new one."


def _standard_error(attack: Attack) -> float:
    return max(attack.high - attack.auc, attack.auc - attack.low) / normal_reach(attack.confidence)


def _unmatched(records: int) -> str:
    return f"{records} forgotten records have no held-out ones of their client or class to be compared with."


def _strength(guarantee: GuaranteeKind, policy: GateParams) -> Checks:
    if guarantee.strength < GuaranteeKind(policy.least_guarantee).strength:
        yield Verdict.FAIL, f"The guarantee is {guarantee}, and gate.least_guarantee is {policy.least_guarantee}."


def _canary(audit: Audit) -> Checks:
    if (bound := audit.canary) and bound.claimed is not None and bound.epsilon > bound.claimed:
        yield Verdict.FAIL, f"Canaries show that ε is at least {bound.epsilon:.2f}, and {bound.claimed:g} is claimed."


def _utility(audit: Audit, policy: GateParams) -> Checks:
    before, after = on_test(audit.utility_before, policy.metric), on_test(audit.utility, policy.metric)
    metric = policy.metric or audit.utility.metric
    yield from _constant(audit)
    if audit.utility.test is None:
        yield Verdict.INCONCLUSIVE, "There are no test records to measure utility on."
    elif before is None or after is None:
        yield Verdict.INCONCLUSIVE, f"The test records do not give gate.metric, {metric}."
    else:
        change = f"Test {metric} went from {before:.3f} to {after:.3f}"
        if not isfinite(before - after):
            yield Verdict.INCONCLUSIVE, f"{change}."
        elif missed := missed_floor(policy, before, after):
            yield Verdict.FAIL, f"{change}, {missed}."
        else:
            yield Verdict.PASS, f"{change}."


def _calibration(audit: Audit, most: float | None) -> Checks:
    before, after = (on_test(utility, CALIBRATION_ERROR) for utility in (audit.utility_before, audit.utility))
    if most is not None and before is not None and after is not None and after - before > most:
        change = f"Test {CALIBRATION_ERROR} went from {before:.3f} to {after:.3f}"
        yield Verdict.FAIL, f"{change}, a larger rise than gate.max_calibration_rise ({most:g}): the risks are off."


def _constant(audit: Audit) -> Checks:
    constant, before, after = audit.constant, audit.utility_before.test, audit.utility.test
    if constant and before is not None and after is not None and _is_no_better(constant, before, after):
        change = f"Test {audit.utility.metric} went from {before:.3f} to {after:.3f}"
        found = f"{change}, which is no better than giving every record the same answer ({constant.utility:.3f})."
        if constant.was_outranked or before > _clearly_above(constant):
            yield Verdict.FAIL, found
        else:
            yield Verdict.INCONCLUSIVE, f"{found} Neither was the old model, on these test records."


def _is_no_better(constant: ConstantPredictor, before: float, after: float) -> bool:
    """With a rare label even a good model may not beat the constant's utility. If the old one did not, scores count."""
    if not constant.is_outranked:
        return after <= _clearly_above(constant) and constant.utility < 1
    return after <= constant.utility + 1e-9 and before > _clearly_above(constant)


def _clearly_above(constant: ConstantPredictor) -> float:
    return constant.utility + 2 * sqrt(constant.utility * (1 - constant.utility) / constant.records)


def _suppression(audit: Audit, most: float) -> Checks:
    utility = audit.utility
    each = audit.suppressed or (Suppressed(utility.forget, utility.unseen),)
    if any(request.unseen is None for request in each):
        yield Verdict.INCONCLUSIVE, "A request matches no test or held-out record to show the suppression on."
    whose = " of the least suppressed request" if len(each) > 1 else ""
    for records, part in (("forgotten", "forget"), ("unseen", "unseen")):
        if values := [value for request in each if (value := getattr(request, part)) is not None]:
            holds = all(value <= most for value in values)
            verdict, side = (Verdict.PASS, "within") if holds else (Verdict.FAIL, "above")
            found = f"On the {records} records{whose} {utility.metric} is {max(values):.3f}"
            yield verdict, f"{found}, {side} gate.max_suppressed_utility ({most:g})."


def _removed_class(audit: Audit) -> Checks:
    if recall := audit.removed_class_recall:
        yield Verdict.FAIL, f"The model still predicts the removed class, for {recall:.1%} of that class's records."


def _leakage(audit: Audit, margin: float) -> Checks:
    for name in audit.failed:
        if ATTACKS[name].gates:
            yield Verdict.INCONCLUSIVE, f"{ATTACKS[name].title}: no result. {audit.not_run[name]}"
    if not audit.findings:
        yield Verdict.INCONCLUSIVE, audit.not_run.get("loss", NO_RECORDS)
        return
    statistics, detected, witnesses = len(_statistics(audit)), False, vouching(audit.findings)
    # A passing check's sentence is shown only if every other check passes too.
    for name, finding in audit.findings.items():
        before, after = finding.before.attack, finding.after.attack
        if name in witnesses:
            detected |= simultaneous(before, len(witnesses), audit.share)[0] > max(CHANCE, after.auc)
        found = _described(name, "AUC", after)
        yield Verdict.PASS, f"{found}, within {margin:g} of chance; on the old model it was {before.auc:.2f}."
    doubtful = {}
    for name, statistic, after in _statistics(audit):
        (low, high), found = simultaneous(after, statistics, audit.share), _described(name, statistic, after)
        if low > CHANCE + margin or high < CHANCE - margin:
            sides = ("still look like training data", "are over-forgotten, which also gives them away")
            meaning = (
                sides[bool(after.auc < CHANCE)] if after is audit.findings[name].after.attack else "still stand out"
            )
            yield Verdict.FAIL, f"{found}, so the records {meaning}."
        elif after.low < CHANCE - margin or after.high > CHANCE + margin:
            doubtful[found] = max(after.high - CHANCE, CHANCE - after.low)
    if doubtful:
        others = f" The same holds for {len(doubtful) - 1} more of the {statistics} statistics." * (len(doubtful) > 1)
        farthest = max(doubtful, key=doubtful.__getitem__)
        yield Verdict.INCONCLUSIVE, f"{farthest}, and the interval is not within {margin:g} of chance.{others}"
    if not detected:
        best = max(audit.findings[name].before.attack.auc for name in witnesses)
        yield Verdict.INCONCLUSIVE, f"No attack does clearly better on the old model (best AUC {best:.2f})."
    if unmatched := max(finding.after.attack.unmatched_members for finding in audit.findings.values()):
        yield Verdict.INCONCLUSIVE, _unmatched(unmatched)


def _partial_leak(audit: Audit, tolerated: float) -> Checks:
    """However exposed a record is, a fraction p of such records moves an AUC by at most p/2."""
    if not (statistics := _statistics(audit)):
        return
    reach = normal_reach(1 - ALARM_RATE / len(statistics))
    shown = [2 * (abs(attack.auc - CHANCE) - reach * _standard_error(attack)) for _, _, attack in statistics]
    if (fraction := max(shown)) > tolerated:
        found = _described(*statistics[shown.index(fraction)])
        yield (
            Verdict.INCONCLUSIVE,
            f"{found}, so at least {fraction:.1%} of the records seem to be exposed, "
            f"and gate.max_exposed_fraction is {tolerated:g}.",
        )


def _not_excluded(audit: Audit) -> Iterator[str]:
    if (fraction := possibly_exposed(audit)) is not None:
        yield f"By the AUC, up to {fraction:.0%} of the records could still be as exposed as in the old model."


def _statistics(audit: Audit) -> list[tuple[str, str, Attack]]:
    """Every AUC of the new model, with the names of its attack and its statistic."""
    return [(name, *pair) for name, finding in audit.findings.items() for pair in finding.after.statistics.items()]


def _described(name: str, statistic: str, attack: Attack) -> str:
    return f"{ATTACKS[name].title}: the {statistic} is {attack.auc:.2f} ({attack.low:.2f} to {attack.high:.2f})"
