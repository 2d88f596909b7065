"""Try a batch's methods in turn, auditing and judging each result, until one passes."""

import shutil
from dataclasses import dataclass, replace

from ...algorithms.audit.auditor import Auditor
from ...algorithms.evaluation.sample import sampled
from ...algorithms.unlearning.apply import Applied, apply
from ...algorithms.unlearning.method import Erasure, Method, Outcome
from ...algorithms.unlearning.refit import refitted
from ...algorithms.unlearning.registry import AUTO
from ...domain.attempts import Attempt
from ...domain.audits import Audit
from ...domain.batching import Batch
from ...domain.errors import NotAtSites, RescindError, RetrainNeeded, SiteFailed
from ...domain.gate import Judgement, Verdict, judge
from ...domain.goals import Goal
from ...domain.guarantees import GuaranteeKind
from ...domain.progress import progress
from ...domain.requests import GATE_FAILED, id_ranges
from ...domain.suppression import lost_suppression
from ..context import Run, step, tell
from ..data.side_tables import read_triggers
from ..release.register import new_token
from .choose import Choice, choose_methods
from .skip import unreviewed_parent, why_skip
from .withhold import withhold_small_groups

_BEST_FIRST = (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL)


@dataclass(frozen=True)
class Tried:
    token: str
    method: Method
    applied: Applied
    audit: Audit
    judgement: Judgement


@dataclass(frozen=True)
class Escalated:
    best: Tried
    attempts: tuple[Attempt, ...]
    notes: tuple[str, ...]
    erasure: Erasure
    auditor: Auditor


def unlearn_and_audit(run: Run, batch: Batch, method_name: str) -> Escalated:
    choice = choose_methods(run, batch, method_name)
    escalation, auditor, fraction = choice.escalation, auditor_for(run, choice), error_fraction(run, batch, choice)
    attempts, notes, results = list(escalation.skipped), list(escalation.notes), []
    for candidate in escalation.candidates:
        method = candidate.method
        if results and (candidate.is_fallback or _is_final(results[-1], batch.goal)):
            break
        if why := why_skip(run.ledger.snapshot(), batch, choice, candidate, auditor, fraction):
            attempts.append(Attempt(method.name, f"Skipped: {why}"))
            continue
        token = new_token()
        try:
            applied = unlearn(run, choice.erasure, method, token)
        except RescindError as error:
            shutil.rmtree(run.workspace.versions / token, ignore_errors=True)
            goes_on = (choice.name == AUTO or isinstance(error, RetrainNeeded)) and not isinstance(error, SiteFailed)
            if not goes_on or (candidate is escalation.candidates[-1] and not results):
                raise
            if isinstance(error, NotAtSites):
                attempts.append(Attempt(method.name, f"Skipped: {error.one_line}"))
                continue
            attempts.append(Attempt(method.name, candidate.why, reasons=(error.one_line,)))
            notes.append(f"{method.name} made no model, so the next method takes its place. {error.one_line}")
            continue
        audit, judgement = audit_and_judge(run, batch, choice.erasure, auditor, method, applied.outcome, fraction)
        results.append(Tried(token, method, applied, audit, judgement))
        found = (applied.outcome.guarantee.kind, judgement.verdict, judgement.reasons, applied.seconds, applied.bytes)
        attempts.append(Attempt(method.name, candidate.why, *found))
    # Of equal verdicts, the later method is the stronger.
    best = min(reversed(results), key=lambda tried: _BEST_FIRST.index(tried.judgement.verdict))
    for tried in results:
        if tried is not best:
            shutil.rmtree(run.workspace.versions / tried.token, ignore_errors=True)
    calibrated = any(tried.applied.outcome.calibrated for tried in results)
    escalated = Escalated(best, tuple(attempts), tuple(notes), choice.erasure, auditor)
    return withhold_small_groups(escalated, calibrated=calibrated)


