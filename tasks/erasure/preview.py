"""What an erasure would do, and what its audit would cost. Trains and scores nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...algorithms.audit.levels import audit_costs
from ...domain.aliases import released_as
from ...domain.attempts import Attempt
from ...domain.audits import AuditCost
from ...domain.batching import Batch
from ..context import Run
from .choose import choose_methods, needs_new_model
from .resolve import resolve_requests
from .skip import why_skip
from .unlearn import auditor_for, error_fraction


@released_as(passed_over="skipped")
@dataclass(frozen=True)
class Preview:
    batch: Batch
    methods: Sequence[str] = ()
    """The methods that may be tried, in order."""
    skipped: Sequence[Attempt] = ()
    notes: Sequence[str] = ()
    audit_level: str | None = None
    audit_costs: Sequence[AuditCost] = ()
    """The cost of each level, for the first method."""

    @property
    def method(self) -> str | None:
        return self.methods[0] if self.methods else None


def preview_erasure(run: Run, name: str) -> Preview:
    batch = resolve_requests.fn(run)
    if not needs_new_model(batch, name):
        return Preview(batch)
    choice = choose_methods.fn(run, batch, name)
    escalation, auditor, fraction = choice.escalation, auditor_for(run, choice), error_fraction(run, batch, choice)
    methods, skipped = [], [*escalation.skipped]
    for candidate in (one for one in escalation.candidates if not one.is_fallback):
        if why := why_skip(run.ledger.snapshot(), batch, choice, candidate, auditor, fraction, scoring=False):
            skipped.append(Attempt(candidate.method.name, f"Skipped: {why}"))
        else:
            methods.append(candidate.method)
    methods = methods or [escalation.candidates[-1].method]
    costs = audit_costs(choice.erasure, methods[0])
    return Preview(batch, [method.name for method in methods], skipped, escalation.notes, run.params.audit.level, costs)
