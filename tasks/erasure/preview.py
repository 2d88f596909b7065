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
    escalation = choice.escalation
    methods = [candidate.method for candidate in escalation.candidates if not candidate.is_fallback]
    costs = audit_costs(choice.erasure, methods[0])
    return Preview(
        batch, [method.name for method in methods], escalation.skipped, escalation.notes, run.params.audit.level, costs
    )