def _is_final(tried: Tried, goal: Goal) -> bool:
    """No method matches retraining better than an exact one, whatever doubt remains."""
    is_exact = tried.applied.outcome.guarantee.kind is GuaranteeKind.EXACT
    return tried.judgement.verdict is Verdict.PASS or (is_exact and goal is Goal.MATCH_RETRAIN)


def auditor_for(run: Run, choice: Choice) -> Auditor:
    erasure, params = choice.erasure, choice.erasure.params
    is_exact = all(one.method.guarantee is GuaranteeKind.EXACT for one in choice.escalation.candidates)
    # The gate reads no figure of such an erasure, and measuring them all would cost far more than the erasure.
    if (
        is_exact
        and params.model.head == "kernel"
        and erasure.goal is Goal.MATCH_RETRAIN
        and params.audit.level != "thorough"
    ):
        erasure = replace(erasure, federation=sampled(erasure.federation))
    return Auditor(erasure, run.audit_cache, read_triggers(run, erasure.params, erasure.model.task))


def error_fraction(run: Run, batch: Batch, choice: Choice) -> float:
    """Each empirical attempt's fraction of the gate's error rate."""
    tries = sum(candidate.method.guarantee is GuaranteeKind.EMPIRICAL for candidate in choice.escalation.candidates)
    if not (choice.erasure.params.imports_model and batch.goal is Goal.MATCH_RETRAIN):
        return 1 / max(tries, 1)
    # Such a batch can be tried again and again after a fail, so each run spends half of what is left.
    failures = max(
        (sum(event.what == GATE_FAILED for event in run.ledger.events(request)) for request in batch.erasing), default=0
    )
    return 0.5 ** (failures + 1) / max(tries, 1)


@step
def unlearn(run: Run, erasure: Erasure, method: Method, token: str) -> Applied:
    progress.info("Unlearning with %s", method.name)
    state_store = erasure.state_store.copy_to(run.workspace.state_folder(token))
    resumption = run.resumption(erasure.params, erasure.federation.scope)
    erasure = replace(erasure, state_store=state_store, resumption=resumption)
    applied = apply(method, erasure)
    applied = replace(applied, outcome=refitted(erasure, applied.outcome))
    asked = f"{len(applied.contacted)} of {len(erasure.federation.counts)} clients"
    tell(f"{method.name} took {applied.seconds:.2f} s and asked {asked}. It is {applied.outcome.guarantee.kind}.")
    # No hook would delete a departing client's entries from any other part.
    for part in {name.split("/")[0] for name in state_store.names("")} - {hook.name for hook in erasure.hooks}:
        state_store.remove(part)
    return applied


@step
def audit_and_judge(
    run: Run, batch: Batch, erasure: Erasure, auditor: Auditor, method: Method, outcome: Outcome, fraction: float
) -> tuple[Audit, Judgement]:
    progress.info("Auditing the result")
    audit = auditor.audit(method, outcome, fraction)
    judgement = judge(outcome.guarantee.kind, audit, erasure.params.gate, erasure.goal)
    warnings = (
        _unsuppressed(batch),
        (outcome.from_scratch or method.replays_training) and lost_suppression(run.ledger.snapshot()),
        not outcome.from_scratch and unreviewed_parent(batch.parent),
    )
    warning = next(filter(None, warnings), None)
    if warning and judgement.verdict is Verdict.PASS:
        judgement = Judgement(Verdict.INCONCLUSIVE, (warning,))
    progress.info("The gate's verdict: %s", judgement.verdict)
    # Its reasons may describe a few people, and are screened only later.
    tell(f"The gate's verdict on {method.name} is {judgement.verdict}, at the audit level {audit.level}.")
    return audit, judgement


def _unsuppressed(batch: Batch) -> str | None:
    if ids := id_ranges(request.id for request in batch.erasing if request.goal is not batch.goal):
        return f"{ids} could not be suppressed, for want of a training record that no other request erases."
    return None
