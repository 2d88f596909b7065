"""What the ledger holds on a version: attempts, requests, provenance and decisions."""

from datetime import date

from ...domain.requests import PENDING_STATES, Request, RequestKind
from ...domain.versions import Status
from ..figures import Table, clipped, duration, moment
from .evidence import Evidence
from .summary import decided_by

_REQUESTS_SHOWN = 25
_CHANGES = {"registered": "Registered as challenger", Status.CHAMPION.value: "Promoted to champion"}


def attempts_table(evidence: Evidence) -> Table | None:
    rows = [
        [
            f"{attempt.method}\n{attempt.guarantee or ''}",
            attempt.why,
            f"{attempt.verdict.capitalize() if attempt.verdict else 'No model'}\n{' '.join(attempt.reasons)}",
            "" if attempt.seconds is None else duration(attempt.seconds),
        ]
        for attempt in evidence.version.attempts
    ]
    return Table(["Method", "Why it was tried, or passed over", "Result", "Time"], rows) if rows else None


def requests_table(evidence: Evidence) -> Table | None:
    """Whole clients and classes first, and then the most urgent."""
    wide = (RequestKind.CLIENT, RequestKind.CLASS)
    requests = sorted(evidence.served, key=lambda one: (one.kind not in wide, one.state not in PENDING_STATES, one.due))
    rows = [
        [
            request.id,
            f"{clipped(request.shown, 200)}\n{request.kind}",
            "not resolved" if request.records is None else f"{request.records:,}",
            request.state.replace("_", " "),
            f"{request.received}\n{request.regime.upper()}{', extended' * request.extended}",
            f"{request.due}\n{_time_left(request, evidence.written.date())}",
        ]
        for request in requests[:_REQUESTS_SHOWN]
    ]
    more = len(requests) - len(rows)
    notes = [f"{more:,} more are due no sooner, or are closed. `rescind request list` shows all."] * bool(more)
    return Table(["Request", "For", "Records", "State", "Received", "Due"], rows, notes) if rows else None


def history_table(evidence: Evidence) -> Table:
    rows = [
        [
            moment(change.at),
            _CHANGES.get(change.what, change.what.capitalize()),
            decided_by(change) or "",
            change.detail.get("reason") or "",
        ]
        for change in evidence.changes
    ]
    return Table(["When", "What", "By", "Reason"], rows)


def provenance(evidence: Evidence) -> list[tuple[str, list[str]]]:
    version = evidence.version
    facts = {
        "Model hash": version.model_digest,
        "Data hash before": version.data_before,
        "Data hash after": version.data_after,
        "Removed records' hash": version.removed_digest,
        "Code": version.code_version,
        **{f"Source of {setting}": digest for setting, digest in version.sources.items()},
        "MLflow run": version.run_id,
    }
    return [(label, [f"`{value}`"]) for label, value in facts.items() if value]


def _time_left(request: Request, today: date) -> str:
    if request.closed_on:
        return f"closed {request.closed_on}{', late' * (request.closed_on > request.due)}"
    if request.state not in PENDING_STATES:
        return ""
    days = (request.due - today).days
    return f"{abs(days):,} day{'s' * (abs(days) != 1)} {'overdue' if days < 0 else 'left'}"
