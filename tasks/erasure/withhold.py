"""Withhold the figures that would describe a few people, before anything stores or prints them."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ...algorithms.evaluation.subjects import count_subjects
from ...domain import withholding

if TYPE_CHECKING:
    from .unlearn import Escalated


def withhold_small_groups(escalated: "Escalated", *, calibrated: bool) -> "Escalated":
    """The gate has judged the full figures by now, so no verdict changes."""
    best, erasure, params = escalated.best, escalated.erasure, escalated.erasure.params
    counts = count_subjects(erasure.federation, erasure.goal, params.seed, calibrated=calibrated)
    disclosure = withholding.disclosure_for(counts, params.audit.min_subjects)
    outcome, withheld = best.applied.outcome, disclosure.withheld
    outcome = replace(
        outcome,
        details=withholding.screen_details(outcome.details, withheld),
        warnings=withholding.screen_warnings(outcome.warnings, withheld),
    )
    best = replace(
        best,
        applied=replace(best.applied, outcome=outcome),
        audit=withholding.screen_audit(best.audit, disclosure),
        judgement=replace(best.judgement, reasons=withholding.screen_texts(best.judgement.reasons, withheld)),
    )
    attempts = tuple(withholding.screen_attempt(attempt, withheld) for attempt in escalated.attempts)
    return replace(escalated, best=best, attempts=attempts)
